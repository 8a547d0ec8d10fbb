"""Cut the sorted items of one optimizer step into batches, and share those among ranks.

`sizes` has a row for each item, longest first, with the four columns named below. A batch costs its places, padding
included, and a fixed price.
"""

from operator import itemgetter
from typing import NamedTuple

import numpy as np

from lengthwise.base.jit import inline, kernel

LENGTH, SECOND_LENGTH, BUDGETED_LENGTH, FIXED_ROWS = range(4)  # The last is 0, except under max_shapes.
_SWEEPS = 6
_CLOSE_ENOUGH = 1.02  # A search ends when it is within this factor of the best that can be.


class Costs(NamedTuple):
    max_rows: float
    max_tokens: float
    max_attention: float
    max_lattice: float
    price: float
    lattice_scale: float  # If it is not 0, an item costs this much of the product of its lengths, and not their sum.


def share_out(sizes: np.ndarray, costs: Costs, ranks: int) -> np.ndarray:
    """The start and stop of each batch, as (batches on each rank, ranks, 2). Too few items leave some empty."""
    cheapest = _cheapest_edges(sizes, costs)
    if ranks == 1:
        return np.column_stack([cheapest[:-1], cheapest[1:]])[:, None]
    fewest = -(-(len(_fill_in_turn(sizes, costs, np.inf)) - 1) // ranks)
    most = len(sizes) // ranks
    if fewest > most:
        edges = np.minimum(np.arange(fewest * ranks + 1), len(sizes))
        return _balanced(sizes, costs, edges, ranks)[1]
    usual = (len(cheapest) - 1) // ranks
    best = np.inf, cheapest
    alone = _batch_costs(sizes, costs, np.arange(len(sizes) + 1)) - costs.price
    unpadded = 0 if sizes[0, FIXED_ROWS] else alone.sum()
    for turns in sorted({min(max(usual + more, fewest), most) for more in range(3)}):
        least_load = max(unpadded / ranks, alone[0]) + turns * costs.price
        count = turns * ranks
        for is_even in (True, False):
            if best[0] > _CLOSE_ENOUGH * least_load and (is_even or len(cheapest) - 1 <= count):
                edges = _split_until(sizes, costs, _even_edges(sizes, costs, count) if is_even else cheapest, count)
                best = min(best, _balanced(sizes, costs, edges, ranks), key=itemgetter(0))
    return best[1]


def _balanced(sizes: np.ndarray, costs: Costs, edges: np.ndarray, ranks: int) -> tuple[float, np.ndarray]:
    """Deal the batches and even out their loads. Gives the load of the busiest rank, and the spans."""
    each = _batch_costs(sizes, costs, edges)
    dealt = np.argsort(-each, kind="stable").reshape(-1, ranks)
    loads = np.zeros(ranks)
    for turn in dealt:  # In each turn, the costliest batch goes to the rank that has least.
        turn[np.argsort(loads, kind="stable")] = turn.copy()
        loads += each[turn]
    owners = np.argsort(dealt.ravel()) % ranks
    _move_edges(sizes, costs, edges, owners, loads)
    return loads.max(), np.stack([edges[dealt], edges[dealt + 1]], axis=-1)


@inline
def _widened(sizes: np.ndarray, item: int, widths: tuple[int, int, int]) -> tuple[int, int, int]:
    return (
        max(widths[LENGTH], sizes[item, LENGTH]),
        max(widths[SECOND_LENGTH], sizes[item, SECOND_LENGTH]),
        max(widths[BUDGETED_LENGTH], sizes[item, BUDGETED_LENGTH]),
    )


@inline
def _cost(sizes: np.ndarray, costs: Costs, start: int, stop: int, widths: tuple[int, int, int]) -> float:
    """That of one batch, which is infinite if it is over the budget."""
    rows, fixed_rows = float(stop - start), sizes[start, FIXED_ROWS]
    width, second_width, budgeted = widths[LENGTH], widths[SECOND_LENGTH], max(widths[BUDGETED_LENGTH], 1)
    if fixed_rows:
        return fixed_rows * width + costs.price if rows <= fixed_rows else np.inf
    tokens = rows * budgeted
    is_over = rows > costs.max_rows or tokens > costs.max_tokens or tokens * budgeted > costs.max_attention
    if rows > 1 and (is_over or tokens * max(second_width, 1) > costs.max_lattice):
        return np.inf
    if costs.lattice_scale:
        return rows * width * second_width * costs.lattice_scale + costs.price
    return rows * (width + second_width) + costs.price


@inline
def _span_cost(sizes: np.ndarray, costs: Costs, start: int, stop: int) -> float:
    widths = (0, 0, 0)
    for item in range(start, stop):
        widths = _widened(sizes, item, widths)
    return _cost(sizes, costs, start, stop, widths) if stop > start else 0.0


@kernel
def _batch_costs(sizes: np.ndarray, costs: Costs, edges: np.ndarray) -> np.ndarray:
    out = np.empty(len(edges) - 1)
    for batch in range(len(out)):
        out[batch] = _span_cost(sizes, costs, edges[batch], edges[batch + 1])
    return out


@kernel
def _cheapest_edges(sizes: np.ndarray, costs: Costs) -> np.ndarray:
    """The cut that costs least in all, by dynamic programming from the end."""
    count = len(sizes)
    least = np.full(count + 1, np.inf)  # The cost of the items from each one on.
    stops = np.empty(count + 1, np.int64)
    least[count] = 0
    for stop in range(count, 0, -1):
        if least[stop] == np.inf:
            continue
        widths = _widened(sizes, stop - 1, (0, 0, 0))
        cost = _cost(sizes, costs, stop - 1, stop, widths)
        for start in range(stop - 1, -1, -1):
            wider = _widened(sizes, max(start - 1, 0), widths)
            next_cost = _cost(sizes, costs, start - 1, stop, wider) if start else np.inf
            # A batch that can take in one more item without growing wider may as well do so.
            may_start = next_cost == np.inf or wider != widths or sizes[start, FIXED_ROWS] > 0
            if may_start and least[stop] + cost < least[start]:
                least[start] = least[stop] + cost
                stops[start] = stop
            if next_cost == np.inf:
                break
            widths, cost = wider, next_cost
    edges = [0]
    while edges[-1] < count:
        edges.append(stops[edges[-1]])
    return np.array(edges)


@kernel
def _fill_in_turn(sizes: np.ndarray, costs: Costs, limit: float) -> np.ndarray:
    """The fewest batches that each cost less than `limit`, or else hold one item."""
    edges = [0]
    widths = _widened(sizes, 0, (0, 0, 0))
    for item in range(1, len(sizes)):
        widths = _widened(sizes, item, widths)
        if _cost(sizes, costs, edges[-1], item + 1, widths) >= limit:
            edges.append(item)
            widths = _widened(sizes, item, (0, 0, 0))
    edges.append(len(sizes))
    return np.array(edges)


@kernel
def _even_edges(sizes: np.ndarray, costs: Costs, count: int) -> np.ndarray:
    """At most `count` batches, of which the costliest is as cheap as it can be."""
    edges = _fill_in_turn(sizes, costs, np.inf)
    low, high = 1.0, _batch_costs(sizes, costs, edges).max() + 1
    while high > _CLOSE_ENOUGH * low:
        limit = (low * high) ** 0.5
        tried = _fill_in_turn(sizes, costs, limit)
        if len(tried) - 1 <= count:
            high, edges = limit, tried
        else:
            low = limit
    return edges


def _split_until(sizes: np.ndarray, costs: Costs, edges: np.ndarray, count: int) -> np.ndarray:
    """Halve the costliest batches until there are `count`. There are enough items."""
    while missing := count + 1 - len(edges):
        rows = np.diff(edges)
        by_cost = np.argsort(-_batch_costs(sizes, costs, edges), kind="stable")
        halved = by_cost[rows[by_cost] > 1][: -(-missing // 2)]
        edges = np.sort(np.append(edges, edges[halved] + rows[halved] // 2))
    return edges.copy()


@kernel
def _move_edges(sizes: np.ndarray, costs: Costs, edges: np.ndarray, owners: np.ndarray, loads: np.ndarray) -> None:
    """Move each edge to where the ranks' squared loads are least, which both evens them and removes padding."""
    tail_costs = np.empty(len(sizes))
    for _ in range(_SWEEPS):
        has_moved = False
        for batch in range(len(owners) - 1):
            start, old_edge, stop = edges[batch], edges[batch + 1], edges[batch + 2]
            if old_edge == stop:
                break
            widths = (0, 0, 0)
            for edge in range(stop - 1, start, -1):
                widths = _widened(sizes, edge, widths)
                tail_costs[edge] = _cost(sizes, costs, edge, stop, widths)
            one, other = owners[batch], owners[batch + 1]
            loads[one] -= _span_cost(sizes, costs, start, old_edge)
            loads[other] -= tail_costs[old_edge]
            widths, least, best_head = (0, 0, 0), np.inf, 0.0
            for edge in range(start + 1, stop):
                widths = _widened(sizes, edge - 1, widths)
                head, tail = _cost(sizes, costs, start, edge, widths), tail_costs[edge]
                score = head + tail if one == other else (loads[one] + head) ** 2 + (loads[other] + tail) ** 2
                if score < least:
                    least, best_head = score, head
                    edges[batch + 1] = edge
            loads[one] += best_head
            loads[other] += tail_costs[edges[batch + 1]]
            has_moved |= edges[batch + 1] != old_edge
        if not has_moved:
            break
