"""The default order under a budget: buckets fitted to the lengths."""

import numpy as np

from lengthwise.base.shuffle import draw_below, index_type, key_of, longest_first, runs_of, shuffle_spans
from lengthwise.plan.cuts import Buckets, caps, cut_buckets, even_parts
from lengthwise.plan.draws import Lineup
from lengthwise.plan.orders import START, STOP, WIDTH, Arrangement, Batches, Job, table_of
from lengthwise.plan.shapes import best_widths, shape_rows

# Meeting 1% more batch mates again is taken to be as bad as this many percent of padding.
_REPEAT_PRICE = 0.16
# The price goes up while the repeats are over the first share of a pair, and the padding is under the second.
_GOALS = (0.07, 0.03), (0.25, 0.045)
_MOST_COPIES = 2  # Buckets are wide enough for a batch to hold so many copies of a heavily weighted item.


class ByLength(Arrangement):
    """The batch sizes are fixed, and the items of each bucket are shuffled."""

    by_length = True

    def __init__(self, job: Job, looseness: float = 1) -> None:
        """Below 1, `looseness` makes buckets narrower. At 0, each is one batch of the sorted items."""
        self._job = job
        # Every group of blocks gets whole batches of each bucket. A batch from many groups would need all their blocks.
        self._groups = job.blocks.groups if job.blocks else 1
        expected = job.draws.expected()
        self._copies = np.ceil(expected) if expected is not None and expected.max() > _MOST_COPIES else None
        lineup = Lineup(order := job.longest_first(), job.draws)
        lengths = lineup.bounds(job.lengths[order])
        has_grid = job.items.second is not None and not job.budget.max_shapes
        if job.budget.max_shapes:
            buckets = self._shape_buckets(lengths)
        elif has_grid:
            lineup, buckets = self._grid(order)
        else:
            buckets = self._buckets(lengths, lengths[:0], lineup, looseness)
            if looseness == 1 and (widen := _room_to_widen(buckets, lengths)) > 1.05:
                buckets = self._buckets(lengths, lengths[:0], lineup, widen**2)
        self._lineup = lineup if has_grid or expected is not None else None  # A plain one is quick to make again.
        self._edges = np.append(0, buckets.stops)
        # Equal lengths on both sides of an edge trade places too.
        tied = lengths[:0] if has_grid else np.unique(lengths[self._edges[1:-1]])
        self._ties = [len(lengths) - np.searchsorted(lengths[::-1], tied, side) for side in ("right", "left")]
        self._table = self._batches_of(buckets)
        self.count = len(self._table)
        self._seats = None if self._copies is None else self._seats_in_turn()

    def _batches_of(self, buckets: Buckets) -> np.ndarray:
        budget, sizes = self._job.budget, np.diff(self._edges)
        parts = np.maximum(-(-sizes // buckets.rows), np.minimum(sizes, self._groups))
        bucket, starts, stops = even_parts(self._edges[:-1], self._edges[1:], parts)
        table = np.column_stack([starts, stops, buckets.widths[bucket], buckets.second_widths[bucket]])
        if not budget.by_length and not budget.max_shapes:  # All batches but the last are full.
            total = self._edges[-1]
            table[:, :WIDTH] = table_of(np.append(np.arange(0, total, budget.batch_size), total))[:, :WIDTH]
        return table

    def _buckets(self, lengths: np.ndarray, seconds: np.ndarray, lineup: Lineup | None, weight: float = 1) -> Buckets:
        lattice, limits = self._job.items.lattice, self._job.budget.limits
        every = len(lengths) // 4096 + 1
        some, some_seconds = lengths[::every].copy(), seconds[::every].copy()
        work = some * (1.0 * some_seconds) if lattice else some + (some_seconds if len(seconds) else 0)
        mates = np.minimum(caps(some, some_seconds, limits), len(lengths)).mean()
        # Half of the price goes by rows and half by pairs, which the large batches of short rows dominate.
        price = float(weight * _REPEAT_PRICE * work.mean() / 2)
        units = None
        if self._copies is not None and lineup is not None:
            runs = runs_of(lengths)
            copies = np.repeat(np.maximum.reduceat(lineup.bounds(self._copies[lineup.order]), runs[:-1]), np.diff(runs))
            units = np.ceil(copies / _MOST_COPIES).astype(np.int64)
        table = cut_buckets(lengths, seconds, self._groups, units, lattice, limits, (price, price / max(mates - 1, 1)))
        buckets = Buckets(*table.T.copy())
        leftover = () if units is None or len(table) == 1 else units[buckets.stops[-2] :]
        if len(leftover) and len(leftover) < np.max(leftover) * buckets.rows[-1]:
            table[-2] = table[-2:].max(axis=0)  # The last bucket has too few batches to spread its copies.
            buckets = Buckets(*table[:-1].T.copy())
            buckets.rows[-1:] = caps(buckets.widths[-1:], buckets.second_widths[-1:], limits)
        return buckets

    def _grid(self, order: np.ndarray) -> tuple[Lineup, Buckets]:
        """Stripes by the first length, each sorted by the second, rising and falling in turn."""
        job = self._job
        assert job.items.second is not None
        lengths, seconds = job.lengths[order], job.items.second[order]
        usual = np.full_like(seconds, max(seconds.mean(), 1))
        span = 2 * int(seconds.max()) + 1
        per_stripe = 2.0
        for _ in range(3):  # A stripe repeats mates once for each of its buckets.
            stripe_ends = self._buckets(lengths, usual, None, per_stripe * len(order) / job.draws.count).stops
            sizes = np.diff(stripe_ends, prepend=0)
            stripes = np.arange(len(sizes), dtype=index_type((len(sizes) + 1) * span))
            directions = np.repeat(1 - stripes % 2 * 2, sizes)
            moves = longest_first(np.repeat((len(sizes) - stripes) * span, sizes) + directions * seconds)
            lineup = Lineup(order[moves], job.draws)
            buckets = self._buckets(lineup.bounds(lengths[moves]), lineup.bounds(seconds[moves]), lineup)
            assumed, per_stripe = per_stripe, len(buckets.stops) / len(sizes)
            if abs(per_stripe - assumed) < assumed / 5:
                break
        return lineup, buckets

    def _shape_buckets(self, lengths: np.ndarray) -> Buckets:
        budget, given = self._job.budget, self._job.shapes
        widths = (best_widths(lengths, budget, grouped=True) if given is None else np.sort(list(given)))[::-1].copy()
        next_widths = np.append(widths[1:], -1).astype(lengths.dtype)
        stops = len(lengths) - np.searchsorted(lengths[::-1], next_widths, "right")
        used = np.diff(stops, prepend=0) > 0
        widths, stops = widths[used], stops[used]
        sizes = np.diff(stops, prepend=0)
        if given is None:
            rows = shape_rows(sizes, caps(widths, widths[:0], budget.limits), budget)
        else:
            rows = np.array([given[width] for width in widths.tolist()])
        self.shapes = given or dict(zip(widths.tolist(), rows.tolist()))
        return Buckets(stops, rows, widths, np.zeros_like(stops), sizes)

    def _seats_in_turn(self) -> tuple[np.ndarray, np.ndarray]:
        """The bucket of each place, and the places of each bucket in the order in which cards are dealt."""
        sizes = self._table[:, STOP] - self._table[:, START]
        bucket = np.repeat(np.arange(len(self._edges) - 1), np.diff(self._edges))
        depth = (np.arange(len(bucket)) - np.repeat(self._table[:, START], sizes) + 0.5) / np.repeat(sizes, sizes)
        return bucket, np.lexsort((depth, bucket))

    def batches(self, epoch: int) -> Batches:
        job, table = self._job, self._table
        items = longest_first(job.lengths) if self._lineup is None else self._lineup.pick(epoch)
        shuffle_spans(items, *self._ties, key_of(job.seed, epoch, "ties"))
        if self._seats is None:
            shuffle_spans(items, self._edges[:-1], self._edges[1:], key_of(job.seed, epoch))
        else:  # Copies draw the same number, so they stay side by side, and are dealt to different batches.
            bucket, seats = self._seats
            lots = draw_below(np.full(len(items), 1 << 30), items, key_of(job.seed, epoch))
            items[seats] = items[np.argsort(bucket << 30 | lots)]
        if job.blocks:
            table = table[job.blocks.arrange(items, self._edges, np.append(table[:, START], len(items)), epoch)]
        return Batches(items, table)


def _room_to_widen(buckets: Buckets, lengths: np.ndarray) -> float:
    """By how much wider buckets would bring the repeats down to few, or the padding up to little."""
    counts = np.diff(buckets.stops, prepend=0).astype(np.float64)
    mates = np.minimum(buckets.rows, counts) - 1
    repeats = (counts * mates**2 / np.maximum(buckets.pools - 1, 1)).sum() / max(counts @ mates, 1)
    padding = 1 - lengths.sum(dtype=np.int64) / max(counts @ buckets.widths, 1)
    return float(min(max(min(repeats / few, little / max(padding, 1e-9)) for few, little in _GOALS), 2))
