import itertools
import json
import pickle

import numpy as np
import pytest
from helpers import IDS, contents, numbered, plain
from hypothesis import given
from hypothesis import strategies as st

import lengthwise as lw

LENGTHS = st.lists(st.integers(1, 40), min_size=1, max_size=60)
BUDGETS = st.fixed_dictionaries(
    {},
    optional={
        "batch_size": st.integers(1, 9),
        "max_tokens": st.integers(40, 200),
        "max_attention": st.integers(1600, 6000),
        "pad_to_multiple": st.sampled_from([4, 8]),
        "max_shapes": st.integers(1, 4),
        "batch_price": st.sampled_from([0, 5, 48, 1e4]),
    },
)
SKEWED = np.random.default_rng(0).lognormal(4.5, 0.8, 640).astype(int) + 1


def on_ranks(ranks, *args, **options):
    return [lw.Steps(*args, rank=rank, world_size=ranks, **options) for rank in range(ranks)]


def rows_in(steps):
    """The rows of one step on all ranks, without filler."""
    return sorted(row for step in steps for batch in step for row in batch["row_number"].tolist() if row >= 0)


@given(LENGTHS, st.integers(1, 20), st.integers(1, 5), BUDGETS, st.booleans(), st.booleans())
def test_a_step_is_a_shuffled_batch_under_any_budget_on_any_ranks(lengths, size, ranks, budget, weighted, two):
    dataset = numbered(lengths, lengths[::-1] if two else None)
    drawn = {"seed": 3, "weights": np.arange(len(lengths)) % 3 + 0.5 if weighted else None, "keep": "row_number"}
    layout = lw.Padded(targets="x")
    whole = lw.Loader(dataset, layout, batch_size=size, **drawn)
    every = on_ranks(ranks, dataset, layout, size=size, **drawn, **budget)
    shapes = set()
    for _ in range(2):
        for batch, *steps in zip(whole, *every, strict=True):
            assert rows_in(steps) == sorted(batch["row"].tolist())
            assert len({len(step) for step in steps}) == 1
            assert {(step.rows, step.targets) for step in steps} == {(len(batch["row"]), batch["x_lengths"].sum())}
            assert steps[0].targets_per_rank == pytest.approx(steps[0].targets / ranks)
            assert sum(sum(step.target_shares) for step in steps) == pytest.approx(ranks)
            for small in itertools.chain(*steps):
                rows, width = small["x"].shape
                width = max(width, small["y"].shape[1]) if two else width
                shapes.add(small["x"].shape)
                assert rows <= budget.get("batch_size", size) and rows * width <= budget.get("max_tokens", 1e9)
                assert rows * width**2 <= budget.get("max_attention", 1e9) and not width % budget.get(
                    "pad_to_multiple", 1
                )
                for row, ids, length in zip(small["row_number"], small["x"].tolist(), small["x_lengths"]):
                    assert [id for id in ids if id] == [row + 3] * length and length == (row >= 0) * lengths[row]
    assert len(shapes) <= budget.get("max_shapes", 1e9) and len(every[0]) == len(whole)
    assert every[0].report().items == len(lengths)


@given(st.lists(st.integers(1, 12), min_size=1, max_size=9), st.integers(0, 20), st.integers(1, 9), st.integers(12, 60))
def test_the_cut_is_the_cheapest_of_all(lengths, price, most_rows, most_tokens):
    def cost(batches):
        fits = all(len(each) <= most_rows and len(each) * max(each) <= most_tokens for each in batches)
        return sum(len(each) * max(each) + price for each in batches) if fits else np.inf

    falling = sorted(lengths, reverse=True)
    inner = range(1, len(lengths))
    cuts = (each for count in range(len(lengths)) for each in itertools.combinations(inner, count))
    least = min(cost([falling[a:b] for a, b in itertools.pairwise([0, *cut, len(lengths)])]) for cut in cuts)
    steps = lw.Steps(numbered(lengths), size=99, batch_price=price, batch_size=most_rows, max_tokens=most_tokens)
    assert cost([batch["x_lengths"].tolist() for batch in next(iter(steps))]) == least


@pytest.mark.parametrize(("ranks", "size"), [(2, 32), (3, 64), (8, 128), (64, 640)])
def test_ranks_get_about_equal_work_and_little_padding(ranks, size):
    report = lw.Steps(numbered(SKEWED), size=size, batch_price=48, rank=0, world_size=ranks).report()
    assert report.rank_balance > 0.88 and report.padding < 0.14 and report.missed == report.repeated == 0


def test_the_price_follows_the_device_and_the_unit_of_length():
    dataset = numbered(SKEWED)
    cheap, dear = (lw.Steps(dataset, size=32, batch_price=price).report() for price in (8, 2048))
    assert cheap.padding < dear.padding and cheap.batches > 3 * dear.batches
    audio = lw.from_rows({"audio": np.zeros(length, np.float32)} for length in (9, 99))
    assert [lw.Steps(each, size=2, device="cpu").batch_price for each in (dataset, audio)] == [48, 48 * 320]
    with pytest.raises(ValueError, match="batch_price"):
        lw.Steps(dataset, size=2, batch_price=-1)


@given(LENGTHS, st.integers(1, 20), st.integers(1, 4), st.sampled_from([{}, {"batch_size": 2}, {"max_shapes": 1}]))
def test_packs_hold_the_rows_of_their_step(lengths, size, ranks, budget):
    dataset = numbered(lengths)
    every = on_ranks(ranks, dataset, lw.Packed("x", 40), size=size, **budget)
    for batch, *steps in zip(lw.Loader(dataset, batch_size=size), *every, strict=True):
        packs = [small for step in steps for small in step]
        ids = np.concatenate([small["input_ids"].ravel() for small in packs])
        assert sorted(ids[ids > 0]) == sorted(batch["x"][batch["x"] > 0]) and len({len(step) for step in steps}) == 1
        assert sum((small["labels"] != -100).sum() for small in packs) == steps[0].targets
        room = sorted(40 - np.count_nonzero(row) for small in packs for row in small["input_ids"] if row.any())
        assert ranks > 1 or len(room) < 2 or room[-1] + room[-2] < 40  # No two packs would fit in one.
    assert every[0].report().items == len(lengths)


SIGNALS = lw.from_rows({"signal": np.arange(n, dtype=np.float32), "label": n % 2} for n in (9, 12, 14))
TEXTS = numbered([3, 9, 4, 1, 7]).with_fields({"x": IDS})


@pytest.mark.parametrize(
    ("dataset", "layout", "key"),
    [
        (TEXTS, lw.NextToken("x"), "targets"),
        (TEXTS, lw.Context("x", 3), "targets"),
        (TEXTS, lw.ModelInputs("x", labels="x"), "labels"),
        (TEXTS, lw.ModelInputs("x", labels="row"), "labels"),
        (SIGNALS, lw.Padded(), "label"),
        (SIGNALS, lw.Windows("signal", 4, 2, label="majority"), "label"),
    ],
)
def test_ranks_without_a_row_get_filler_that_has_no_target(dataset, layout, key):
    for batch, *steps in zip(lw.Loader(dataset, layout, batch_size=2), *on_ranks(3, dataset, layout, size=2)):
        found = np.concatenate([small[key].ravel() for step in steps for small in step])
        assert sorted(found[found >= 0]) == sorted(batch[key][batch[key] >= 0])
        assert [len(step) for step in steps] == [1, 1, 1] and steps[2].row_shares == steps[2].target_shares == [0]
        assert all(value.size for value in next(iter(steps[2])).values())


def test_where_any_row_has_a_loss_each_rank_takes_a_short_step_whole():
    dataset = lw.from_rows({"audio": np.ones((n, 2), np.float32), "text": [4] * (n % 3)} for n in (5, 6, 7, 8, 9))
    full, short = zip(*on_ranks(3, dataset, lw.Transducer(max_lattice=40), size=3, keep="row_number"))
    assert sorted(rows_in(full) + rows_in(short)) == [0, 1, 2, 3, 4]
    assert [step.rows_per_rank for step in (*full, *short)] == [1, 1, 1, 2, 2, 2]
    assert [sum(len(batch["audio"]) for batch in step) for step in short] == [2, 2, 2]


def test_a_run_resumes_under_another_budget_on_other_ranks():
    dataset = numbered(SKEWED[:100])
    unbroken = lw.Steps(dataset, size=8, keep="row_number")
    whole = [rows_in([step]) for step in itertools.islice(unbroken.endless(), 26)]
    first = lw.Steps(dataset, size=8, max_tokens=2000, rank=1, world_size=2, threads=2)
    list(itertools.islice(first, 5))
    every = on_ranks(3, dataset, size=8, batch_size=2, keep="row_number")
    for steps in every:
        steps.load_state_dict(json.loads(json.dumps(first.state_dict())))
    every = pickle.loads(pickle.dumps(every))
    assert [rows_in(steps) for steps in itertools.islice(zip(*(each.endless() for each in every)), 21)] == whole[5:]
    with pytest.raises(ValueError, match="batch_size was 8 and is now 9"):
        lw.Steps(dataset, size=9).load_state_dict(first.state_dict())
    with pytest.raises(ValueError, match="another job"):
        lw.Steps(dataset, size=8).load_state_dict(lw.Loader(dataset, batch_size=8).state_dict())


@pytest.mark.parametrize("threads", [0, 2])
def test_a_step_gives_the_same_batches_however_and_whenever_it_is_read(threads):
    def steps():
        noise = lambda batch, rng: batch | {"noise": rng.random(1)}  # noqa: E731
        return lw.Steps(numbered(SKEWED[:90]), size=16, batch_price=48, transform=noise, threads=threads)

    expected = [contents(step) for step in steps()]
    assert [contents(step) for step in list(steps())] == expected
    assert [contents(step) + contents(step) for step in steps()] == [each * 2 for each in expected]
    assert [plain(next(iter(step))) for step in steps()] == [each[0] for each in expected]


@pytest.mark.parametrize(
    "make",
    [
        lambda dataset: lw.Loader(dataset, max_tokens=2000),
        lambda dataset: lw.Loader(dataset, batch_size=7, max_shapes=2),
        lambda dataset: lw.Loader(dataset, lw.Transducer("x", "y"), batch_size=7, keep="row"),
        lambda dataset: lw.Steps(dataset, lw.Transducer("x", "y"), size=30, keep="row"),
        lambda dataset: lw.Steps(dataset, size=30, max_shapes=3),
    ],
)
def test_unshuffle_gives_the_datasets_order(make):
    loader = make(numbered(SKEWED[:100], SKEWED[100:200] // 9))
    for _ in range(2):
        batches = [batch for each in loader for batch in (each if isinstance(each, lw.Step) else [each])]
        assert loader.unshuffle(batch["row"] for batch in batches) == list(range(100))
        rows = loader.unshuffle([{"row": batch["row"].tolist(), "twice": 2 * batch["row"]} for batch in batches])
        assert rows == [{"row": row, "twice": 2 * row} for row in range(100)]


def test_unshuffle_refuses_what_has_no_order():
    dataset = numbered([1, 2, 3, 4, 5])
    for options, message in [
        ({"drop_last": True}, "leaves out rows"),
        ({"weights": [9, 1, 1, 1, 1]}, "repeats"),
        ({"rank": 0, "world_size": 2}, "row_number"),
    ]:
        loader = lw.Loader(dataset, batch_size=2, **options)
        with pytest.raises(ValueError, match=message):
            loader.unshuffle([batch["row"] for batch in loader])
    loader = lw.Loader(dataset, batch_size=2)
    with pytest.raises(ValueError, match="whole pass"):
        loader.unshuffle([])
    with pytest.raises(ValueError, match="3 batches, not 2"):
        loader.unshuffle([batch["row"] for batch in loader][:2])
    with pytest.raises(ValueError, match="one entry for each row"):
        loader.unshuffle([batch["row"].sum() for batch in loader])
