from collections import Counter
from itertools import combinations, islice, pairwise

import numpy as np
import pytest
from helpers import contents, numbered

import lengthwise as lw

LENGTHS = np.random.default_rng(0).lognormal(4, 0.6, 6000).clip(1, 500).astype(int)


def pairs(batches):
    return {pair for batch in batches for pair in combinations(sorted(batch), 2)}


def rows(loader):
    return [batch["row"].tolist() for batch in loader]


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_agree_whatever_their_global_random_state(ranks):
    shares = []
    for rank in range(ranks):
        np.random.seed(rank)
        loader = lw.Loader(numbered([1, 1, 1, 1, 9, 9, 9]), max_tokens=9, rank=rank, world_size=ranks)
        shares.append(rows(loader))
        assert len(shares[-1]) == len(loader) == len(shares[0])
    assert sorted(row for share in shares for batch in share for row in batch) == list(range(7))


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_nothing_is_repeated_to_even_out_ranks(ranks):
    dataset = lw.from_rows({"v": value} for value in range(1, 6))
    values = [
        v
        for rank in range(ranks)
        for b in lw.Loader(dataset, batch_size=2, rank=rank, world_size=ranks)
        for v in b["v"]
    ]
    assert (sum(values), len(values)) == (15, 5)


def test_too_few_rows_is_the_same_error_on_every_rank():
    for rank in range(4):
        with pytest.raises(ValueError, match=r"^1 item\(s\) in 1 batch\(es\) cannot be shared by 4 ranks"):
            lw.Loader(numbered([3]), batch_size=2, rank=rank, world_size=4)


def test_a_rank_of_512_makes_only_its_own_batches():
    made = []
    loader = lw.Loader(
        numbered(LENGTHS), max_tokens=500, rank=7, world_size=512, transform=lambda b, _: made.append(b) or b
    )
    assert len(list(loader)) == len(made) == len(loader) <= 2


def test_batch_size_alone_is_a_plain_shuffle():
    dataset = numbered(LENGTHS[:1003])
    loader = lw.Loader(dataset, batch_size=10)
    assert list(map(len, rows(loader))) == [10] * 100 + [3] and loader.report().padding > 0.4
    for order in ("shuffle", "length"):
        loader = lw.Loader(dataset, batch_size=10, order=order, drop_last=True)
        epochs = [rows(loader) for _ in range(3)]
        assert {len(batch) for batches in epochs for batch in batches} == {10} and len(loader) == 100
        assert len({row for batches in epochs for batch in batches for row in batch}) == 1003


def test_a_row_over_the_budget_is_an_error_up_front():
    with pytest.raises(ValueError, match="Row 1 needs 10 .*max_tokens=9"):
        lw.Loader(numbered([2, 9]), lw.NextToken("x", bos_id=1, eos_id=2), max_tokens=9)
    with pytest.raises(ValueError, match="Row 0 needs 30 .*max_lattice=20"):
        lw.Loader(numbered([10], [2]), lw.Transducer("x", "y", max_lattice=20), batch_size=1)


def test_the_lattice_cap_parts_rows():
    loader = lw.Loader(numbered([1000, 10], [2, 200]), lw.Transducer("x", "y", max_lattice=10_000), max_tokens=10**6)
    assert sorted(batch["audio"].shape for batch in loader) == [(1, 10), (1, 1000)]
    t = np.arange(1, 400)
    lengths = np.stack([t, 2000 // t - 1], axis=1)
    for order in ("length", "shuffle", lw.Nearby()):
        for batch in lw.BatchSampler(lengths, max_lattice=4000, order=order):
            assert len(batch) * t[batch].max() * (lengths[batch, 1].max() + 1) <= 4000


def test_the_report_matches_the_batches():
    loader = lw.Loader(numbered(LENGTHS), max_tokens=1500)
    report, first, second = loader.report(), list(loader), rows(loader)
    assert report.padding == pytest.approx(1 - LENGTHS.sum() / sum(batch["x"].size for batch in first))
    assert report.fill == pytest.approx(LENGTHS.sum() / 1500 / len(first))
    assert report.mates_again == pytest.approx(len(pairs(rows(first)) & pairs(second)) / len(pairs(rows(first))))
    assert report["shapes"] == len({batch["x"].shape for batch in first})
    assert (report.repeated, report.missed) == (0, 0) and report.padding < 0.05 and report.mates_again < 0.2
    assert loader.rows_per_batch == 6000 / len(first) and loader.targets_per_batch == LENGTHS.sum() / len(first)


@pytest.mark.parametrize(
    "options", [{"batch_size": 8, "order": "length"}, {"max_tokens": 900}, {"max_attention": 300_000}]
)
def test_the_ranks_of_a_step_get_equal_work(options):
    shares = [lw.BatchSampler(LENGTHS, rank=rank, world_size=4, **options) for rank in range(4)]
    power = 2 if "max_attention" in options else 1
    work = np.array([[len(batch) * LENGTHS[batch].max() ** power for batch in share] for share in shares])
    assert work.mean(axis=0).sum() / work.max(axis=0).sum() > 0.92


def test_nearby_draws_neighbours_with_replacement():
    batches = list(lw.BatchSampler(np.arange(1, 2001), batch_size=20, order=lw.Nearby(4)))
    assert len(batches) == 100 and {len(batch) for batch in batches} == {20}
    assert 120 < max(map(np.ptp, batches)) <= 160 and len({row for batch in batches for row in batch}) < 1500


@pytest.mark.parametrize(
    ("layout", "budget"),
    [(lw.Padded(), {"max_tokens": 600}), (lw.Padded(), {"batch_size": 8}), (lw.Packed("x", 600), {"batch_size": 1})],
)
def test_blocks_read_locally_and_mix_the_whole_store(layout, budget):
    lengths = LENGTHS // 20 + 40
    order = lw.Blocks(size=round(lengths.mean() * 8 * 20), window=int(lengths.sum() * 8 / 4.5))  # 300 blocks, 5 windows
    loader = lw.Loader(numbered(lengths), layout, order=order, **budget)
    starts = []
    for _ in range(2):
        first = np.concatenate([next(iter(batch.values()))[:, 0] - 3 for batch in islice(loader, len(loader) // 6)])
        starts.append(set(first // 20))
        assert len(starts[-1]) < 90 and len(set(first // 600)) == 10
    assert starts[0] != starts[1]


@pytest.mark.parametrize("budget", [{"max_tokens": 2000}, {"batch_size": 70}])
def test_a_window_needs_few_blocks_but_its_own(budget):
    lengths = np.random.default_rng(0).lognormal(2.5, 0.6, 60_000).astype(int) + 1
    order = lw.Blocks(size=round(lengths.mean() * 200), window=int(lengths.sum() / 9.5))  # 300 blocks, 10 windows
    batches = list(lw.BatchSampler(lengths, order=order, **budget))
    edges = np.arange(11) * len(batches) // 10
    assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
    for start, stop in pairwise(edges):
        assert len(set(np.concatenate(batches[start:stop]) // 200)) < 55
    assert np.mean([len(set(np.array(batch) // 200)) for batch in batches]) > 20  # and a batch mixes most of them


def test_packs_are_full_and_new_each_epoch():
    loader = lw.Loader(numbered(LENGTHS), lw.Packed("x", 512), batch_size=4)
    first, second = ([set(pack) - {0} for batch in loader for pack in batch["input_ids"].tolist()] for _ in range(2))
    assert LENGTHS.sum() / 512 / len(first) >= 0.995 and sum(map(len, first)) == len(LENGTHS)
    assert len(pairs(first) & pairs(second)) < 0.05 * len(pairs(first))


def test_balanced_classes_and_mixed_datasets():
    small, large = numbered(LENGTHS[:100]), numbered(LENGTHS[100:2000] // 2 + 1)
    both = lw.concat(small, large, source="source")
    for weights, share in [(lw.Balance("source"), 0.5), (lw.Balance("source", [0.2, 0.8]), 0.2)]:
        loader = lw.Loader(both, max_tokens=2000, weights=weights)
        counts = Counter((source, row) for batch in loader for source, row in zip(batch["source"], batch["row"]))
        assert counts.total() == 2000 and {counts[0, row] for row in range(100)} <= {share * 20 + k for k in (-1, 0, 1)}
        assert sum(counts[0, row] for row in range(100)) / 2000 == pytest.approx(share, abs=0.01)
    assert len({(s, r) for _ in range(4) for b in loader for s, r in zip(b["source"], b["row"])}) == 2000
    tokens = sum(
        np.bincount(b["source"], b["x_lengths"], 2)
        for b in lw.Loader(both, max_tokens=2000, weights=lw.Balance("source", of="targets"))
    )
    assert tokens[0] / tokens.sum() == pytest.approx(0.5, abs=0.02)
    with pytest.raises(ValueError, match="share for each"):
        lw.Loader(both, batch_size=2, weights=lw.Balance("source", {0: 1}))


def test_the_sampler_gives_the_loaders_batches():
    loader = lw.Loader(numbered(LENGTHS[:300]), max_tokens=900, seed=3)
    assert rows(loader) == list(lw.BatchSampler(LENGTHS[:300], max_tokens=900, seed=3))
    assert contents(loader) != contents(loader)


def test_real_lengths(data):
    seconds = np.loadtxt(data / "speech-lengths/librispeech_train_clean_100.csv", delimiter=",", skiprows=1)[:, 0]
    report = lw.Loader(
        lw.from_rows({"x": np.zeros(round(s * 100), np.uint8)} for s in seconds), max_tokens=30_000
    ).report()
    assert report.padding <= 0.014 and report.fill >= 0.95 and report.mates_again <= 0.08
    kss = np.loadtxt(data / "speech-lengths/kss_korean.csv", delimiter=",", skiprows=1)
    dataset = numbered((kss[:, 0] * 100).round().astype(int), kss[:, 2].astype(int))
    assert lw.Loader(dataset, lw.Transducer("x", "y"), max_tokens=6000).report().lattice_padding <= 0.08


@pytest.mark.parametrize("period", [2, 3, 10])
@pytest.mark.parametrize("rising", [False, True])
@pytest.mark.parametrize(
    "budget", [{"batch_size": 50}, {"batch_size": 50, "order": "sequential"}, {"max_tokens": 9000}]
)
def test_draws_owe_nothing_to_the_order_of_the_file(period, rising, budget):
    lengths = np.arange(1, 9001) if rising else np.full(9000, 7)
    for draws in ({"epoch_size": 900}, {"epoch_size": 6000}, {"weights": np.repeat([9, 1], [900, 8100])}):
        sampler = lw.BatchSampler(lengths, **budget, **draws)
        for _ in range(4):
            drawn = np.concatenate(list(sampler))
            shares = np.bincount(drawn[drawn >= 900] % period, minlength=period) / (drawn >= 900).sum()
            assert np.abs(shares - 1 / period).max() < 0.06


@pytest.mark.parametrize("budget", [{"max_tokens": 4000}, {"batch_size": 64, "order": "length"}])
@pytest.mark.parametrize("columns", [1, 2])
def test_copies_of_a_rare_row_are_spread_over_batches(budget, columns):
    dataset = numbered(LENGTHS, LENGTHS[::-1] // 9 if columns == 2 else None)
    dataset = dataset.map(lambda row: {"rare": row["row"] % 100 == 0})
    loader = lw.Loader(dataset, weights=lw.Balance("rare"), **budget)
    for _ in range(2):
        batches = rows(loader)
        assert Counter(row for batch in batches for row in batch)[0] in (49, 50, 51)
        assert max(max(Counter(batch).values()) for batch in batches) <= 3


def test_a_class_without_targets_cannot_have_a_share_of_them():
    dataset = lw.from_rows({"x": [5] * (n % 2), "source": n % 2} for n in range(10))
    with pytest.raises(ValueError, match="'0' in 'source' give no targets"):
        lw.Loader(dataset, batch_size=2, weights=lw.Balance("source", of="targets"))
    assert lw.Loader(dataset, batch_size=2, weights=lw.Balance("source", [0, 1], of="targets")).targets_per_batch == 2


def test_nearby_mixes_a_file_that_is_sorted_by_class():
    batches = lw.BatchSampler([7] * 2000, batch_size=32, order=lw.Nearby())
    assert all(len({row // 1000 for row in batch}) == 2 for batch in batches)


def test_targets_per_batch_is_the_expected_value_of_a_short_epoch():
    for seed in range(5):
        loader = lw.Loader(numbered(LENGTHS[:500]), batch_size=4, epoch_size=12, seed=seed)
        assert loader.targets_per_batch == pytest.approx(4 * LENGTHS[:500].mean())
