"""The Trainer: it hands training and evaluation over to sorted steps, or says why it cannot."""

import warnings
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
import transformers
from torch.utils.data import RandomSampler, SequentialSampler

from lengthwise.base.aliases import Batch, Foreign
from lengthwise.base.checks import brief, optional
from lengthwise.batch.layout import Layout
from lengthwise.batch.model_inputs import ModelInputs
from lengthwise.data.dataset import Dataset
from lengthwise.hf import fit, planning
from lengthwise.hf.lengths import Unsuited
from lengthwise.hf.patching import patched
from lengthwise.hf.sources import LayoutRows
from lengthwise.hf.training import Training

if TYPE_CHECKING:
    from transformers import Trainer as _SomeTrainer
else:
    _SomeTrainer = object

# A layout makes a batch in microseconds, from memory that is mapped in this process.
_IN_PROCESS = {"dataloader_num_workers": 0, "dataloader_persistent_workers": False, "dataloader_prefetch_factor": None}
_IN_PROCESS |= {"dataloader_multiprocessing_context": None, "remove_unused_columns": False}


class Mixin(_SomeTrainer):
    """Put it before a subclass of `transformers.Trainer`, as in `class Mine(Mixin, Seq2SeqTrainer)`.

    Each step keeps its rows and its gradient. They are sorted and cut into batches of at most
    `per_device_train_batch_size` rows. `layout` makes the batches of a lengthwise dataset, in place of a collator.
    `batch_price` is that of `Steps`; by default it follows the model and the device.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if transformers.Trainer in cls.__mro__[: cls.__mro__.index(Mixin)]:
            raise TypeError(
                f"Put Mixin first, as in `class {cls.__name__}(Mixin, ...)`. After a Trainer it does nothing."
            )

    def __init__(
        self, *args: Any, layout: Layout | None = None, batch_price: float | None = None, **options: Any
    ) -> None:
        if isinstance(options.get("data_collator"), Layout):
            layout = options.pop("data_collator")
        if layout is not None and not isinstance(layout, Layout):
            raise TypeError(f"The layout must be one such as ModelInputs('text', labels='text'), not {brief(layout)}")
        self.layout, self.batch_price = layout, batch_price
        self._warnings_given: set[str] = set()
        # TRL takes only the datasets of its own library, which it would tokenize. It gets one token to look at.
        withheld = {}
        if layout is not None and any(each.__module__.startswith("trl.") for each in type(self).__mro__):
            withheld = {name: options.pop(name, None) for name in ("train_dataset", "eval_dataset")}
            stand_in = optional("datasets").Dataset.from_dict({"input_ids": [[0]]})
            options |= {name: stand_in for name, given in withheld.items() if given is not None}
        super().__init__(*args, **options)
        for name, dataset in withheld.items():
            setattr(self, name, dataset)

    def _prepare_dataset(self, dataset: Foreign, *args: Any) -> Foreign:
        """TRL calls this to tokenize."""
        return dataset if isinstance(dataset, Dataset) else super()._prepare_dataset(dataset, *args)

    def train(self, *args: Any, **options: Any) -> Foreign:
        stock_loader, stock_step = self.get_train_dataloader, self.training_step
        training: Training | None = None

        def loader() -> Foreign:
            nonlocal training
            if not self.args.auto_find_batch_size:  # Version 4 takes a checkpoint's, which would change the steps.
                self._train_batch_size = self.args.train_batch_size
            stock, training = stock_loader(), None
            try:
                training = planning.training_for(self, stock)
            except Unsuited as reason:
                self._warn_of_stock_batches("Training", stock, reason)
            return stock if training is None else training.loader()

        def step(model: Foreign, inputs: Batch, num_items_in_batch: Foreign = None) -> torch.Tensor:
            if training is None:
                return stock_step(model, inputs, num_items_in_batch)
            return training.run(stock_step, model, inputs)

        with patched(self, get_train_dataloader=loader, training_step=step):
            return super().train(*args, **options)

    def evaluation_loop(
        self,
        dataloader: Foreign,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Foreign:
        options = {"prediction_loss_only": prediction_loss_only, "ignore_keys": ignore_keys}
        loop = partial(super().evaluation_loop, description=description, metric_key_prefix=metric_key_prefix, **options)
        try:
            evaluation = planning.evaluation_for(self, dataloader)
        except Unsuited as reason:
            self._warn_of_stock_batches(description, dataloader, reason)
            return loop(dataloader)
        return evaluation.run(loop, metric_key_prefix)

    def _get_dataloader(
        self, dataset: Foreign, description: str, batch_size: int, *args: Any, **options: Any
    ) -> Foreign:
        """A lengthwise dataset gets a stock loader too, which `train` and `evaluation_loop` replace where they can."""
        is_training = options.get("is_training", False)
        if not isinstance(dataset, Dataset) or self.layout is None:
            if isinstance(dataset, Dataset) and "input_ids" not in dataset.columns and self.args.remove_unused_columns:
                raise ValueError(
                    "A lengthwise dataset needs a layout, such as lw.ModelInputs('text', labels='text') or "
                    "lw.AudioInputs(processor)."
                )
            if self.layout is not None and is_training:
                raise ValueError("A layout needs a lengthwise dataset. `from_rows` and `from_arrow` make one.")
            return super()._get_dataloader(dataset, description, batch_size, *args, **options)
        layout = self.layout
        if not is_training and isinstance(layout, ModelInputs) and layout.labels not in dataset.columns:
            layout = replace(layout, labels=None)  # As in the stock Trainer, rows to predict need no labels.

        def draw() -> tuple[int, int]:
            return planning.seed_of(self.args), int(self.state.epoch or 0) if is_training else 0

        rows = LayoutRows(dataset, layout, draw)
        fit.check_fit(self, rows.gather)
        if is_training:
            fit.check_targets(rows.gather)
        sampler = RandomSampler if is_training and not planning.is_sequential(self.args) else SequentialSampler
        with patched(self, data_collator=rows.collate), patched(self.args, **_IN_PROCESS):
            return super()._get_dataloader(rows, description, batch_size, sampler, is_training)

    def _prepare_inputs(self, inputs: Batch) -> Batch:
        """As `DataCollatorForSeq2Seq` does. A loss that takes the labels out, as label smoothing does, needs this."""
        shifted = getattr(self.model, "prepare_decoder_input_ids_from_labels", None)
        if self.layout is not None and shifted and "labels" in inputs and "decoder_input_ids" not in inputs:
            inputs = {**inputs, "decoder_input_ids": shifted(labels=inputs["labels"])}
        return super()._prepare_inputs(inputs)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        if self.layout is not None and self.processing_class is None and not _internal_call:
            message = "This saves no tokenizer beside the model. To save one, give the Trainer processing_class."
            warnings.warn(message, stacklevel=2)
        super().save_model(output_dir, _internal_call)

    def _warn_of_stock_batches(self, work: str, stock: Foreign, reason: Unsuited) -> None:
        if planning.is_packed(stock):
            raise ValueError(f"{work} cannot use Packed here: {reason}. Use ModelInputs.") from None
        message = f"{work} runs on the stock Trainer's batches, and no faster: {reason}."
        if message not in self._warnings_given:
            self._warnings_given.add(message)
            warnings.warn(message, stacklevel=2)


class Trainer(Mixin, transformers.Trainer):
    """`transformers.Trainer`, with the same arguments and the same gradients, and little of its padding."""
