"""The loader's promises, for every layout and order."""

import json
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from helpers import contents, numbered, streamed
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import lengthwise as lw

LAYOUTS = {
    "padded": lw.Padded("x"),
    "two columns": lw.Padded("x", "y"),
    "next token": lw.NextToken("x", bos_id=1, eos_id=2),
    "transducer": lw.Transducer("x", "y", max_lattice=700),
    "context": lw.Context("x", 3, bos_id=1, eos_id=2),
    "windows": lw.Windows("x", 4, 2, pad_last=True),
    "packed": lw.Packed("x", 16, split=True),
}
MAIN = {"next token": "inputs", "transducer": "audio", "context": "inputs", "packed": "input_ids"}
each_layout = pytest.mark.parametrize("name", LAYOUTS)


def noise(batch, rng):
    return batch | {"noise": rng.random(2)}


@st.composite
def jobs(draw, name, once=True):
    """The lengths of a dataset, and a function that makes its loader."""
    random = np.random.default_rng(draw(st.integers(0, 99)))
    lengths = random.integers(1, draw(st.sampled_from([2, 5, 31])), draw(st.integers(12, 90)))
    dataset = numbered(lengths, random.integers(0, 9, len(lengths)))
    is_streamed = draw(st.booleans())
    dataset = streamed(dataset, 1000) if is_streamed else dataset
    budgets = [{"batch_size": 4}, {"max_tokens": 96}, {"max_tokens": 96, "batch_size": 5}, {"max_attention": 3000}]
    orders = [None, "shuffle", "length", "sequential", lw.Blocks(64, 2048)]
    options = draw(st.sampled_from(budgets)) | {"order": draw(st.sampled_from(orders)), "seed": draw(st.integers(0, 9))}
    if name != "transducer":
        options |= draw(
            st.sampled_from([{}, {}, {"max_shapes": 3}, {"pad_to_multiple": 1 if name == "context" else 4}])
        )
    if not once:
        extras = [{"drop_last": True}, {"weights": random.random(len(lengths)) ** 3}, {"epoch_size": 50}]
        if name not in ("context", "windows", "packed") and not is_streamed:
            extras.append({"order": lw.Nearby(2)})
        options |= draw(st.sampled_from(extras))

    def make(rank=0, ranks=1, **more):
        try:
            keep = None if name == "packed" else "row"
            return lw.Loader(
                dataset, LAYOUTS[name], keep=keep, transform=noise, rank=rank, world_size=ranks, **options | more
            )
        except ValueError as error:
            assume("cannot be shared" not in str(error) and "leaves nothing" not in str(error))
            raise

    return lengths, options, make


def seen(name, batches):
    """How many items (for packs, tokens) of each row some batches hold."""
    rows = Counter()
    for batch in batches:
        if name == "packed":
            rows.update((batch["input_ids"][batch["input_ids"] > 0] - 3).tolist())
        else:
            marks = batch.get("lengths", batch.get("x_lengths", batch.get("audio_lengths", batch.get("targets"))))
            rows.update(batch["row"][marks > 0].tolist())
    return rows


def expected(name, lengths):
    counts = {"packed": lengths, "context": lengths + 1, "windows": np.maximum(-(-(lengths - 4) // 2), 0) + 1}
    return Counter(dict(enumerate(counts.get(name, np.ones_like(lengths)).tolist())))


def check_budget(name, options, batches):
    shapes = set()
    for batch in batches:
        rows, width = batch[MAIN.get(name, "x")].shape
        assert 0 < rows <= options.get("batch_size", rows) and not width % options.get("pad_to_multiple", 1)
        assert rows * width <= options.get("max_tokens", 1e9) and rows * width**2 <= options.get("max_attention", 1e9)
        assert name != "transducer" or width * batch["predictor_inputs"].size <= 700
        shapes.add(tuple(np.shape(value) for value in batch.values()))
    assert len(shapes) <= options.get("max_shapes", len(shapes))


@each_layout
@given(data=st.data(), ranks=st.integers(1, 5))
def test_every_item_once_in_len_batches_within_the_budget(name, data, ranks):
    lengths, options, make = data.draw(jobs(name))
    loaders, everything = [make(rank, ranks) for rank in range(ranks)], []
    steps = len(loaders[0])
    for _ in range(3):
        shares = [list(loader) for loader in loaders]
        assert {len(share) for share in shares} == {steps} == set(map(len, loaders))
        everything += (batches := [batch for share in shares for batch in share])
        assert seen(name, batches) == expected(name, lengths)
    check_budget(name, options, everything)


@each_layout
@given(data=st.data(), ranks=st.integers(1, 4))
def test_len_and_budget_hold_where_items_are_dropped_or_repeated(name, data, ranks):
    lengths, options, make = data.draw(jobs(name, once=False))
    loaders = [make(rank, ranks) for rank in range(ranks)]
    epochs = [[list(loader) for loader in loaders] for _ in range(4)]
    assert {len(share) for shares in epochs for share in shares} == {len(loaders[0])}
    check_budget(name, options, [batch for shares in epochs for share in shares for batch in share])
    if options.get("drop_last"):
        assert seen(name, [batch for share in epochs[0] for batch in share]) <= expected(name, lengths)


@each_layout
@settings(max_examples=15)
@given(data=st.data(), once=st.booleans())
def test_the_same_bytes_on_any_threads_and_after_any_stop(name, data, once):
    make = data.draw(jobs(name, once))[2]
    loader, whole, states = make(1, 2, threads=3), [], []
    for batch in islice(loader.endless(), 2 * len(loader) + 1):
        whole.append(batch)  # kept as they are, so that a reused buffer would show
        states.append(json.dumps(loader.state_dict()))
    whole = contents(whole)
    assert whole == contents(islice(make(1, 2, threads=0).endless(), len(whole)))
    for stop in {len(loader) - 1, *range(0, len(whole), len(whole) // 8 + 1)}:
        resumed = make(1, 2)
        resumed.load_state_dict(json.loads(states[stop]))
        assert contents(islice(resumed.endless(), min(len(whole) - stop - 1, 9))) == whole[stop + 1 :][:9]


@each_layout
@given(data=st.data(), sizes=st.lists(st.integers(1, 4), min_size=2, max_size=4))
def test_resume_on_other_numbers_of_ranks(name, data, sizes):
    lengths, _, make = data.draw(jobs(name))
    state, batches = None, []
    for stage, ranks in enumerate(sizes, 1):
        loaders = [make(rank, ranks) for rank in range(ranks)]
        steps = None if stage == len(sizes) else data.draw(st.integers(0, 2))
        for loader in loaders:
            try:
                loader.load_state_dict(state or loader.state_dict())
                batches += islice(loader, steps)
            except ValueError as error:
                assume("cannot be shared" not in str(error))
                raise
        state = loaders[0].state_dict()
        assert all(loader.state_dict() == state for loader in loaders)
        if state["epoch"]:
            break
    assert seen(name, batches) == expected(name, lengths)


@pytest.mark.parametrize("ranks", [1, 2, 3, 8, 13])
def test_a_few_batches_in_a_row_span_the_lengths(ranks):
    lengths = np.arange(1, 4097)
    shares = [list(lw.BatchSampler(lengths, max_tokens=16384, rank=rank, world_size=ranks)) for rank in range(ranks)]
    tops = np.array([[max(batch) for batch in share] for share in shares])
    places = tops.ravel().argsort().argsort().reshape(tops.shape) / tops.size
    windows = np.lib.stride_tricks.sliding_window_view(places, 8, axis=1)  # (ranks, windows, steps)
    assert np.ptp(windows, axis=(0, 2)).min() > 0.75  # This is what the model sees.
    # The ranks of a step take one batch from each of as many bands of length, and change bands as they go. With two, a
    # rank may get the top of the lower half and the bottom of the upper one for a while. The other then has the ends.
    assert np.ptp(windows, axis=2).min() > (0.4 if ranks == 2 else 0.45)
    assert ranks < 8 or np.median(np.ptp(places, axis=0)) > 0.6
