"""Pack items into rows of one length. The number of packs never changes; who shares one does."""

import numpy as np

from lengthwise.base.jit import inline, kernel
from lengthwise.base.shuffle import draw_below, index_type, key_of, runs_of, shuffle_spans, shuffled
from lengthwise.plan.draws import Lineup
from lengthwise.plan.orders import Arrangement, Batches, Job, table_of

_DRAWS = 12  # random items tried for a gap before the best fit takes it
_FULL = 0.9995  # a fill that is not worth a second try
_REACH = 8  # how far apart in length order two items may be to trade packs


class Packs(Arrangement):
    def __init__(self, job: Job, mixed: bool, size: int) -> None:
        assert job.items.pack is not None
        self._job, self._mixed, self._size, self._length = job, mixed, size, job.items.pack
        self._lineup = Lineup(job.longest_first() if mixed else np.arange(job.items.count), job.draws)
        self._lengths = self._lineup.bounds(job.lengths[self._lineup.order])  # The room that each place takes.
        if mixed:
            self._runs = runs_of(self._lengths)
            # Random draws fill best where rows are short, and plain best fit where few share a pack.
            self._pack_of = self._pattern(_DRAWS)
            if int(self._pack_of.max()) * self._length * _FULL > self._lengths.sum(dtype=np.int64):
                self._pack_of = min(self._pack_of, self._pattern(0), key=np.max)
        else:
            self._pack_of = _next_fit(self._lengths, self._length)
        self._packs = int(self._pack_of.max()) + 1
        self.count = -(-self._packs // size)
        self.shapes = {0: size} if job.budget.max_shapes else None

    def _pattern(self, draws: int) -> np.ndarray:
        pack_of = np.empty(len(self._lengths), index_type(len(self._lengths)))
        ends = np.zeros(int(self._lengths[0]) + 1, np.int64)  # by length: the end of its run
        ends[self._lengths[self._runs[:-1]]] = self._runs[1:]
        chances = draw_below(np.full(4093, 1 << 40), np.arange(4093), 0) / (1 << 40)
        _fill_packs(np.bincount(self._lengths), ends, self._length, draws, chances, pack_of)
        return pack_of

    def batches(self, epoch: int) -> Batches:
        job, pack_of = self._job, self._pack_of
        items = self._lineup.pick(epoch)
        if self._mixed:
            shuffle_spans(items, self._runs[:-1], self._runs[1:], key_of(job.seed, epoch))
            if job.blocks:
                job.blocks.sort(items, self._runs, epoch)
            names = shuffled(np.arange(self._packs, dtype=pack_of.dtype), key_of(job.seed, epoch, "packs"))
            pack_of = names[pack_of]
            room = self._length - np.bincount(pack_of, self._lengths).astype(np.int64)
            hops = draw_below(np.full(4093, _REACH), np.arange(4093), key_of(job.seed, epoch, "trades"))
            _trade(self._lengths, self._runs, hops, room, pack_of)
        packs = np.append(0, np.cumsum(np.bincount(pack_of)))
        if self._mixed:
            items = _in_pack_order(items, self._runs, pack_of, packs[:-1].copy())
        return Batches(items, table_of(np.append(np.arange(0, self._packs, self._size), self._packs)), packs)


@kernel
def _next_fit(lengths: np.ndarray, length: int) -> np.ndarray:
    pack_of = np.empty(len(lengths), np.int64)
    pack, room = 0, length
    for at in range(len(lengths)):
        if lengths[at] > room:
            pack, room = pack + 1, length
        pack_of[at], room = pack, room - lengths[at]
    return pack_of


@inline
def _count_up_to(tree: np.ndarray, length: int) -> int:
    total, at = 0, min(length, len(tree) - 1)
    while at:
        total, at = total + tree[at], at & (at - 1)
    return total


@inline
def _add(tree: np.ndarray, length: int, change: int) -> None:
    while length < len(tree):
        tree[length] += change
        length += length & -length


@inline
def _nth_shortest(tree: np.ndarray, number: int) -> int:
    """The length of the item that has `number` shorter or equal ones before it."""
    at, step = 0, len(tree) >> 1
    while step:
        passed = tree[at + step] * (tree[at + step] <= number)
        at += step * (tree[at + step] <= number)
        number, step = number - passed, step >> 1
    return at + 1


@kernel
def _fill_packs(
    left: np.ndarray, ends: np.ndarray, length: int, draws: int, chances: np.ndarray, pack_of: np.ndarray
) -> None:
    """Open each pack with the longest item left, and close it exactly where one item or two can.

    Always taking the best fit would use up the items that close gaps; random ones keep the supply even.
    """
    size = 2
    while size <= len(left):
        size *= 2
    tree = np.zeros(size, np.int64)  # a Fenwick tree over `left`, the items of each length
    for each in range(1, len(left)):
        _add(tree, each, left[each])
    pack, room, drawn = 0, length, 0
    for placed in range(len(pack_of)):
        fitting = _count_up_to(tree, room)
        if not fitting:
            pack, room, fitting = pack + 1, length, len(pack_of) - placed
        chosen = room if room < len(left) and left[room] else 0
        if not chosen and room < length:
            for _ in range(draws):
                drawn += 1
                each = _nth_shortest(tree, int(chances[drawn % len(chances)] * fitting))
                rest = room - each
                closes = rest < len(left) and left[rest] > (rest == each)
                if closes or 2 * _count_up_to(tree, rest // 2) > len(pack_of) - placed:
                    chosen = each
                    break
        chosen = chosen or _nth_shortest(tree, fitting - 1)
        pack_of[ends[chosen] - left[chosen]] = pack
        left[chosen] -= 1
        _add(tree, chosen, -1)
        room -= chosen


@kernel
def _trade(lengths: np.ndarray, runs: np.ndarray, hops: np.ndarray, room: np.ndarray, pack_of: np.ndarray) -> None:
    """Swap items of nearly one length where both still fit, which mixes packs when few lengths are equal."""
    for edge in runs[1:-1]:
        for at in range(max(edge - 2, 0), edge):
            other = min(edge + hops[(at + edge) % len(hops)], len(lengths) - 1)
            longer, mine, theirs = lengths[at] - lengths[other], pack_of[at], pack_of[other]
            if longer <= room[theirs]:
                pack_of[at], pack_of[other] = theirs, mine
                room[theirs] -= longer
                room[mine] += longer


@kernel
def _in_pack_order(items: np.ndarray, runs: np.ndarray, pack_of: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Earlier packs get the earlier items of each run, which keeps them in their blocks' order."""
    out = np.empty_like(items)
    for run in range(len(runs) - 1):
        for at in range(runs[run], runs[run + 1]):
            out[places[pack_of[at]]] = run
            places[pack_of[at]] += 1
    nexts = runs.copy()
    for at in range(len(out)):
        run = out[at]
        out[at] = items[nexts[run]]
        nexts[run] += 1
    return out
