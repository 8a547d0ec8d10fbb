"""Choose the rows of each side of a split."""

import numpy as np
import pyarrow as pa

from lengthwise.base.jit import carray, kernel, pointer
from lengthwise.data import arrays
from lengthwise.data.column import Column

_TRIES = 50
_COMPARED_BYTES = 32 << 20


def value_codes(column: Column) -> np.ndarray:
    """A number per row, counted from 0 in order of appearance, and equal where the rows are equal."""
    if column.is_sequence or (column.is_numeric and column.shape):
        values = arrays.from_numpy(_hashes(column))
    else:
        values = arrays.whole_array(column.arrow())
        if pa.types.is_nested(values.type):
            values = arrays.strings([repr(value) for value in values.to_pylist()])
    return arrays.to_numpy(values.dictionary_encode(null_encoding="encode").indices)


def count_distinct(column: Column) -> int:
    """Of a column of sequences."""
    size = column.lengths.sum(dtype=np.int64) * column.step_bytes
    if size <= _COMPARED_BYTES and column.dtype != bool:  # Arrow is done before a kernel would be loaded.
        steps, offsets = arrays.steps_of(arrays.whole_array(column.arrow()))
        rows = arrays.binaries(arrays.to_numpy(steps), offsets * column.step_bytes, pa.large_binary())
        return len(rows.unique())
    hashes = _hashes(column)
    hashes.sort()
    return len(hashes) - int(np.count_nonzero(hashes[1:] == hashes[:-1]))


def _hashes(column: Column) -> np.ndarray:
    hashes = np.empty(len(column), np.uint64)
    for part, (addresses, lengths, _, _owner) in column.scan():
        _hash_rows(addresses, lengths, column.step_bytes, hashes[part])
    return hashes


@kernel
def _hash_rows(addresses: np.ndarray, lengths: np.ndarray, step_bytes: int, out: np.ndarray) -> None:
    # With 64 bits, two rows collide about once in 10^19 pairs, and then they only share a group.
    for row in range(len(out)):
        size = lengths[row] * step_bytes
        data = carray(pointer(addresses[row]), size, np.uint8)
        words = carray(pointer(addresses[row]), size // 8, np.uint64)
        state = np.uint64(0)
        for at in range(size - size % 8, size):
            state = state << np.uint64(8) | np.uint64(data[at])
        state = state << np.uint64(3) | np.uint64(size % 8)
        for word in words:
            for _ in range(2):
                state = (state ^ state >> np.uint64(31)) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(1)
            state ^= word
        out[row] = state


def inner_ends(fractions: tuple[float, ...]) -> np.ndarray:
    """Where each part but the last ends, as a fraction of the whole."""
    if not fractions or not all(0 < fraction <= 1 for fraction in fractions) or sum(fractions) > 1 + 1e-9:
        raise ValueError(f"Fractions must be above 0 and add up to at most 1, got {fractions}")
    ends = np.cumsum(fractions)
    return ends if ends[-1] < 1 - 1e-9 else ends[:-1]


def split_rows(
    count: int, fractions: tuple[float, ...], seed: int, groups: np.ndarray | None, strata: np.ndarray | None
) -> list[np.ndarray]:
    """The rows of each part, in their old order. What the fractions leave over is one more part."""
    goals = inner_ends(fractions) * count
    sizes = None if groups is None else np.bincount(groups)
    units = count if sizes is None else len(sizes)
    if units <= len(goals):
        what = "rows" if groups is None else "groups"
        raise ValueError(f"Cannot split {units} {what} into {len(goals) + 1} parts: one would be empty.")
    if groups is not None and strata is not None:  # a group counts towards the class of one of its rows
        by_row = strata
        strata = np.empty(units, strata.dtype)
        strata[groups] = by_row
    rng = np.random.default_rng(seed)
    # A large group that straddles a cut spoils the fractions, so draw again until none does.
    near = 0.5 if sizes is None else max(np.median(sizes) / 2, count / 1000)
    least_miss = np.inf
    for _ in range(_TRIES):
        order = rng.permutation(units)
        order = order if strata is None else _interleave(order, strata, sizes)
        totals = np.arange(units + 1) if sizes is None else arrays.starts_of(sizes[order])
        cuts = _cuts(totals, goals)
        miss = np.abs(totals[cuts] - goals).max(initial=0)
        if miss < least_miss:
            least_miss, best = miss, np.split(order, cuts)
        if miss <= near:
            break
    parts = np.zeros(units, np.min_scalar_type(len(goals)))
    for part, chosen in enumerate(best[1:], 1):
        parts[chosen] = part
    parts = parts if groups is None else parts[groups]
    return [np.flatnonzero(parts == part) for part in range(len(goals) + 1)]


def _interleave(order: np.ndarray, strata: np.ndarray, sizes: np.ndarray | None) -> np.ndarray:
    """Reorder so that every stretch holds each class in proportion."""
    classes = strata[order].astype(np.min_scalar_type(strata.max()))
    by_class = np.argsort(classes, kind="stable")
    classes = classes[by_class]
    weights = np.ones(len(order)) if sizes is None else sizes[order[by_class]]
    totals = np.bincount(classes, weights)
    before = np.cumsum(totals) - totals
    counts = np.diff(classes.searchsorted(np.arange(len(totals), dtype=classes.dtype)), append=len(classes))
    phases = np.repeat(_phases(counts, by_class), counts)
    progress = np.empty(len(order))
    progress[by_class] = (np.cumsum(weights) - weights * phases - np.repeat(before, counts)) / np.repeat(totals, counts)
    return order[np.argsort(progress, kind="stable")]


def _phases(counts: np.ndarray, by_class: np.ndarray) -> np.ndarray:
    """Numbers spread evenly from 0 to 1 over the classes of each size, so that those do not all round the same way."""
    first_places = by_class[np.minimum(arrays.starts_of(counts)[:-1], len(by_class) - 1)]  # These are random.
    by_size = np.lexsort((first_places, counts))
    _, firsts, peers = np.unique(counts[by_size], return_index=True, return_counts=True)
    phases = np.empty(len(counts))
    phases[by_size] = (np.arange(len(counts)) - np.repeat(firsts, peers) + 0.5) / np.repeat(peers, peers)
    return phases


def _cuts(totals: np.ndarray, goals: np.ndarray) -> np.ndarray:
    """The places nearest to `goals` that leave no part empty."""
    cuts = np.searchsorted(totals, goals)
    cuts -= goals - totals[cuts - 1] < totals[cuts] - goals
    steps = np.arange(1, len(goals) + 1)
    return np.clip(np.maximum.accumulate(cuts - steps), 0, len(totals) - 2 - len(goals)) + steps
