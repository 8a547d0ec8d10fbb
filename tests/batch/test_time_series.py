"""Labels of windows, forecasts, cuts in time, and groups, against plain Python."""

import pickle
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from helpers import first_batch
from hypothesis import assume, given
from hypothesis import strategies as st

import lengthwise as lw

ROWS = st.lists(st.lists(st.sampled_from([0, 0, 1, 2, -100]), min_size=1, max_size=20), min_size=1, max_size=4)


def traces(rows):
    """Each sample holds 100 times its row, plus its place."""
    dataset = lw.from_rows(
        {"signal": 100.0 * at + np.arange(len(row)), "label": row, "row": at} for at, row in enumerate(rows)
    )
    return dataset.with_fields({"label": lw.Field("tags")})


def whole(dataset, layout, key, **options):
    loader = lw.Loader(dataset, layout, batch_size=3, order="sequential", **options)
    return [item for batch in loader for item in batch[key].tolist()]


def vote(window, rule):
    counts = Counter(window)
    return window[-1] if rule == "last" else min(counts, key=lambda id: (-counts[id], id == -100, id))


@given(ROWS, st.integers(1, 6), st.integers(1, 4), st.sampled_from(["majority", "last", "pure"]), st.booleans())
def test_labels_of_windows(rows, size, step, rule, pad_last):
    dataset, options = traces(rows), {"pad_last": pad_last, "drop_short": not pad_last}
    assume(pad_last or max(map(len, rows)) >= size)
    firsts = [int(window[0]) for window in whole(dataset, lw.Windows("signal", size, step, **options), "signal")]
    windows = {first: rows[first // 100][first % 100 :][:size] for first in firsts}
    expected = {first: vote(each, rule) for first, each in windows.items() if rule != "pure" or len(set(each)) == 1}
    assume(set(expected.values()) - {-100})
    layout = lw.Windows("signal", size, step, label=rule, **options)
    assert [window[0] for window in whole(dataset, layout, "signal")] == list(expected)
    assert whole(dataset, layout, "label") == list(expected.values())
    loader = lw.Loader(dataset, layout, batch_size=3)
    assert loader.targets_per_batch == sum(id != -100 for id in expected.values()) / len(loader)
    assert loader.report().left_out.get("windows with several labels", 0) == len(windows) - len(expected)


def test_labels_follow_moved_windows_and_fill_fixed_shapes():
    dataset = traces([list(range(23))])
    layout = lw.Windows("signal", 5, label="last", random_offset=True)
    loader = lw.Loader(dataset, layout, batch_size=3, max_shapes=1, keep="label")
    for batch in (batch for _ in range(5) for batch in loader):
        assert batch["label"].tolist() == np.where(batch["signal_lengths"], batch["signal"][:, -1], -100).tolist()


def test_balance_over_the_labels_of_windows():
    dataset = traces([[0] * 900 + [1] * 100 + [-100] * 50])
    layout = lw.Windows("signal", 10, label="majority")
    loader = lw.Loader(dataset, layout, batch_size=10, weights=lw.Balance("label"), epoch_size=100)
    assert Counter(id for batch in loader for id in batch["label"].tolist()) == {0: 50, 1: 50}


def test_labels_of_windows_are_exported_or_taken_from_the_row(tmp_path):
    traces([[0, 0, 1, 1]]).to_tfrecord(tmp_path / "a.tfrecord", windows=lw.Windows("signal", 2, label="majority"))
    assert [row["label"] for row in lw.read_tfrecord(tmp_path / "a.tfrecord")] == [0, 1]
    classes = lw.from_rows([{"signal": np.ones(4), "label": 3}])
    assert whole(classes, lw.Windows("signal", 2, label="majority"), "label", keep="label") == [3, 3]


@given(
    st.lists(st.integers(1, 90), min_size=1, max_size=3), *[st.integers(1, 40)] * 3, st.sampled_from([None, "float16"])
)
def test_forecasts(lengths, past, future, step, dtype):
    assume(max(lengths) >= past + future)
    dataset = traces([[0] * length for length in lengths])
    layout = lw.Forecast("signal", past, future, step, drop_short=True, dtype=dtype)
    firsts = [100 * row + at for row, length in enumerate(lengths) for at in range(0, length - past - future + 1, step)]
    assert whole(dataset, layout, "past") == [list(range(at, at + past)) for at in firsts]
    assert whole(dataset, layout, "future") == [list(range(at + past, at + past + future)) for at in firsts]
    assert lw.Loader(dataset, layout, batch_size=1).targets_per_batch == future
    if min(lengths) < past + future:
        with pytest.raises(ValueError, match="drop_short"):
            first_batch(dataset, lw.Forecast("signal", past, future))


@given(st.lists(st.integers(60, 99), min_size=1, max_size=3), st.integers(1, 8), st.integers(0, 12))
def test_no_target_of_one_part_lies_in_another(lengths, past, context):
    dataset = traces([list(range(100 * row, 100 * row + length)) for row, length in enumerate(lengths)])
    for part, (low, high) in zip(dataset.split_time(0.5, 0.25, context=context), [(0, 2), (2, 3), (3, 4)], strict=True):
        own = [range(100 * row + low * n // 4, 100 * row + high * n // 4) for row, n in enumerate(lengths)]
        early = context if low else 0
        assert [row["signal"].tolist() for row in part] == [list(range(each[0] - early, each.stop)) for each in own]
        futures = {value for window in whole(part, lw.Forecast("signal", past, 2), "future") for value in window}
        assert futures == {value for each in own for value in each[max(past - early, 0) :]}
        everything = {value for each in own for value in each}
        assert {id for row in whole(part, lw.Padded(), "label") for id in row} - {-100} == everything
        for rule in "majority", "last":
            assert set(whole(part, lw.Windows("signal", 4, 1, label=rule), "label")) <= everything
        kept = whole(part, lw.Windows("signal", 4, 1), "label", keep="label")
        assert {id for window in kept for id in window} - {-100} == everything


def test_parts_in_time_are_saved_and_pickled(tmp_path):
    stored = traces([[0] * 10]).save(tmp_path / "store")
    _, part = stored.split_time(0.6, context=3)
    for again in pickle.loads(pickle.dumps(part)), part.save(tmp_path / "part"), part.select([0]):
        assert whole(again, lw.Forecast("signal", 1, 4), "future") == [[6, 7, 8, 9]]
    with pytest.raises(ValueError, match="6 samples before its first cut"):
        stored.split_time(0.6, context=7)
    with pytest.raises(ValueError, match="'text' have other lengths"):
        lw.from_rows([{"audio": np.ones(9), "text": [1, 2]}]).split_time(0.5)


def test_normalize_scales_both_sides_of_a_forecast():
    dataset = lw.from_rows([{"signal": [1.0, 3.0]}])
    batch = first_batch(dataset, lw.Forecast("signal", 1, 1), transform=lw.Normalize(dataset))
    assert batch == {"past": [[-1]], "future": [[1]]}


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 1), st.integers(0, 4)), min_size=1, max_size=30))
def test_group_by(events):
    rows = [{"user": user, "day": day, "time": time, "at": at} for at, (user, day, time) in enumerate(events)]
    expected = {(row["user"], row["day"]): [] for row in rows}
    for row in sorted(rows, key=lambda row: row["time"]):
        expected[row["user"], row["day"]].append(row["at"])
    grouped = lw.from_rows(rows).group_by(["user", "day"], order="time")
    assert [((row["user"], row["day"]), row["at"].tolist()) for row in grouped] == list(expected.items())


@pytest.mark.parametrize(
    "times",
    [
        [2.5, -1.0, 2.5, 0.0],
        [(1 << 62) + 2, -5, (1 << 62) + 2, (1 << 62) + 1],
        ["c", "a", "c", "b"],
        np.array(["2021", "1960", "2021", "2000"], "M8[s]"),
        np.array(["2021", "1960", "2021", "2000"], "M8[D]"),
    ],
)
def test_groups_are_ordered_by_any_kind_of_value(times):
    table = pa.table({"user": [1] * 4, "time": times, "at": range(4), "back": [3, 2, 1, 0]})
    halves = lw.concat([lw.from_arrow(table[:2]), lw.from_arrow(table[2:])])
    assert halves.group_by("user", order="time")[0]["at"].tolist() == [1, 3, 0, 2]
    assert halves.group_by("user", order=["time", "back"])[0]["at"].tolist() == [1, 3, 2, 0]


def test_numbers_are_never_sorted_as_text():
    with pytest.raises(ValueError, match="10 sorts before 9"):
        lw.from_rows({"user": 1, "time": time} for time in ("9", "10")).group_by("user", order="time")


def test_tagged_words_become_sentences():
    words = [(1, "Ann", "PER"), (1, "runs", "O"), (2, "Go", "O")]
    rows = [{"sentence": number, "word": word, "tag": tag} for number, word, tag in words]
    tokens = lw.from_rows(rows, text="word", tokenizer=str.split, label="tag").group_by("sentence")
    assert first_batch(tokens)["tag"] == [[1, 0], [0, -100]]
    assert tokens.lengths("word").tolist() == [2, 1]
    assert lw.from_rows(rows).group_by("sentence")[0]["word"] == ["Ann", "runs"]
    with pytest.raises(ValueError, match="'sentence', row 3: the value is missing"):
        lw.from_rows([*rows, rows[0] | {"sentence": None}]).group_by("sentence")


def test_saved_statistics_scale_new_data_and_are_undone(write, tmp_path):
    path = write("a.csv", "y,x\n" + "".join(f"{n * 7.5 % 11},{100 + n / 4}\n" for n in range(40)))
    train = lw.read_traces(path, time=False)
    lw.Normalize(train, "signal").save(tmp_path / "statistics.json")
    normalize = lw.Normalize.load(tmp_path / "statistics.json")
    scaled = np.array(first_batch(train, lw.Forecast("signal", 30, 10), transform=normalize)["future"][0])
    signal = train[0]["signal"]
    np.testing.assert_allclose(scaled, (signal[30:] - signal.mean(0)) / signal.std(0), atol=1e-4)
    np.testing.assert_allclose(normalize.undo(scaled), signal[30:], atol=1e-4)
    swapped = lw.read_traces(path, time=False, channels=["y", "x"])
    for other in swapped, lw.read_traces(swapped[0]["signal"], time=False):
        with pytest.raises(ValueError, match="those of the channels 'x', 'y'"):
            first_batch(other, lw.Forecast("signal", 30, 10), transform=normalize)
    with pytest.raises(ValueError, match="not a file that"):
        lw.Normalize.load(path)


def test_slips_with_a_forecasts_columns_are_named(write):
    path = write("a.csv", "x,y\n" + "".join(f"{n * 7.5 % 11},{n % 2}.5\n" for n in range(40)))
    with pytest.raises(ValueError, match="keep it as a channel"):
        lw.read_traces(path, label="y", on_error="skip")
    assert lw.read_traces(path, label="y", vocab=["0.5", "1.5"])[0]["label"][:2].tolist() == [0, 1]
    with pytest.raises(ValueError, match="none of the channels 'z'"):
        lw.read_traces(path, channels=["z"])
    with pytest.raises(ValueError, match="leave `label` out"):
        first_batch(lw.read_traces(path, label=False), lw.Windows("signal", 4, label="majority"))
