"""What a plan costs and how well it mixes, from lengths alone."""

from dataclasses import asdict, dataclass

import numpy as np

from lengthwise.base.shuffle import runs_of
from lengthwise.plan.orders import START, STOP, WIDTH, Batches
from lengthwise.plan.spec import Sizing


@dataclass(frozen=True)
class Report:
    """One epoch over all ranks. Shares are from 0 to 1. Fields can also be read as `report["padding"]`."""

    batches: int  # on each rank
    items: int
    padding: float  # of the places in the batches, for the first sequence column
    lattice_padding: float | None  # of the cells of rows x first length x second length
    fill: float | None  # of the budget, by real tokens, for the cap that binds most
    mates_again: float  # of the pairs in a batch, those that share one in the next epoch too
    repeated: int  # items beyond the first of each
    missed: int  # items that the epoch does not hold
    rank_balance: float  # the mean work of a rank over that of the busiest, step by step
    shapes: int
    left_out: dict[str, int]  # by the reader and the layout

    def __getitem__(self, name: str) -> object:
        return asdict(self)[name]

    def cells(self) -> dict[str, str]:
        """The figures as text, without those that do not apply."""
        figures = {name.replace("_", " "): value for name, value in asdict(self).items() if name != "left_out"}
        return {name: f"{v:.1%}" if isinstance(v, float) else f"{v:,}" for name, v in figures.items() if v is not None}

    def __str__(self) -> str:
        cells = self.cells() | {f"left out: {reason}": f"{count:,}" for reason, count in self.left_out.items()}
        return "\n".join(f"{name:<{max(map(len, cells))}}  {text:>11}" for name, text in cells.items())


def spans(batches: Batches) -> tuple[np.ndarray, np.ndarray]:
    """The start and stop of each batch among the items."""
    table = batches.table.reshape(-1, 4)
    starts, stops = table[:, START], table[:, STOP]
    return (starts, stops) if batches.packs is None else (batches.packs[starts], batches.packs[stops])


def used(batches: Batches) -> np.ndarray:
    """The items that are in a batch, in the order in which they lie in the plan."""
    starts, stops = spans(batches)
    if (stops - starts).sum() == len(batches.items):
        return batches.items
    starts, sizes = np.sort(starts), (stops - starts)[np.argsort(starts)]
    return batches.items[np.repeat(starts - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())]


def _batch_of(batches: Batches, count: int) -> np.ndarray:
    """A batch that holds each item, or -1."""
    starts, stops = spans(batches)
    found = np.full(count, -1)
    found[used(batches)] = np.repeat(np.arange(len(starts)), (stops - starts)[np.argsort(starts)])
    return found


def _pairs(groups: np.ndarray) -> int:
    sizes = np.diff(runs_of(np.sort(groups)))
    return int((sizes * (sizes - 1) // 2).sum())


def measure(
    sizing: Sizing,
    batches: Batches,
    epochs: tuple[Batches, Batches],
    padded: list[np.ndarray],
    left_out: dict[str, int],
    step_firsts: np.ndarray | None = None,
) -> Report:
    """`epochs` say which items share a gradient in two epochs. `padded` are the lengths that make a batch's shape.

    `step_firsts` are the places in the table at which steps begin, if a step is several batches on each rank.
    """
    items, budget, multiple = sizing.items, sizing.budget, sizing.budget.pad_to_multiple or 1
    ranks = batches.table.shape[1]
    table, chosen = batches.table.reshape(-1, 4), used(batches)
    starts, stops = spans(batches)
    order = np.argsort(starts)
    sizes = (stops - starts)[order]

    def widths(lengths: np.ndarray) -> np.ndarray:
        tops = np.empty(len(table), np.int64)
        tops[order] = np.maximum.reduceat(np.append(lengths[chosen], 0), np.cumsum(sizes) - sizes)
        return -(-tops // multiple) * multiple

    def real_lengths(lengths: np.ndarray | int | None) -> np.ndarray:
        return np.broadcast_to(1 if lengths is None else lengths, items.count)[chosen].astype(np.float64)

    rows = table[:, STOP] - table[:, START]
    first = np.full(len(table), items.width) if items.width else widths(np.asarray(items.lengths))
    if sizing.shapes:
        rows = np.array([sizing.shapes[width] for width in table[:, WIDTH].tolist()])
        first = first if items.width else table[:, WIDTH]
    second = np.ones_like(first) if items.second is None else widths(items.second)
    cells = rows * first.astype(np.float64)
    real, real_seconds = real_lengths(items.lengths), real_lengths(items.second)
    shares = budget.shares(np.ones(len(real)), real_lengths(sizing.budgeted.lengths), real_seconds)
    budgeted = first if sizing.budgeted is items or sizing.shapes else widths(np.asarray(items.widest))
    work = budget.costs(rows, budgeted, second).reshape(-1, ranks)
    work = work if step_firsts is None else np.add.reduceat(work, step_firsts)
    shapes = [rows, first] if sizing.shapes or items.width else [rows, *map(widths, padded)]
    now, then = (_batch_of(epoch, items.count) for epoch in epochs)
    both, seen = (now >= 0) & (then >= 0), int((now >= 0).sum())
    return Report(
        batches=len(batches.table),
        items=len(chosen),
        padding=_unused(real.sum(), cells.sum()),
        lattice_padding=_unused(real @ real_seconds, cells @ second) if items.lattice else None,
        fill=max((float(share.sum()) / len(table) for share in shares.values()), default=None),
        mates_again=_pairs(now[both] * len(table) + then[both]) / max(_pairs(now[now >= 0]), 1),
        repeated=len(chosen) - seen,
        missed=items.count - seen,
        rank_balance=1 - _unused(work.mean(axis=1).sum(), work.max(axis=1).sum()),
        shapes=np.unique(shapes, axis=1).shape[1],
        left_out=left_out,
    )


def _unused(real: float, total: float) -> float:
    return float(1 - real / total) if total else 0.0
