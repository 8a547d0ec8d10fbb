"""The Trainer: it decides where steps come from, and falls back on the stock batches where it must."""

import warnings
from functools import partial
from typing import Any

import torch
import transformers
from accelerate import DistributedType
from torch.utils.data import RandomSampler, SequentialSampler

from lengthwise.base.aliases import Batch, Foreign
from lengthwise.base.checks import optional
from lengthwise.batch.layout import Layout
from lengthwise.batch.packed import Packed
from lengthwise.data.dataset import Dataset
from lengthwise.feed.steps import Steps
from lengthwise.hf import losses, packs, sources
from lengthwise.hf.evaluation import Evaluation
from lengthwise.hf.lengths import Unsuited, items_of
from lengthwise.hf.patching import patched
from lengthwise.hf.price import price_for
from lengthwise.hf.training import Training

_BATCHES_A_POOL = 256  # Evaluation sorts so many batches' rows at a time on each rank.


class Mixin:
    """Put it before a subclass of `transformers.Trainer`, as in `class Mine(Mixin, Seq2SeqTrainer)`.

    Each step keeps its rows and its gradient. They are sorted and cut into batches of at most
    `per_device_train_batch_size` rows. `layout` makes the batches of a lengthwise dataset, in place of a collator.
    `batch_price` is that of `Steps`; by default it follows the model and the device.
    """

    def __init__(
        self: Any, *args: Any, layout: Layout | None = None, batch_price: float | None = None, **options: Any
    ) -> None:
        if isinstance(options.get("data_collator"), Layout):
            layout = options.pop("data_collator")
        self.layout, self.batch_price = layout, batch_price
        self._training: Training | None = None
        self._checked_model: object = None
        self._told: set[str] = set()
        # TRL takes only the datasets of its own library, which it would tokenize. It gets one token to look at.
        withheld = {}
        if layout is not None and any(each.__module__.startswith("trl.") for each in type(self).__mro__):
            withheld = {name: options.pop(name, None) for name in ("train_dataset", "eval_dataset")}
            stand_in = optional("datasets").Dataset.from_dict({"input_ids": [[0]]})
            options |= {name: stand_in for name, given in withheld.items() if given is not None}
        super().__init__(*args, **options)
        vars(self).update(withheld)

    def _prepare_dataset(self, dataset: Foreign, *args: Any) -> Foreign:
        """TRL calls this to tokenize."""
        return dataset if isinstance(dataset, Dataset) else super()._prepare_dataset(dataset, *args)  # type: ignore[misc]

    def train(self: Any, *args: Any, **options: Any) -> Foreign:
        stock_loader, stock_step = self.get_train_dataloader, self.training_step

        def loader() -> Foreign:
            if not self.args.auto_find_batch_size:  # Version 4 takes a checkpoint's, which would change the steps.
                self._train_batch_size = self.args.train_batch_size
            stock = stock_loader()
            self._training = self._plan_training(stock)
            return stock if self._training is None else self._training.loader()

        def step(model: Foreign, inputs: Batch, num_items_in_batch: Foreign = None) -> torch.Tensor:
            if self._training is None:
                return stock_step(model, inputs, num_items_in_batch)
            return self._training.run(stock_step, model, inputs)

        try:
            with patched(self, get_train_dataloader=loader, training_step=step):
                return super().train(*args, **options)  # type: ignore[misc]
        finally:
            self._training = None

    def _get_dataloader(
        self: Any, dataset: Foreign, description: str, batch_size: int, *args: Any, **options: Any
    ) -> Foreign:
        """A lengthwise dataset gets a stock loader too, which `train` and `evaluation_loop` replace where they can."""
        if isinstance(dataset, Dataset) and self.layout is not None:
            is_training = options.get("is_training", False)
            is_shuffled = is_training and getattr(self.args, "train_sampling_strategy", None) != "sequential"
            rows = sources.LayoutRows(
                dataset, self.layout, lambda: (self._seed(), int(self.state.epoch or 0) * is_training)
            )
            in_process = dict.fromkeys(["dataloader_prefetch_factor", "dataloader_multiprocessing_context"])
            with (
                patched(self, data_collator=rows.collate),
                patched(self.args, remove_unused_columns=False, dataloader_num_workers=0, **in_process),
                patched(self.args, dataloader_persistent_workers=False),
            ):
                sampler = RandomSampler if is_shuffled else SequentialSampler
                return super()._get_dataloader(rows, description, batch_size, sampler, is_training)  # type: ignore[misc]
        if isinstance(dataset, Dataset) and "input_ids" not in dataset.columns and self.args.remove_unused_columns:
            raise ValueError("A lengthwise dataset needs a layout, as in layout=lw.ModelInputs('text', labels='text').")
        return super()._get_dataloader(dataset, description, batch_size, *args, **options)  # type: ignore[misc]

    def _plan_training(self: Any, stock: Foreign) -> Training | None:
        args, batch_size = self.args, self._train_batch_size
        try:
            self._check_setup()
            losses.check_rows_apart(self.model)
            if self._is_ours(stock):
                size = batch_size * args.gradient_accumulation_steps * args.world_size
                order = "sequential" if getattr(args, "train_sampling_strategy", None) == "sequential" else "shuffle"
                source = self._of_layout(stock, size, batch_size, order, args.dataloader_drop_last)
            else:
                batches = sources.plain_batches(stock)
                batch_size = stock.total_batch_size // args.world_size
                count = len(batches.sampler)
                count -= count % stock.total_batch_size if batches.drop_last else 0
                size = stock.total_batch_size * args.gradient_accumulation_steps
                source = self._of_collator(stock, batches.sampler, size, count, batch_size)
            return Training(self, source, self._mean_of(stock, source, batch_size), self._prepare_batch(stock))
        except Unsuited as reason:
            self._tell("Training", stock, reason)
            return None

    def evaluation_loop(
        self: Any,
        dataloader: Foreign,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Foreign:
        options = {"prediction_loss_only": prediction_loss_only, "ignore_keys": ignore_keys}
        loop = partial(super().evaluation_loop, description=description, metric_key_prefix=metric_key_prefix, **options)  # type: ignore[misc]
        try:
            evaluation = self._plan_evaluation(dataloader)
        except Unsuited as reason:
            self._tell(description, dataloader, reason)
            return loop(dataloader)
        return evaluation.run(loop, metric_key_prefix)

    def _plan_evaluation(self: Any, stock: Foreign) -> Evaluation:
        args = self.args
        self._check_setup()
        if args.batch_eval_metrics or not args.eval_do_concat_batches:
            raise Unsuited("batch_eval_metrics and eval_do_concat_batches=False ask for the batches as they come")
        batch_size = args.eval_batch_size
        size = batch_size * args.world_size * _BATCHES_A_POOL
        if self._is_ours(stock):
            source = self._of_layout(stock, size, batch_size, "sequential", drop_last=False)
        elif sources.is_whole_dataset(sources.plain_batches(stock)):
            batch_size = stock.total_batch_size // args.world_size
            source = self._of_collator(stock, None, size, len(stock.dataset), batch_size)
        else:
            raise Unsuited("it has a sampler of its own")
        with torch.random.fork_rng(devices=[]):
            names = set(source.collate([0]))
        has_loss = names.issuperset(self.label_names) if self.label_names else self.can_return_loss
        mean: losses.Mean = self._mean_of(stock, source, batch_size) if has_loss else "rows"
        return Evaluation(self, source, mean, self._prepare_batch(stock), self._is_packed(stock))

    def _check_setup(self: Any) -> None:
        parallelism = getattr(self.accelerator, "parallelism_config", None)
        splits_rows = parallelism is not None and parallelism.non_data_parallel_size > 1
        if splits_rows or getattr(self.model, "tp_size", None) not in (None, 1):
            raise Unsuited("several processes share each batch")
        if self.args.n_gpu > 1:
            raise Unsuited("one process drives several GPUs. Start one for each, with torchrun")
        if self.accelerator.distributed_type in (DistributedType.DEEPSPEED, DistributedType.XLA):
            raise Unsuited("DeepSpeed and XLA need batches of a fixed number or shape")

    def _is_ours(self: Any, stock: Foreign) -> bool:
        return isinstance(getattr(stock, "dataset", None), sources.LayoutRows)

    def _is_packed(self: Any, stock: Foreign) -> bool:
        return self._is_ours(stock) and isinstance(self.layout, Packed)

    def _price(self: Any) -> float:
        return price_for(self.model, self.args.device) if self.batch_price is None else self.batch_price

    def _seed(self: Any) -> int:
        return self.args.seed if self.args.data_seed is None else self.args.data_seed

    def _of_layout(
        self: Any, stock: Foreign, size: int, batch_size: int, order: Any, drop_last: bool
    ) -> sources.Source:
        ranks = {"rank": self.args.process_index, "world_size": self.args.world_size}
        options = {"order": order, "seed": self._seed(), "drop_last": drop_last, "batch_price": self._price(), **ranks}
        steps = Steps(stock.dataset.dataset, self.layout, size=size, batch_size=batch_size, output="torch", **options)
        return sources.LayoutSource(steps, stock.dataset)

    def _of_collator(
        self: Any, stock: Foreign, sampler: Foreign, size: int, count: int, batch_size: int
    ) -> sources.Source:
        items = items_of(stock.dataset, self.model, self.args.length_column_name)
        options = {"rank": self.args.process_index, "ranks": self.args.world_size, "seed": self._seed()}
        options |= {"size": size, "count": count, "batch_size": batch_size, "price": self._price()}
        return sources.CollatorSource(stock, sampler, items, **options)

    def _mean_of(self: Any, stock: Foreign, source: sources.Source, batch_size: int) -> losses.Mean:
        return losses.usual_mean(self.model) if self._is_packed(stock) else losses.mean_of(self, source, batch_size)

    def _prepare_batch(self: Any, stock: Foreign) -> Foreign:
        if not self._is_packed(stock):
            return lambda model, batch: batch

        def isolated(model: Foreign, batch: Batch) -> Batch:
            if self._checked_model is not self.model:
                packs.check_isolation(self, model, self.layout, batch, min(self._train_batch_size, 2))
                self._checked_model = self.model
            return packs.without_cache(batch)

        return isolated

    def _tell(self: Any, work: str, stock: Foreign, reason: Unsuited) -> None:
        if self._is_packed(stock):
            raise ValueError(f"{work} cannot use Packed here: {reason}. Use ModelInputs.") from None
        message = f"{work} runs on the stock Trainer's batches, and no faster: {reason}."
        if message not in self._told:
            self._told.add(message)
            warnings.warn(message, stacklevel=2)


class Trainer(Mixin, transformers.Trainer):
    """`transformers.Trainer`, with the same arguments and the same gradients, and little of its padding."""
