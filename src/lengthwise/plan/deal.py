"""Deal batches to ranks, so that each step spans the lengths and costs all ranks about the same."""

from itertools import pairwise

import numpy as np

from lengthwise.base.shuffle import evenly, key_of
from lengthwise.plan.blocks import group_edges
from lengthwise.plan.orders import SECOND_WIDTH, START, STOP, WIDTH
from lengthwise.plan.spec import Budget

_SAME_COST = 1.15  # batches within this factor count as equal work


def spread(table: np.ndarray, ranks: int, budget: Budget, groups: int, key: int) -> np.ndarray:
    """Reorder a whole number of steps' worth of batches. None leaves its group of blocks."""
    widths = np.maximum(table[:, WIDTH], 1)
    costs = budget.costs(table[:, STOP] - table[:, START], widths, np.maximum(table[:, SECOND_WIDTH], 1))
    lengths = widths + table[:, SECOND_WIDTH]
    edges = group_edges(len(table) // ranks, groups) * ranks
    steps = [a + _steps(lengths[a:b], costs[a:b], ranks, key_of(key, int(a))) for a, b in pairwise(edges)]
    return table.take(np.concatenate(steps).ravel(), axis=0)


def _steps(lengths: np.ndarray, costs: np.ndarray, ranks: int, key: int) -> np.ndarray:
    """The batch of each step and rank."""
    count = len(lengths) // ranks
    if ranks == 1:
        return _across_lengths(np.arange(count), lengths, 1, key)
    by_cost = np.argsort(-costs, kind="stable").reshape(count, ranks)
    levels = (np.log(costs.max() / costs[by_cost[:, [0, -1]]]) // np.log(_SAME_COST)).sum(axis=1)
    classes = np.split(by_cost, np.flatnonzero(np.diff(levels)) + 1)
    classes.sort(key=lambda batches: lengths[batches].mean())
    times = np.split(np.argsort(evenly(count, key)), np.cumsum([len(batches) for batches in classes]))
    steps = np.empty((count, ranks), np.int64)
    for number, (batches, when) in enumerate(zip(classes, times)):
        steps[np.sort(when)] = _across_lengths(batches.ravel(), lengths, ranks, key_of(key, number))
    # Each rank moves through the bands too, by a number that keeps no step with the golden ratio.
    turns = (np.arange(count) * 2**0.5 % 1 * ranks).astype(np.int64)
    return np.take_along_axis(steps, (turns[:, None] + np.arange(ranks)) % ranks, axis=1)


def _across_lengths(batches: np.ndarray, lengths: np.ndarray, ranks: int, key: int) -> np.ndarray:
    """Each step takes one batch from each of `ranks` bands of length."""
    bands = batches[np.argsort(lengths[batches], kind="stable")].reshape(ranks, -1)
    points = evenly(bands.shape[1], key)
    places = np.empty(len(points), np.int64)
    places[np.argsort(points)] = np.arange(len(points))
    return bands[:, places].T
