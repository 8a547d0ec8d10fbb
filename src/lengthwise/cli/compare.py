"""Compare the plans that different orders and budgets give."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from lengthwise.base.aliases import Json, PathLike
from lengthwise.base.checks import optional
from lengthwise.batch.padded import Padded
from lengthwise.cli.terminal import printable, table
from lengthwise.data.dataset import Dataset
from lengthwise.feed.loader import Loader
from lengthwise.plan.measures import Report
from lengthwise.plan.spec import Nearby, Order

_USUAL_ROWS = 32


class Choice(NamedTuple):
    budget: str
    order: str
    report: Report


def compare(
    dataset: Dataset, columns: list[str], budgets: list[tuple[str, Json]], ranks: int, shapes: int | None
) -> list[Choice]:
    """With no budget given, it takes those of about 32 rows a batch."""
    lengths = dataset.lengths(columns[0])
    if not budgets:
        longest = max(int(dataset.lengths(name).max()) for name in columns if dataset.column(name).is_sequence)
        budgets = [("max_tokens", max(round(lengths.mean() * _USUAL_ROWS), longest, 1)), ("batch_size", _USUAL_ROWS)]
    orders: list[Order] = ["length", "shuffle", "sequential", Nearby()]
    loader = partial(
        Loader, dataset, Padded(*columns, special_tokens=False), rank=0, world_size=ranks, max_shapes=shapes
    )
    tried = product(budgets, orders)
    return [
        Choice(f"{name}={size}", str(order), loader(order=order, **{name: size}).report())
        for (name, size), order in tried
    ]


def as_table(choices: list[Choice]) -> Iterator[str]:
    names = list(dict.fromkeys(name for each in choices for name in each.report.cells() if name != "items"))
    rows = [[each.budget, each.order, *(each.report.cells().get(name, "-") for name in names)] for each in choices]
    yield from table([["budget", "order", *names], *rows], left=2)


def draw(choices: list[Choice], lengths: np.ndarray, column: str, path: PathLike) -> None:
    """The histogram of lengths, and padding against variety."""
    figure = optional("matplotlib.figure", "plot").Figure(figsize=(11, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    width = int(np.ptp(lengths)) // 60 + 1
    counts = np.bincount((lengths - lengths.min()) // width)
    left.stairs(counts, lengths.min() - 0.5 + width * np.arange(len(counts) + 1), fill=True, color="0.55")
    left.set_title(f"Lengths of {printable(column)}", parse_math=False)
    left.set(xlabel="length", ylabel="rows")
    budgets, orders = (list(dict.fromkeys(each[at] for each in choices)) for at in (0, 1))
    for each in choices:
        right.plot(
            100 * each.report.padding,
            100 * (1 - each.report.mates_again),
            "os^Dv<>"[budgets.index(each.budget) % 7],
            color=f"C{orders.index(each.order)}",
            markersize=9,
            alpha=0.75,
            label=f"{each.order}, {each.budget}",
        )
    right.set(title="Top left is best", xlabel="padding (%)", ylabel="new batch mates next epoch (%)", ylim=(-5, 105))
    right.set_xlim(left=-1)
    right.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)
