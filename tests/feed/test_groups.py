"""Streamed stores, and large ones in blocks: what holds beyond the loader's usual promises."""

import json
import os
import pickle
import weakref
from collections import Counter
from itertools import count, islice

import numpy as np
import pyarrow as pa
import pytest
from helpers import ROOT, contents, linux_only, numbered, python, streamed, texts, word_tokenizer
from hypothesis import given
from hypothesis import strategies as st

import lengthwise as lw
from lengthwise.data.store.store import Store
from lengthwise.feed.grouped import choice
from lengthwise.plan.cuts import count_sorted, cut_batches

RANDOM = np.random.default_rng(0)
LENGTHS = RANDOM.lognormal(3, 0.6, 6000).astype(int) + 1


def ragged(lengths, value=7):
    values = np.repeat(np.broadcast_to(value, len(lengths)), lengths).astype(np.int32)
    return pa.LargeListArray.from_arrays(np.append(0, np.cumsum(lengths)), values)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A store that is sorted by its ten classes, of which the last is rare."""
    rows = np.arange(len(LENGTHS))
    table = pa.table({"x": ragged(LENGTHS, rows), "row": rows, "label": np.minimum(rows // 640, 9)})
    path = tmp_path_factory.mktemp("groups") / "store"
    lw.from_arrow(table).save(path, shard_bytes=16_000)
    return path


@pytest.fixture
def store(folder):
    return lw.load(folder, cache_bytes=250_000)


@pytest.fixture
def fetched(monkeypatch):
    """The rows of all the blocks that are fetched."""
    rows, fetch = [], Store.fetch

    def noted(*args):
        found = fetch(*args)
        rows.extend(found.rows.tolist())
        return found

    monkeypatch.setattr(Store, "fetch", noted)
    return rows


def rows_of(batches):
    return [row for batch in batches for row in batch["row"].tolist()]


def test_it_is_a_dataset_like_any_other(store, folder, tmp_path):
    local = lw.load(folder)
    assert contents(store) == contents(local) and store.lengths().tolist() == LENGTHS.tolist()
    assert contents([store[-1], store[17]]) == contents([local[-1], local[17]])
    assert contents(pickle.loads(pickle.dumps(store.select([9, 3000, 9])))) == contents(local.select([9, 3000, 9]))
    assert store.save(tmp_path / "copy").to_arrow().equals(local.to_arrow())
    for ours, theirs in zip(store.split(0.8, stratify="label"), local.split(0.8, stratify="label")):
        assert ours.to_arrow().equals(theirs.to_arrow())


@pytest.mark.parametrize("options", [{"max_tokens": 512}, {"batch_size": 16}, {"max_tokens": 512, "max_shapes": 3}])
def test_a_rank_fetches_its_own_share_and_another_in_the_next_epoch(store, fetched, options):
    everything = []
    for rank in range(4):
        loader = lw.Loader(store, lw.Padded("x"), keep="row", rank=rank, world_size=4, **options)
        assert len(loader) and loader.targets_per_batch and loader.state_dict() and not fetched
        everything += (first := [row for batch in loader for row in batch["row"][batch["x_lengths"] > 0].tolist()])
        assert len(first) <= len(fetched) < 1.3 / 4 * len(store)
        assert len(set(first) & set(rows_of(loader))) < 0.7 * len(first)
        fetched.clear()
    assert sorted(everything) == list(range(len(store)))


@pytest.mark.parametrize("ranks", [4, 3])
def test_resuming_fetches_no_group_that_is_used_up(store, fetched, ranks):
    options = {"layout": lw.Padded("x"), "keep": "row", "max_tokens": 512}
    loaders = [lw.Loader(store, rank=rank, world_size=4, **options) for rank in range(4)]
    before = [row for loader in loaders for row in rows_of(islice(loader, len(loader) * 9 // 10))]
    fetched.clear()
    after = []
    for rank in range(ranks):
        loader = lw.Loader(store, rank=rank, world_size=ranks, **options)
        loader.load_state_dict(loaders[0].state_dict())
        after += rows_of(loader)
    assert sorted(before + after) == list(range(len(store))) and len(set(fetched)) < len(after) + 4 * len(store) / 30


def test_a_store_that_is_sorted_by_class_is_mixed(store):
    labels = [batch["label"] for batch in lw.Loader(store, batch_size=64)]
    assert np.mean([len(set(each.tolist())) for each in labels]) > 6


def test_a_few_batches_in_a_row_span_the_lengths_of_a_sorted_store():
    lengths = np.sort(RANDOM.integers(1, 257, 20_000))
    loader = lw.Loader(streamed(lw.from_arrow(pa.table({"x": ragged(lengths)})), 64_000), max_tokens=2048)
    tops = np.array([batch["x"].shape[1] for batch in loader])
    places = tops.argsort().argsort() / len(tops)
    assert np.ptp(np.lib.stride_tricks.sliding_window_view(places, 8), axis=1).min() > 0.5
    assert loader.report().padding < 0.05 and loader.report().fill > 0.88


@pytest.mark.parametrize("options", [{"max_tokens": 512}, {"batch_size": 16}, {"batch_size": 16, "order": "length"}])
@pytest.mark.parametrize(
    "layout", [lw.NextToken("x", bos_id=1, eos_id=2), lw.ModelInputs("x", labels="x", truncate=30)]
)
def test_the_figures_are_those_of_the_batches(store, layout, options):
    loaders = [lw.Loader(store, layout, rank=rank, world_size=3, **options) for rank in range(3)]
    targets = [batch["targets"] if "targets" in batch else batch["labels"] for loader in loaders for batch in loader]
    real, firsts = sum(int((each != -100).sum()) for each in targets), len(store) * isinstance(layout, lw.ModelInputs)
    assert loaders[0].targets_per_batch == pytest.approx((real - firsts) / len(targets))
    assert loaders[0].rows_per_batch == pytest.approx(len(store) / len(targets))
    assert loaders[0].report().padding == pytest.approx(1 - real / sum(each.size for each in targets))


def test_batches_of_a_fixed_size_are_full(store):
    assert [len(batch["x"]) for batch in lw.Loader(store, batch_size=700)] == [700] * 8 + [400]
    assert [len(batch["x"]) for batch in lw.Loader(store, batch_size=700, drop_last=True)] == [700] * 8


def test_results_go_back_in_order_and_a_sequential_pass_keeps_it(store):
    for feed in (lw.Loader(store, max_tokens=512), lw.Loader(store, batch_size=50)):
        assert feed.unshuffle([batch["row"] for batch in feed]) == list(range(len(store)))
    steps = lw.Steps(store, size=50, keep="row_number")
    assert steps.unshuffle([batch["row_number"] for step in steps for batch in step]) == list(range(len(store)))
    for rows in (np.arange(len(store)), np.arange(0, 900, 7), np.array([5000, 3, 2000])):
        assert rows_of(lw.Loader(store.select(rows), max_tokens=512, order="sequential")) == rows.tolist()


def test_splits_and_joins_give_their_own_rows(store, folder):
    train, val = store.split(0.99)
    few = lw.from_arrow(pa.table({"x": ragged([3] * 99), "row": -np.arange(1, 100), "label": np.zeros(99, int)}))
    for dataset in (train, val, lw.concat(val, few, train.select([7, 1])), lw.concat(store, lw.load(folder))):
        for options in ({"max_tokens": 512}, {"batch_size": 32}):
            batches = list(lw.Loader(dataset, keep="row_number", **options))
            numbers = np.concatenate([batch["row_number"] for batch in batches])
            assert sorted(numbers) == list(range(len(dataset)))
            assert rows_of(batches) == dataset.to_arrow()["row"].take(numbers).to_pylist()


def test_a_streamed_store_is_not_converted_to_be_joined():
    parts = [streamed(lw.from_rows([{"text": word}], text="text")) for word in ("ab", "xy")]
    with pytest.raises(ValueError, match="one `vocab=`"):
        lw.concat(parts)


def test_weights(store, fetched):
    loader = lw.Loader(store, max_tokens=512, weights=lw.Balance("label"))
    assert not fetched
    counts = Counter(label for batch in loader for label in batch["label"].tolist())
    assert sum(counts.values()) == 6000 and all(abs(count - 600) < 20 for count in counts.values())
    weights = np.arange(len(store)) % 3
    drawn = np.bincount(rows_of(lw.Loader(store, batch_size=9, weights=weights, epoch_size=12_000)))
    assert drawn.sum() == 12_000 and not drawn[::3].any() and np.abs(drawn - 2 * weights).max() <= 1
    with pytest.raises(ValueError, match="groups of blocks out of every epoch"):
        lw.Loader(store, batch_size=2, epoch_size=4)


def test_each_source_of_a_mix_is_in_each_group(store):
    small = lw.from_arrow(pa.table({"x": ragged([3] * 99), "row": np.arange(99), "label": np.zeros(99, int)}))
    loader = lw.Loader(lw.concat(store, small, source="source"), batch_size=100, weights=lw.Balance("source"))
    assert all(0.25 < batch["source"].mean() < 0.75 for batch in loader)


def test_a_row_over_the_budget_is_named_when_the_loader_is_made(store):
    with pytest.raises(ValueError, match=f"Row {LENGTHS.argmax()} needs {LENGTHS.max()}"):
        lw.Loader(store, max_tokens=LENGTHS.max() - 1)


def test_a_cache_that_is_too_small_is_refused(folder, monkeypatch):
    with pytest.raises(ValueError, match="cannot hold even one block"):
        lw.load(folder, cache_bytes=100)
    with pytest.raises(ValueError, match=r"cache_bytes=20,000 is too small.*Set it to"):
        lw.Loader(lw.load(folder, cache_bytes=20_000), batch_size=8)
    small = lw.Loader(lw.load(folder, cache_bytes=20_000), batch_size=8, order=lw.Blocks(2000, 6000))
    assert sorted(rows_of(small)) == list(range(6000))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "16")
    with pytest.raises(ValueError, match=r"16 rank\(s\) on this machine"):
        lw.Loader(lw.load(folder, cache_bytes=250_000), batch_size=8)


def test_a_state_names_the_store_and_not_the_cache(store, folder):
    state = lw.Loader(store, batch_size=8).state_dict()
    lw.Loader(lw.load(folder, cache_bytes=10**9), batch_size=8).load_state_dict(json.loads(json.dumps(state)))
    for other in (store.select(slice(1, None)), lw.load(folder)):
        with pytest.raises(ValueError, match="another job: dataset"):
            lw.Loader(other, batch_size=8).load_state_dict(state)


def test_blocks_of_a_large_local_store_are_the_streamed_order_and_earlier_states_keep_theirs(
    store, folder, monkeypatch
):
    def local():
        return lw.Loader(lw.load(folder), max_tokens=512, order="blocks")

    whole = local()
    batches = iter(whole)
    next(batches)
    state = whole.state_dict()
    monkeypatch.setattr(choice, "_FEW_ROWS", 100)
    assert contents(local()) == contents(lw.Loader(store, max_tokens=512))
    resumed = local()
    resumed.load_state_dict(state)
    assert contents(resumed) == contents(batches)


def test_the_order_of_version_3(store):
    loader = lw.Loader(store, max_tokens=512, rank=1, world_size=3)
    assert (len(loader), rows_of(islice(loader, 40))[-3:]) == (134, [5042, 3743, 3958])


def test_a_store_of_version_1_streams(tmp_path):
    path = ROOT / "tests/released/version_1/mixed"
    dataset = lw.load(path.as_uri(), cache_bytes=10_000)
    assert contents(dataset) == contents(lw.load(path)) and texts(dataset) == ["Zoë", "", "한글"]
    with pytest.warns(UserWarning, match="earlier format"):
        loader = lw.Loader(dataset, lw.NextToken(), max_tokens=64, keep="id")
    assert sorted(id for batch in loader for id in batch["id"]) == ["one", "three", "two"]
    assert contents(dataset.save(tmp_path / "new")) == contents(dataset)


def chats(count, marks):
    """Token n + 3 fills row n, and its first few are no targets."""
    for row in range(count):
        ids, prompt = np.full(3 + row * 7 % 23, row + 3), row * 5 % 3 + (row % 9 == 0) * 16
        wanted = np.arange(len(ids)) >= prompt
        yield {"input_ids": ids, marks: np.where(wanted, ids, -100) if marks == "labels" else wanted}


@pytest.mark.parametrize("marks", ["labels", "completion_mask"])
@pytest.mark.parametrize(
    "layout", [lw.ModelInputs("input_ids", labels="input_ids"), lw.Packed("input_ids", 8, split=True)]
)
def test_a_step_knows_the_targets_of_other_ranks_without_their_blocks(fetched, marks, layout):
    dataset = streamed(lw.from_rows(chats(3000, marks)), 16_000)
    shares = []
    for rank in range(4):
        steps = lw.Steps(dataset, layout, size=22, max_tokens=64, rank=rank, world_size=4)
        shares.append([(step.targets, [int((b["labels"][:, 1:] != -100).sum()) for b in step]) for step in steps])
        assert len(fetched) < 1.3 / 4 * len(dataset)
        fetched.clear()
    for step in zip(*shares, strict=True):
        assert {stated for stated, _ in step} == {sum(sum(real) for _, real in step)}
        assert len({len(real) for _, real in step}) == 1


def test_special_tokens_are_judged_alike_in_every_group():
    ends = {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]}
    tokenizer = word_tokenizer(["?", "[CLS]", "[SEP]", "a", "b"], post_processor=ends)
    local = lw.from_rows(({"text": "a b " * (1 + n % 9)} for n in range(900)), text="text", tokenizer=tokenizer)
    for layout in (lw.Padded(), lw.ModelInputs(truncate=9)):
        ours, theirs = (lw.Loader(each, layout, batch_size=1) for each in (streamed(local), local))
        assert sorted(map(str, contents(ours))) == sorted(map(str, contents(theirs)))


def test_a_missing_value_is_an_error():
    dataset = streamed(lw.from_arrow(pa.table({"x": ragged([2] * 500), "score": [1.0] * 499 + [None]})))
    with pytest.raises(ValueError, match="row 499: the value is missing"):
        list(lw.Loader(dataset, batch_size=8))


def test_a_layout_that_chooses_items_by_their_values_is_refused():
    class Odd(lw.Layout):
        def bind(self, dataset):
            rows = dataset.select([each[0] % 2 == 1 for each in dataset.column("x").arrays(np.arange(len(dataset)))])
            return lw.Gather(rows, [lw.Key("x", rows.column("x"))])

    with pytest.raises(ValueError, match="cannot be planned in groups"):
        list(lw.Loader(streamed(numbered([4] * 500)), Odd(), batch_size=8))


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 40), st.integers(1, 9)), min_size=1), st.integers(1, 9))
def test_counting_batches_from_a_histogram(bins, batch_size):
    groups, lengths, counts = np.array(sorted(bins, key=lambda each: (each[0], -each[1]))).T.copy()
    limits = batch_size, 40, 1 << 62, 1 << 62
    expanded = [np.repeat(lengths[groups == at], counts[groups == at]) for at in range(groups[-1] + 1)]
    expected = [len(cut_batches(each, each[:0], limits)) - 1 if len(each) else 0 for each in expanded]
    assert count_sorted(groups, lengths, counts, limits).tolist() == expected


@linux_only
def test_private_memory_does_not_grow_with_the_rows(tmp_path):
    code = """
import itertools, sys, lengthwise as lw
def first_batches(path, **options):
    loader = lw.Loader(lw.load(path, **options), max_tokens=4096, order="blocks", rank=1, world_size=4)
    for _ in itertools.islice(loader, 300):
        used = int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0])
    return used
print(first_batches(sys.argv[1], cache_bytes=10**8), first_batches(sys.argv[1]))
"""
    rows = lw.from_arrow(
        pa.table({"x": pa.LargeListArray.from_arrays(np.arange(10**6 + 1) * 4, np.ones(4 * 10**6, "u1"))})
    )
    used = []
    for millions in (4, 4, 20):  # The first run may compile kernels.
        lw.concat([rows] * millions).save(tmp_path / "s", overwrite=True)
        used.append(max(map(int, python(code, tmp_path / "s").stdout.split())))
    assert used[2] - used[1] < 30_000  # In kB. A whole plan would take 320,000 more.


def test_resuming_where_most_ranks_have_no_rows_left():
    dataset, rows = streamed(numbered([2, 3, 4])), []
    for rank in range(4):
        steps = lw.Steps(dataset, size=1, keep="row_number", rank=rank, world_size=4)
        steps.set_epoch(0, 1)
        rows += [row for step in steps for batch in step for row in batch["row_number"].tolist()]
    assert sorted(rows)[:6] == [-1] * 6 and len(set(rows)) == 3


def test_an_entry_that_is_damaged_while_it_is_filled(folder, tmp_path, monkeypatch):
    expected, pwrite, written = (
        contents(lw.Loader(lw.load(folder, cache_bytes=10**6), batch_size=64)),
        os.pwrite,
        count(),
    )
    monkeypatch.setenv("LENGTHWISE_CACHE", str(tmp_path))
    monkeypatch.setattr(
        os, "pwrite", lambda file, data, at: pwrite(file, bytes(len(data)) if next(written) == 9 else data, at)
    )
    assert contents(lw.Loader(lw.load(folder, cache_bytes=10**6), batch_size=64)) == expected and next(written) > 10


def test_steps_that_are_passed_over_hold_no_group(store):
    steps = iter(lw.Steps(store, size=100))
    first = weakref.ref(next(steps)._share)
    for _ in islice(steps, 9):
        pass
    assert first() is None
