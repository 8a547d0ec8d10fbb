"""Shuffles and sorts of item numbers. The generator is our own, so no library release changes an order."""

import hashlib

import numpy as np

from lengthwise.base.jit import inline, kernel

GOLDEN = (5**0.5 - 1) / 2


def key_of(*parts: object) -> int:
    """A random 62-bit number that depends on `parts` alone."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()) >> 2


def index_type(count: int) -> np.dtype:
    return np.dtype(np.int32 if count < 1 << 31 else np.int64)


def evenly(count: int, key: int) -> np.ndarray:
    """Numbers in [0, 1) of which any few in a row lie far apart."""
    points = np.arange(count) * GOLDEN + key / (1 << 62)
    return points - np.floor(points)


@inline
def _below(key: int, counter: int, bound: int) -> int:
    x = np.uint64(key) + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)  # SplitMix64
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    if bound < 1 << 26:  # a multiplication is quicker than a division, and here its bias is below 2^-12
        return int((x >> np.uint64(26)) * np.uint64(bound) >> np.uint64(38))
    return int((x ^ x >> np.uint64(31)) % np.uint64(bound))


@kernel
def draw_below(bounds: np.ndarray, counters: np.ndarray, key: int) -> np.ndarray:
    """A random number below each bound; equal counters draw equal bits."""
    out = np.empty_like(bounds)
    for at in range(len(out)):
        out[at] = _below(key, counters[at], bounds[at])
    return out


@kernel
def shuffle_spans(items: np.ndarray, starts: np.ndarray, stops: np.ndarray, key: int) -> None:
    """Shuffle each `items[start:stop]` in place."""
    for span in range(len(starts)):
        start = starts[span]
        part = items[start : stops[span]]
        for at in range(1, len(part)):
            mine, other = np.uint64(at), np.uint64(_below(key, start + at, at + 1))
            part[mine], part[other] = part[other], part[mine]


def shuffled(items: np.ndarray, key: int) -> np.ndarray:
    shuffle_spans(items, np.array([0]), np.array([len(items)]), key)
    return items


def runs_of(values: np.ndarray) -> np.ndarray:
    """Where each run of equal values starts, and last where all end. No value is negative."""
    return np.flatnonzero(np.diff(values, prepend=-1, append=-1))


def longest_first(lengths: np.ndarray) -> np.ndarray:
    """The item numbers by falling length, and in their own order where lengths are equal."""
    order = np.empty(len(lengths), index_type(len(lengths)))
    top = int(lengths.max())
    if top > 16 * len(lengths) + (1 << 16):
        order[:] = np.argsort(-lengths, kind="stable")
    else:
        _count_sort(lengths, np.zeros(top + 1, np.int64), order)
    return order


@kernel
def _count_sort(lengths: np.ndarray, places: np.ndarray, order: np.ndarray) -> None:
    for length in lengths:
        places[np.uint64(length)] += 1
    place = 0
    for length in range(len(places) - 1, -1, -1):
        places[length], place = place, place + places[length]
    for item in range(len(lengths)):
        length = np.uint64(lengths[item])
        order[np.uint64(places[length])] = item
        places[length] += 1
