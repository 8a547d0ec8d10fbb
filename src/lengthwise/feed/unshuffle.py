"""Put the results of batches back in the order of their rows."""

from collections.abc import Mapping, Sequence

import numpy as np

from lengthwise.base.aliases import Foreign
from lengthwise.base.checks import brief


def in_order(results: Sequence[Foreign], batches: Sequence[tuple[np.ndarray, int]], count: int) -> list[Foreign]:
    """`batches` gives the items of each batch, and the rows that it has with filler."""
    if len(results) != len(batches):
        raise ValueError(f"Give one result for each of the pass's {len(batches):,} batches, not {len(results):,}.")
    drawn = np.concatenate([items for items, _ in batches])
    if (np.bincount(drawn, minlength=count) != 1).any():
        raise ValueError(
            "This pass repeats or leaves out rows, so they have no one order. Leave out drop_last, weights and "
            "epoch_size, or pass keep='row_number'."
        )
    rows = []
    for number, (result, (items, filled)) in enumerate(zip(results, batches)):
        rows += _rows_of(result, (len(items), filled), number)[: len(items)]
    return [rows[place] for place in np.argsort(drawn).tolist()]


def _rows_of(result: Foreign, counts: tuple[int, int], batch: int) -> list[Foreign]:
    if isinstance(result, Mapping):
        columns = [_rows_of(value, counts, batch) for value in result.values()]
        return [dict(zip(result, row)) for row in zip(*columns)]
    try:
        rows = [] if isinstance(result, str | tuple) else list(result)
    except TypeError:
        rows = []
    if len(rows) not in counts:
        raise ValueError(
            f"Batch {batch} has {counts[1]} row(s), and its result is {brief(result)}. Give an array, a tensor or a "
            "list with one entry for each row, or a dict of those."
        )
    return rows
