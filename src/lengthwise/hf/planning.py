"""Decide where a Trainer's steps come from. Each function raises `Unsuited` if the stock batches have to do."""

from typing import TypedDict

import torch
from accelerate import DistributedType

from lengthwise.base.aliases import Foreign
from lengthwise.batch.packed import Packed
from lengthwise.feed.steps import Steps
from lengthwise.hf import losses, sources
from lengthwise.hf.evaluation import Evaluation
from lengthwise.hf.lengths import Unsuited, are_equally_long, items_of, padded_already
from lengthwise.hf.packs import Isolation
from lengthwise.hf.price import price_for
from lengthwise.hf.sources import CollatorSource, LayoutRows, LayoutSource, Source
from lengthwise.hf.training import Prepare, Training
from lengthwise.hf.trimming import trimmed, trimmed_items

_BATCHES_A_POOL = 256  # Evaluation sorts so many batches' rows at a time on each rank.


class _Cutting(TypedDict):
    size: int
    batch_size: int
    batch_price: float
    seed: int
    rank: int
    world_size: int


def seed_of(args: Foreign) -> int:
    return args.seed if args.data_seed is None else args.data_seed


def is_sequential(args: Foreign) -> bool:
    return getattr(args, "train_sampling_strategy", None) == "sequential"


def is_packed(stock: Foreign) -> bool:
    rows = getattr(stock, "dataset", None)
    return isinstance(rows, LayoutRows) and isinstance(rows.layout, Packed)


def training_for(trainer: Foreign, stock: Foreign) -> Training:
    """`stock` is the loader that the Trainer would use."""
    args = trainer.args
    _check_setup(trainer)
    losses.check_rows_apart(trainer.model)
    batches = sources.plain_batches(stock)
    cutting = _cutting(trainer, stock, args.gradient_accumulation_steps)
    source: Source
    trims = False
    if isinstance(stock.dataset, LayoutRows):
        source = _of_layout(stock.dataset, cutting, not is_sequential(args), batches.drop_last)
    else:
        count = len(batches.sampler)
        count -= count % stock.total_batch_size if batches.drop_last else 0
        items = items_of(stock.dataset, trainer.model, args.length_column_name)
        if trims := are_equally_long(items):
            if args.torch_compile or trainer.is_fsdp_enabled:  # One wants a fixed shape, and one cannot be tried.
                raise padded_already(items)
            items = trimmed_items(stock, items)
        source = CollatorSource(stock, batches.sampler, items, count, **cutting)
    prepare: Prepare = (lambda model, batch: trimmed(batch)) if trims else _preparing(trainer, stock)
    return Training(trainer, source, _mean(trainer, stock, source, cutting, trims), prepare)


def evaluation_for(trainer: Foreign, stock: Foreign) -> Evaluation:
    args = trainer.args
    _check_setup(trainer)
    if args.batch_eval_metrics or not args.eval_do_concat_batches:
        raise Unsuited("batch_eval_metrics and eval_do_concat_batches=False ask for the batches as they come")
    if not sources.is_whole_dataset(sources.plain_batches(stock)):
        raise Unsuited("it has a sampler of its own")
    cutting = _cutting(trainer, stock, _BATCHES_A_POOL)
    source: Source
    if isinstance(stock.dataset, LayoutRows):
        source = _of_layout(stock.dataset, cutting, is_shuffled=False, drop_last=False)
    else:
        items = items_of(stock.dataset, trainer.model, args.length_column_name)
        if are_equally_long(items):  # Without their padding, the results would have other shapes.
            raise padded_already(items)
        source = CollatorSource(stock, None, items, items.count, **cutting)
    with torch.random.fork_rng(devices=[]):
        names = set(source.collate([0]))
    has_loss = names.issuperset(trainer.label_names) if trainer.label_names else trainer.can_return_loss
    mean = _mean(trainer, stock, source, cutting) if has_loss else "rows"
    return Evaluation(trainer, source, mean, _preparing(trainer, stock), is_packed(stock))


def _check_setup(trainer: Foreign) -> None:
    parallelism = getattr(trainer.accelerator, "parallelism_config", None)
    splits_rows = parallelism is not None and parallelism.non_data_parallel_size > 1
    if splits_rows or getattr(trainer.model, "tp_size", None) not in (None, 1):
        raise Unsuited("several processes share each batch")
    if trainer.args.n_gpu > 1:
        raise Unsuited("one process drives several GPUs. Start one for each, with torchrun")
    if trainer.accelerator.distributed_type in (DistributedType.DEEPSPEED, DistributedType.XLA):
        raise Unsuited("DeepSpeed and XLA need batches of a fixed number or shape")


def _cutting(trainer: Foreign, stock: Foreign, stock_batches: int) -> _Cutting:
    """For steps that have the rows of so many stock batches on each rank."""
    args = trainer.args
    return _Cutting(
        size=stock.total_batch_size * stock_batches,
        batch_size=stock.total_batch_size // args.world_size,
        batch_price=price_for(trainer.model, args.device) if trainer.batch_price is None else trainer.batch_price,
        seed=seed_of(args),
        rank=args.process_index,
        world_size=args.world_size,
    )


def _of_layout(rows: LayoutRows, cutting: _Cutting, is_shuffled: bool, drop_last: bool) -> Source:
    order: Foreign = "shuffle" if is_shuffled else "sequential"
    steps = Steps(rows.dataset, rows.layout, order=order, drop_last=drop_last, output="torch", **cutting)
    return LayoutSource(steps, rows)


def _mean(trainer: Foreign, stock: Foreign, source: Source, cutting: _Cutting, trims: bool = False) -> losses.Mean:
    if is_packed(stock):
        return losses.usual_mean(trainer.model)
    return losses.mean_of(trainer, source, cutting["batch_size"], trims)


def _preparing(trainer: Foreign, stock: Foreign) -> Prepare:
    return Isolation(trainer, stock.dataset.layout) if is_packed(stock) else lambda model, batch: batch
