"""A job's options, and a dataset bound to them: the whole of one, or a group of its blocks."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from lengthwise.base.aliases import Transform
from lengthwise.base.checks import as_list
from lengthwise.batch.gather import Gather
from lengthwise.batch.layout import Layout
from lengthwise.data.column import Draw
from lengthwise.data.dataset import Dataset
from lengthwise.feed.builder import BatchBuilder
from lengthwise.feed.weights import Balance
from lengthwise.plan.spec import Budget, Items, Order


@dataclass(frozen=True, kw_only=True)
class Job:
    """The options of `Loader` and `Steps` that decide what is in their batches."""

    layout: Layout
    keep: list[str]
    transform: Transform | Sequence[Transform] | None
    limits: dict[str, int | None]  # As `Budget` takes them.
    max_seconds: float | None
    order: Order | None
    seed: int
    drop_last: bool
    weights: Balance | ArrayLike | None
    epoch_size: int | None
    step_size: int | None = None  # Only `Steps` has one.

    @property
    def layout_text(self) -> str:
        """For a state. One of steps need not agree in the options that only size batches."""
        text = repr(self.layout)
        return re.sub(r", (max_lattice|length|boundaries)=[^,)]*", "", text) if self.step_size else text


class Binding:
    """`row_numbers` are those of the dataset's rows in a larger one."""

    def __init__(self, dataset: Dataset, job: Job, row_numbers: np.ndarray | None = None) -> None:
        self.dataset, self._job, self._row_numbers = dataset, job, row_numbers
        self._is_random = dataset.drawn("longest") is not dataset
        self.period = math.lcm(*(column.period for column in dataset.by_name.values()))
        self.gather = self._bound((job.seed, 0))
        if self.period > 1 and self.gather.parts is not None:
            raise ValueError(
                f"{type(job.layout).__name__} cuts rows into parts, so their lengths must not change by epoch."
            )
        self.longest = self._bound("longest") if self.period > 1 else self.gather
        self.budget = self._budget()
        may_sort = job.order != "sequential" or job.step_size is not None
        self.builder = BatchBuilder(self.gather, self.longest, job.seed, job.transform, may_sort)

    @property
    def row_numbers(self) -> np.ndarray:
        return np.arange(len(self.dataset)) if self._row_numbers is None else self._row_numbers

    def _bound(self, draw: Draw) -> Gather:
        gather = self._job.layout.bind(self.dataset.drawn(draw))
        gather.row_numbers = self._row_numbers
        for name in self._job.keep:
            gather.keep(name)
        return gather

    def gather_at(self, epoch: int) -> Gather:
        """Random effects draw anew in each epoch."""
        return self._bound((self._job.seed, epoch)) if self._is_random and epoch else self.gather

    def builder_at(self, epoch: int) -> BatchBuilder:
        return self.builder.with_gather(self.gather_at(epoch))

    def planned_items(self) -> list[Items]:
        """Those of the first epochs, after which their lengths come round again. A shape must hold a row in any."""
        if self.budget.max_shapes:
            return [self.longest.items]
        return [self.gather_at(epoch).items for epoch in range(self.period)]

    def _budget(self) -> Budget:
        job, limits = self._job, self._job.limits
        if job.max_seconds is not None:
            steps = self._steps_in(job.max_seconds)
            limits = limits | {"max_tokens": min(limits["max_tokens"] or steps, steps)}
        budget = Budget(max_lattice=self.gather.max_lattice, **limits)
        for option, reason in self.gather.refuses.items():
            if getattr(budget, option) is not None:
                raise ValueError(f"{type(job.layout).__name__} cannot take {option}: {reason}.")
        for each in [job.transform] if callable(job.transform) else as_list(job.transform):
            for option in getattr(each, "refuses", ()):
                if getattr(budget, option) is not None:
                    raise ValueError(
                        f"{option} would count samples, since `on` computes features after batches are planned. Use "
                        "dataset.apply('audio', LogMel()) instead, and give budgets in frames or as max_seconds."
                    )
        return budget

    def _steps_in(self, seconds: float) -> int:
        keys, items = self.gather.keys, self.longest.items
        rate = keys[0].column.field.step_rate if keys else None
        if rate is None:
            raise ValueError("max_seconds needs a layout whose first column has a rate, as audio has. Use max_tokens.")
        if not 0 < seconds < 1e12:
            raise ValueError(f"max_seconds must be above 0, got {seconds!r}")
        steps, lengths = math.floor(seconds * rate + 1e-6), np.atleast_1d(items.lengths)
        if lengths.min(initial=steps + 1) > steps and len(lengths) > 1 and not np.ptp(lengths):
            raise ValueError(f"Every item takes {lengths[0] / rate:g} s in this layout, so raise max_seconds to that.")
        if lengths.max(initial=0) > steps and self._job.weights is None:
            raise ValueError(
                f"Row {lengths.argmax()} lasts up to {lengths.max() / rate:g} s, which is over max_seconds="
                f"{seconds:g}. Raise that, or leave such rows out with `select` and `dataset.seconds()`."
            )
        return steps
