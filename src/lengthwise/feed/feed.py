"""What `Loader` and `Steps` share: a dataset bound to a layout, and the way from a plan's items to a framework."""

import sys
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

from lengthwise.base.aliases import Foreign, Json
from lengthwise.base.checks import as_list, brief, whole
from lengthwise.batch.layout import Layout
from lengthwise.data.dataset import Dataset
from lengthwise.data.groups import Groups
from lengthwise.feed.binding import Binding, Job
from lengthwise.feed.epochs import Epochs
from lengthwise.feed.grouped.choice import groups_for
from lengthwise.feed.grouped.schedules import Grouped
from lengthwise.feed.outputs import output_for
from lengthwise.feed.prefetch import Prefetch
from lengthwise.feed.schedule import Schedule
from lengthwise.feed.unshuffle import in_order
from lengthwise.plan.orders import Batches
from lengthwise.plan.planner import checked_order
from lengthwise.plan.spec import Sizing

Framework = Literal["numpy", "torch", "jax", "tensorflow"]
_LIMITS = "batch_size", "max_tokens", "max_attention", "pad_to_multiple", "max_shapes"


class Feed[Yielded, Scheduled: Schedule](Epochs):
    def _start(self, dataset: Dataset, layout: Layout, options: dict[str, Foreign]) -> None:
        """`options` are the other arguments that it is made with."""
        if not isinstance(dataset, Dataset):
            raise TypeError(f"Give a lengthwise Dataset, not {brief(dataset)}. `from_rows` and `from_arrow` make one.")
        if not isinstance(layout, Layout):
            raise TypeError(f"The layout must be one such as Padded() or NextToken('text'), not {brief(layout)}")
        self.dataset, self.layout, self._options = dataset, layout, options
        self._job = Job(
            layout=layout,
            keep=as_list(options["keep"]),
            transform=options["transform"],
            limits={name: options[name] for name in _LIMITS},
            max_seconds=options["max_seconds"],
            order=checked_order(options["order"]),
            seed=whole("seed", options["seed"], 0),
            drop_last=bool(options["drop_last"]),
            weights=options["weights"],
            epoch_size=options["epoch_size"],
            step_size=options.get("size"),
        )
        self._output = output_for(options["output"], options["device"])
        threads = options["threads"]
        self._prefetch = Prefetch(None if threads is None else whole("threads", threads, 0), self._output.ahead)
        self._schedule = self._schedule_for(groups_for(dataset, self._job))
        super().__init__(options["rank"], options["world_size"])

    @abstractmethod
    def _schedule_for(self, groups: Groups | None) -> Scheduled: ...

    @property
    def _version(self) -> int:
        return self._schedule.version

    @property
    def _jobs(self) -> list[dict[str, Json]]:
        return self._schedule.jobs

    def __len__(self) -> int:
        """The batches or steps in a whole epoch: the same on every rank and in every epoch."""
        return self._schedule.length(self._planned_ranks(), self.epoch)

    def load_state_dict(self, state: Mapping[str, Json]) -> None:
        """Make the next pass the rest of the state's epoch, on any number of ranks."""
        schedule = self._schedule
        is_of_a_whole_plan = isinstance(state, Mapping) and state.get("planner", 1) in (1, 2)
        if isinstance(schedule, Grouped) and not schedule.is_streamed and is_of_a_whole_plan:
            self._schedule = self._schedule_for(None)  # A run that began so keeps its order.
        try:
            super().load_state_dict(state)
        except ValueError:
            self._schedule = schedule
            raise

    def __getstate__(self) -> tuple[dict[str, Foreign], dict[str, Json]]:
        """Addresses, plans and streams stay in one process, so this pickles as its options and its state."""
        return {"dataset": self.dataset, "layout": self.layout, **self._options}, self.state_dict()

    def __setstate__(self, saved: tuple[dict[str, Foreign], dict[str, Json]]) -> None:
        options, state = saved
        self._start(options.pop("dataset"), options.pop("layout"), options)
        self.load_state_dict(state)

    @abstractmethod
    def __iter__(self) -> Iterator[Yielded]: ...

    @property
    def sampler(self) -> Foreign:
        """Lightning's `overfit_batches` also looks here, to see that the order is the same in each pass."""
        data = sys.modules.get("torch.utils.data")
        if data is None or self._job.order != "sequential":
            return self
        sampler = data.SequentialSampler(self.dataset)
        sampler.set_epoch = self.set_epoch
        return sampler

    def endless(self) -> Iterator[Yielded]:
        """One epoch after another, for loops that count steps."""
        while True:
            yield from self

    @abstractmethod
    def _plans_of(self, overview: Binding, epoch: int) -> tuple[Iterable[Batches], Sizing]:
        """The batches of an epoch on one rank, in one plan or in several, and how they are sized."""

    def unshuffle(self, results: Iterable[Foreign]) -> list[Foreign]:
        """From one result for each batch of the last pass, a list with one for each row, in the dataset's order.

        A result is an array, a tensor or a list with an entry for each row of its batch, or a dict of those.
        Rows keep the padding of their batch.
        """
        if self._ranks()[1] > 1:
            raise ValueError("This rank has only some of the rows. Pass keep='row_number', and gather by that.")
        overview = self._schedule.overview()
        if overview.gather.items.pack:
            raise ValueError("A pack holds several rows, so its results cannot be put in order. Use a padded layout.")
        start = self._cursor.last_start
        if start is None or start.step or start.earlier:
            raise ValueError("`unshuffle` needs the results of a whole pass, from the start of its epoch.")
        builder = overview.builder_at(start.epoch)
        plans, sizing = self._plans_of(overview, start.epoch)
        batches = []
        for items, table, _ in plans:
            for first, stop, width, _ in table[:, 0].tolist():
                rows_with_filler = sizing.shapes[width] if sizing.shapes else stop - first
                batches.append((builder.in_batch_order(items[first:stop]), rows_with_filler))
        return in_order(list(results), batches, overview.gather.items.count)

    def _left_out(self, overview: Binding) -> dict[str, int]:
        return self.dataset.left_out | {reason: int(n) for reason, n in overview.gather.left_out.items() if n}
