from collections import Counter
from itertools import combinations, pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lengthwise.base.shuffle import longest_first, shuffled
from lengthwise.plan.blocks import sort_spans_by_block
from lengthwise.plan.cuts import cut_batches, cut_buckets
from lengthwise.plan.shapes import best_widths
from lengthwise.plan.spec import Budget

LENGTHS = st.lists(st.integers(0, 20), min_size=1, max_size=40)
PAIRS = st.lists(st.tuples(st.integers(1, 20), st.integers(1, 6)), min_size=1, max_size=40)
BUDGET = Budget(batch_size=7, max_tokens=60, max_attention=900, max_lattice=200)


def fits(count, rows):
    t, u = max(t for t, _ in rows), max(u for _, u in rows)
    return count <= 7 and count * t <= 60 and count * t * t <= 900 and count * t * u <= 200


def test_every_permutation_is_as_likely():
    counts = Counter(tuple(shuffled(np.arange(4), key)) for key in range(12_000))
    assert len(counts) == 24 and 420 < min(counts.values()) < max(counts.values()) < 580


@given(LENGTHS, st.sampled_from([1, 10**6]))
def test_longest_first(lengths, scale):
    assert longest_first(np.array(lengths) * scale).tolist() == sorted(range(len(lengths)), key=lambda at: -lengths[at])


@given(st.permutations(range(24)), st.lists(st.integers(0, 3), min_size=6, max_size=6), st.integers(0, 24))
def test_sort_by_block(items, turns, cut):
    found = np.array(items)
    sort_spans_by_block(found, np.array([0, cut, 24]), 4, np.array(turns))
    assert found.tolist() == [
        item for part in (items[:cut], items[cut:]) for item in sorted(part, key=lambda i: turns[i // 4])
    ]


@given(PAIRS)
def test_batches_are_filled_in_turn(rows):
    edges = [0]
    for at in range(len(rows)):
        if not fits(at + 1 - edges[-1], rows[edges[-1] : at + 1]):
            edges.append(at)
    assert cut_batches(*np.array(rows).T.copy(), BUDGET.limits).tolist() == [*edges, len(rows)]


@given(PAIRS, st.floats(0, 50))
def test_buckets_are_whole_batches_of_the_largest_size(rows, price):
    buckets = cut_buckets(*np.array(rows).T.copy(), 1, None, True, BUDGET.limits, (price, 0.0)).tolist()
    assert buckets[-1][0] == len(rows)
    for (start, *_), (stop, size, t, u, _) in pairwise([[0], *buckets]):
        assert (t, u) == tuple(map(max, zip(*rows[start:stop])))
        assert fits(size, rows[start:stop]) and not fits(size + 1, rows[start:stop])
        assert stop == len(rows) or (stop - start) % size == 0


@given(LENGTHS, st.integers(1, 3), st.booleans())
def test_widths_pad_least(lengths, most, grouped):
    def cost(widths):
        counts = Counter(min(width for width in widths if width >= length) for length in lengths)
        return sum(width * (-(-count // 3) * 3 if grouped else count) for width, count in counts.items())

    found = best_widths(np.array(lengths), Budget(batch_size=3, max_shapes=most), grouped).tolist()
    choices = [(*others, max(lengths)) for count in range(most) for others in combinations(set(lengths), count)]
    assert len(found) <= most and cost(found) == min(map(cost, choices))
