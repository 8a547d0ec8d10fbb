"""What a model's loss is the mean of, so that the losses of a step's batches add up to that of the whole step."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import numpy as np
import torch
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from transformers.trainer_pt_utils import find_batch_size

from lengthwise.base.aliases import Batch, Foreign
from lengthwise.data.vocab import IGNORE
from lengthwise.hf.lengths import Unsuited
from lengthwise.hf.patching import patched
from lengthwise.hf.sources import Source
from lengthwise.hf.trimming import trimmed

Mean = Literal["labels", "next labels", "rows", "none"]  # With "none", the loss is a sum.
_USUAL_HEADS = ("Classification", "ForConditionalGeneration", "ForMaskedLM", "ForMultipleChoice")
_TRIED_ROWS = 6
_MOST_WEIGHTS = 1 << 24
_USUALLY_SEEN, _MOST_SEEN = 64, 4096  # So many rows are looked through for other labels, or for a second one.


def terms(batch: Batch, mean: Mean) -> int:
    """How many terms the batch's loss has."""
    labels: Foreign = batch.get("shift_labels", batch.get("labels"))
    if mean in ("rows", "none") or not torch.is_tensor(labels):
        return find_batch_size(batch) or 1
    if mean == "next labels" and "shift_labels" not in batch:
        labels = labels[..., 1:]
    return int((labels != IGNORE).sum())


def own_count(trainer: Foreign, batch: Batch, count: int) -> torch.Tensor | None:
    """With its own count as `num_items_in_batch`, a batch's loss is a mean whether or not the model heeds that."""
    takes_count = trainer.model_accepts_loss_kwargs or trainer.compute_loss_func is not None
    return torch.tensor(max(count, 1), device=trainer.args.device) if takes_count and "labels" in batch else None


def base_model(model: Foreign) -> Foreign:
    """The model below `torch.compile` and PEFT."""
    model = getattr(model, "_orig_mod", model)
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def usual_mean(model: Foreign) -> Mean:
    model = base_model(model)
    is_causal = any(each.__name__ in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values() for each in type(model).__mro__)
    is_causal |= type(model).__name__.endswith("ForConditionalGeneration")
    has_encoder = getattr(getattr(model, "config", None), "is_encoder_decoder", False)
    return "next labels" if is_causal and not has_encoder else "labels"


def check_rows_apart(model: Foreign) -> None:
    """Raise if, in training, a row's loss is known to depend on the other rows of its batch."""
    if any(isinstance(module, torch.nn.modules.batchnorm._BatchNorm) for module in model.modules()):
        raise Unsuited("the model has batch norm, whose statistics would be those of smaller, sorted batches")
    if getattr(getattr(model, "config", None), "output_router_logits", False):
        raise Unsuited("the model's load-balancing loss depends on which rows share a batch")


def mean_of(trainer: Foreign, source: Source, batch_size: int, trims: bool) -> Mean:
    """That of the library's own losses is known. Any other is tried on a few rows, together and one at a time.

    If training `trims` the padding that rows came with, the single rows lose theirs.
    """
    model = base_model(trainer.model)
    usual = usual_mean(model)
    is_stock = all(
        each.__module__.split(".")[0] in ("transformers", "trl") for each in (model.forward, trainer.compute_loss)
    )
    is_known = is_stock and (usual == "next labels" or type(model).__name__.endswith(_USUAL_HEADS))
    count = min(_TRIED_ROWS, batch_size, len(source.dataset))
    if (
        (is_known and trainer.compute_loss_func is None and not source.pads_left)
        or (count < 2 and not trims)
        or trainer.is_fsdp_enabled
    ):
        return usual
    with _trying(trainer) as weight:
        rows = _varied_rows(source, count)
        batches = [source.collate(some) for some in (rows, *([row] for row in rows))]
        whole = _loss_and_gradient(trainer, batches[0], usual, weight)
        try:
            parts = [_loss_and_gradient(trainer, trimmed(one) if trims else one, usual, weight) for one in batches[1:]]
        except (RuntimeError, ValueError, IndexError) as error:
            raise Unsuited(f"the model or its loss fails on a single row without padding ({error})") from None
    is_coarse = trainer.args.fp16 or trainer.args.bf16 or (weight is not None and weight.element_size() < 4)
    errors = {}
    for mean in (usual, "rows", "next labels", "none"):
        counts = np.array([terms(batch, mean) for batch in batches[1:]])
        shares = counts if mean == "none" else counts / max(counts.sum(), 1)
        summed = [sum(share * part[at] for share, part in zip(shares.tolist(), parts) if share) for at in range(2)]
        errors[mean] = max(float((one - other).norm() / one.norm().clamp(1e-12)) for one, other in zip(whole, summed))
    tolerance = 0.05 if is_coarse else 1e-3 if trainer.args.device.type == "cpu" else 0.01  # GPUs may use TF32.
    best = min(errors, key=errors.__getitem__)
    if errors[best] <= tolerance:
        return usual if errors[usual] <= 2 * errors[best] + 1e-5 else best
    raise Unsuited(
        "the loss of a batch is no mean or sum over its rows, as with in-batch negatives, class weights, a model that "
        "sees its padding, or labels that the collator draws at random"
    )


def _varied_rows(source: Source, count: int) -> list[int]:
    """Random rows, those with a new label first. Class weights show only among rows of several classes."""
    drawn = np.random.default_rng(0).choice(len(source.dataset), min(len(source.dataset), _MOST_SEEN), replace=False)
    chosen: list[int] = []
    seen: set[float] = set()
    for number, row in enumerate(drawn.tolist()):
        labels: Foreign = source.collate([row]).get("labels")
        if not torch.is_tensor(labels) or len(chosen) == count or (number > _USUALLY_SEEN and len(seen) > 1):
            break
        if new := set(labels.flatten().tolist()) - seen - {IGNORE}:
            chosen.append(row)
            seen |= new
    return list(dict.fromkeys(chosen + drawn[:count].tolist()))[:count]


@contextmanager
def _trying(trainer: Foreign) -> Iterator[torch.Tensor | None]:
    """Run without dropout, and with a gradient for one late weight alone. This leaves no trace on the training."""
    model, was_training = trainer.model, trainer.model.training
    trained = [each for each in model.parameters() if each.requires_grad]
    matrices = [each for each in trained if each.ndim > 1 and each.numel() <= _MOST_WEIGHTS]
    last = (matrices or trained or [None])[-1]
    others = [each for each in trained if each is not last]
    try:
        model.eval()
        for each in others:
            each.requires_grad_(False)
        with torch.random.fork_rng(devices=[]), patched(trainer.args, average_tokens_across_devices=False):
            yield last
    finally:
        model.train(was_training)
        for each in others:
            each.requires_grad_(True)


def _loss_and_gradient(
    trainer: Foreign, batch: Batch, mean: Mean, weight: torch.Tensor | None
) -> tuple[torch.Tensor, torch.Tensor]:
    """The losses of an untrained model are all alike, and their gradients are not."""
    count = own_count(trainer, batch, terms(batch, mean))
    with torch.enable_grad(), trainer.accelerator.autocast():
        loss = trainer.compute_loss(trainer.model, trainer._prepare_inputs(dict(batch)), num_items_in_batch=count)
        gradient = torch.autograd.grad(loss, weight, allow_unused=True)[0] if loss.requires_grad else None
    return loss.detach().float(), (loss.detach() if gradient is None else gradient).float()
