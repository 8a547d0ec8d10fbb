"""Run the Trainer's evaluation loop on sorted batches, and give its results in the dataset's order."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch
from accelerate.utils import gather_object
from transformers.trainer_pt_utils import find_batch_size, nested_numpify
from transformers.trainer_utils import EvalLoopOutput, EvalPrediction, denumpify_detensorize

from lengthwise.base.aliases import Batch, Foreign
from lengthwise.data.vocab import IGNORE
from lengthwise.hf.losses import Mean, own_count, terms
from lengthwise.hf.patching import patched
from lengthwise.hf.sources import Source
from lengthwise.hf.training import Prepare


class _Result(NamedTuple):
    rows: np.ndarray
    size: int  # The rows of the batch, with filler.
    terms: int
    loss: Foreign
    inputs: Foreign
    predictions: Foreign = None
    labels: Foreign = None


class Evaluation:
    """It stands in for the loader. The loop keeps each rank's results apart, and they are joined at the end."""

    def __init__(self, trainer: Foreign, source: Source, mean: Mean, prepare: Prepare, is_packed: bool) -> None:
        self._trainer, self._source, self._mean, self._prepare = trainer, source, mean, prepare
        self._is_packed = is_packed
        self.dataset = source.dataset
        self._count = source.count_batches()
        self._results: list[_Result] = []

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Batch]:
        trainer = self._trainer
        keeps_inputs = "inputs" in trainer.args.include_for_metrics
        for step in self._source.steps(0, 0):
            for batch, rows in step:
                inputs = batch[getattr(trainer.model, "main_input_name", "input_ids")] if keeps_inputs else None
                self._results.append(_Result(rows, find_batch_size(batch), terms(batch, self._mean), None, inputs))
                yield batch

    def run(self, loop: Callable[..., EvalLoopOutput], prefix: str) -> EvalLoopOutput:
        trainer = self._trainer
        prediction_step = trainer.prediction_step

        def noting_loss(model: Foreign, batch: Batch, *args: object, **options: object) -> Foreign:
            found = prediction_step(model, self._prepare(model, batch), *args, **options)
            self._results[-1] = self._results[-1]._replace(loss=found[0])
            return None, *found[1:]

        def count(batches: list[Batch], device: torch.device) -> torch.Tensor | None:
            return own_count(trainer, batches[0], self._results[-1].terms)

        local = {"compute_metrics": None, "gather_function": lambda values: values, "_get_num_items_in_batch": count}
        with (
            patched(trainer, prediction_step=noting_loss, **local),
            patched(trainer.args, eval_do_concat_batches=False, average_tokens_across_devices=False),
        ):
            output = loop(self)
        return self._joined(output, prefix)

    def _gathered(self, output: EvalLoopOutput) -> list[_Result]:
        nothing = [None] * len(self._results)
        results = []
        for result, predictions, labels in zip(
            self._results, output.predictions or nothing, output.label_ids or nothing
        ):
            loss = None if result.loss is None else float(result.loss)
            inputs = None if result.inputs is None else nested_numpify(result.inputs)
            if len(result.rows):
                results.append(result._replace(loss=loss, inputs=inputs, predictions=predictions, labels=labels))
        self._results = []
        results = gather_object(results) if self._trainer.args.world_size > 1 else results
        if self._is_packed:  # A pack is no row of the dataset, so packs stay in the order in which they came.
            stops = np.cumsum([each.size for each in results])
            results = [each._replace(rows=np.arange(stop - each.size, stop)) for each, stop in zip(results, stops)]
        return results

    def _joined(self, output: EvalLoopOutput, prefix: str) -> EvalLoopOutput:
        trainer, results = self._trainer, self._gathered(output)
        predictions = _in_order([each.predictions for each in results], results)
        labels = _in_order([each.labels for each in results], results)
        metrics = {}
        if trainer.compute_metrics is not None and predictions is not None and labels is not None:
            extras = {"inputs": _in_order([each.inputs for each in results], results), "losses": None}
            if "loss" in trainer.args.include_for_metrics and results[0].loss is not None:
                extras["losses"] = _in_order([np.full(each.size, each.loss, np.float32) for each in results], results)
            metrics = denumpify_detensorize(trainer.compute_metrics(EvalPrediction(predictions, labels, **extras)))
        if results[0].loss is not None:
            counted = [each for each in results if each.terms]
            weights = [trainer.args.eval_batch_size if self._mean == "none" else each.terms for each in counted]
            total = sum(each.loss * weight for each, weight in zip(counted, weights))
            metrics[f"{prefix}_loss"] = total / sum(each.terms for each in counted) if counted else float("nan")
        named = {
            name if name.startswith(f"{prefix}_") else f"{prefix}_{name}": value for name, value in metrics.items()
        }
        return output._replace(predictions=predictions, label_ids=labels, metrics=named | output.metrics)


def _in_order(values: list[Foreign], results: list[_Result]) -> Foreign:
    """One array, or nest of them, from one for each batch. Short rows are padded with -100, as the Trainer does."""
    first = values[0]
    if first is None:
        return None
    if isinstance(first, Mapping):
        return {name: _in_order([each[name] for each in values], results) for name in first}
    if isinstance(first, tuple | list):
        return type(first)(_in_order(list(each), results) for each in zip(*values))
    if any(np.shape(value)[:1] != (result.size,) for value, result in zip(values, results)):
        return np.concatenate([np.atleast_1d(value) for value in values])  # These do not belong to rows.
    shapes = np.array([value.shape[1:] for value in values], np.int64)
    out = np.empty((sum(len(result.rows) for result in results), *shapes.max(axis=0)), first.dtype)
    if (shapes != shapes[0]).any():
        out.fill(IGNORE)
    for value, result in zip(values, results):
        place: Foreign = (result.rows, *map(slice, value.shape[1:]))
        out[place] = value[: len(result.rows)]
    return out
