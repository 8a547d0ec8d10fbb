"""Check on the real model that the rows of a pack do not see each other."""

import numpy as np
import torch

from lengthwise.base.aliases import Batch, Foreign
from lengthwise.batch.packed import Packed
from lengthwise.data import arrays
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.dataset import Dataset
from lengthwise.feed.loader import Loader

_TOKENS = 8


class Isolation:
    """Prepares packed batches for a model, which is checked on the first of them."""

    def __init__(self, trainer: Foreign, layout: Packed) -> None:
        self._trainer, self._layout = trainer, layout
        self._is_checked = False

    def __call__(self, model: Foreign, batch: Batch) -> Batch:
        if not self._is_checked:
            packs = min(self._trainer.args.per_device_train_batch_size, 2)
            _check(self._trainer, model, self._layout, batch, packs)
            self._is_checked = True
        return _without_cache(batch)


def _without_cache(batch: Batch) -> Batch:
    """A model that makes a cache does not look for the rows of a pack."""
    return {**batch, "use_cache": False}


def _check(trainer: Foreign, model: Foreign, layout: Packed, batch: Batch, packs: int) -> None:
    """Compare short rows in packs with the same rows alone, and with those rows joined into one."""
    ids = np.resize(batch["input_ids"][0].unique().cpu().numpy(), 2 * packs * _TOKENS)
    rows = Dataset({"ids": ArrowColumn(arrays.sequences(ids, np.arange(0, len(ids) + 1, _TOKENS)))})
    small = Packed("ids", 2 * _TOKENS, boundaries=layout.boundaries)
    packed = next(iter(Loader(rows, small, batch_size=packs, order="sequential", output="torch", world_size=1)))
    del packed["labels"]

    def outputs(inputs: Batch) -> torch.Tensor:
        found = model(**trainer._prepare_inputs(_without_cache(inputs)))
        return (found["logits"] if "logits" in found else found[0]).float().flatten()

    was_training = model.training
    try:
        with torch.no_grad():
            model.eval()
            alone = outputs({"input_ids": packed["input_ids"].view(-1, _TOKENS)})
            joined = outputs({"input_ids": packed["input_ids"]})
            is_apart = (outputs(packed) - alone).norm() <= 0.2 * (joined - alone).norm() + 1e-6 * alone.norm()
    except TypeError:  # It takes no positions.
        is_apart = False
    finally:
        model.train(was_training)
    if not is_apart:
        raise ValueError(
            f"{type(trainer.model).__name__} gives other results for rows in a pack than for the same rows alone: it "
            "lets them see each other, or numbers positions in its own way. Use ModelInputs in place of Packed, which "
            "pads little here. With flash attention, Packed(boundaries=True) may be enough."
        )
