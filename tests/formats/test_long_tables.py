"""Time series as people have them: long tables, frames, arrays, and one series a line."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import command, need, texts
from hypothesis import given
from hypothesis import strategies as st

import lengthwise as lw
from lengthwise.formats.traces import spill


def labels(dataset, row):
    return [dataset.vocab("label").tokens[id] for id in dataset[row]["label"]]


@given(lines=st.lists(st.tuples(st.sampled_from("abcde"), st.sampled_from(["sit", "run"])), min_size=1, max_size=60))
def test_interleaved_groups(tmp_path_factory, lines):
    folder = tmp_path_factory.mktemp("long")
    rows = [f"{who},{at + 0.5},{what}\n" for at, (who, what) in enumerate(lines)]
    for name, some in ("1.csv", rows[:20]), ("2.csv", rows[20:]):
        if some:
            (folder / name).write_text("who,x,what\n" + "".join(some))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spill, "_RUN_BYTES", 64)
        patch.setattr(spill, "_BATCH_LINES", 3)
        dataset = lw.read_traces(folder, group="who", label="what", out=tmp_path_factory.mktemp("out") / "store")
    assert [row["who"] for row in dataset] == list(dict.fromkeys(who for who, _ in lines))
    for number, row in enumerate(dataset):
        own = [at for at, (who, _) in enumerate(lines) if who == row["who"]]
        assert row["signal"][:, 0].tolist() == [at + 0.5 for at in own]
        assert labels(dataset, number) == [lines[at][1] for at in own]


@pytest.mark.parametrize("kind", ["pandas", "indexed", "polars", "parquet", "csv", "npz"])
def test_every_kind_of_table_reads_alike(tmp_path, kind):
    x = np.random.default_rng(0).normal(size=40).astype(np.float32)
    time = np.datetime64("2024-01-01", "ms") + np.arange(40) // 2 * 50
    columns = {"time": time, "subject": np.arange(40) % 2, "activity": np.repeat(["sit", "run"], 20), "x": x}
    source = tmp_path / f"a.{kind}"
    if kind == "npz":
        np.savez(source, **columns)
    elif kind == "parquet":
        pq.write_table(pa.table(columns), source)
    elif kind == "csv":
        need("pandas").DataFrame(columns).to_csv(source)
    elif kind == "indexed":
        source = need("pandas").DataFrame(columns).set_index("time")
    else:
        source = need(kind).DataFrame(columns)
    dataset = lw.read_traces(source, group="subject", label="activity")
    assert (dataset.field("signal").rate, [row["subject"] for row in dataset]) == (20, [0, 1])
    assert np.array_equal(dataset[1]["signal"], x[1::2, None])
    assert labels(dataset, 1) == ["sit"] * 10 + ["run"] * 10


def test_arrays(tmp_path):
    values = np.random.default_rng(0).normal(size=(4, 50, 3)).astype(np.float32)
    np.save(tmp_path / "one.npy", values[0])
    assert np.array_equal(lw.read_traces(tmp_path / "one.npy")[0]["signal"], values[0])
    np.savez(tmp_path / "many.npz", X=values, y=[1, 2, 1, 2])
    dataset = lw.read_traces(tmp_path / "many.npz", label="y", time=1)
    assert np.array_equal([row["signal"] for row in dataset], values)
    assert texts(dataset, "label") == list("1212")
    np.save(tmp_path / "code.npy", np.array([print], object))
    with pytest.raises(ValueError, match="cannot be read as arrays"):
        lw.read_traces(tmp_path / "code.npy")


def test_series_of_other_lengths_under_a_title(write):
    path = write("a.csv", "Shapes\nRate,100\n\n1,0.5,1.5\n" + "2,0.5,1.5,2.5\n" * 3)
    dataset = lw.read_traces(path, series="rows", label=0)
    assert (dataset.lengths().tolist(), dataset.left_out) == ([2, 3, 3, 3], {"lines above the table": 2})
    with pytest.raises(ValueError, match=r"line 2: a value is not finite. Fix or remove the line. To [^.]*\.$"):
        lw.read_traces(write("b.csv", "1,0.5,1.5\n2,inf,1.5\n"), series="rows", label=0)


@pytest.mark.parametrize(("delimiter", "mark", "quote"), [("\t", ".", ""), (", ", ".", ""), (";", ",", '"')])
def test_many_series_with_gaps_and_a_bad_line(write, delimiter, mark, quote):
    series = [[(at + step) / 8 for step in range(20 + at % 30)] for at in range(3000)]
    lines = [[f"{quote}c{at % 3}{quote}", *(str(x).replace(".", mark) for x in row)] for at, row in enumerate(series)]
    lines[1500][3], lines[2500][3] = "", "oops"
    path = write("a.csv", "".join(delimiter.join(line) + "\n" for line in lines))
    dataset = lw.read_traces(path, series="rows", label=0, on_error="skip")
    assert [row["signal"][:, 0].tolist() for row in dataset] == series[:2500] + series[2501:]
    assert texts(dataset, "label") == [f"c{at % 3}" for at in range(3000) if at != 2500]
    assert dataset.left_out == {"missing values, bridged": 1, "bad recordings": 1}
    with pytest.raises(ValueError, match="line 2501: 'oops' is not a plain number"):
        lw.read_traces(path, series="rows", label=0)


def test_series_in_an_array_are_counted_and_resampled_one_by_one(write):
    values = np.random.default_rng(0).normal(size=(1200, 30, 2)).astype(np.float32)
    values[1100, 20:], values[7, 3, 1] = np.nan, np.inf
    given = {"x": values, "y": np.arange(1200) % 7}
    dataset = lw.read_traces(given, label="y", on_error="skip")
    kept = [at for at in range(1200) if at != 7]
    assert dataset.left_out == {"bad recordings": 1} and texts(dataset, "label") == [str(at % 7) for at in kept]
    assert all(np.array_equal(row["signal"], values[at, : 20 if at == 1100 else 30]) for row, at in zip(dataset, kept))
    halved = lw.read_traces(values[:5], 10, source_rate=20)
    assert np.array_equal(halved[3]["signal"], lw.read_traces(values[3:4], 10, source_rate=20)[0]["signal"])
    folder = write("a.txt", "").parent / "arrays"
    folder.mkdir()
    np.save(folder / "a.npy", values[:3])
    np.save(folder / "b.npy", values[:5, :, :1])
    assert lw.read_traces(folder, on_error="skip").left_out == {"bad recordings": 5}


def test_an_empty_first_cell_shifts_no_series(write):
    dataset = lw.read_traces(write("a.tsv", "0.5\t1.5\t2.5\tA\n\t3.5\t4.5\tB\n"), series="rows", label=3)
    assert [row["signal"][:, 0].tolist() for row in dataset] == [[0.5, 1.5, 2.5], [3.5, 3.5, 4.5]]
    assert texts(dataset, "label") == ["A", "B"]


def test_events_whose_later_blocks_are_written_otherwise(write):
    lines = [f"{at},{at}, n{at} ,{at / 4}\n" for at in range(100_000)]
    lines[-3:] = [",,,\n", "user,count,name,score\n", '7,2.5," x",NA\n']
    dataset = lw.from_arrow(write("a.csv", "user,count,name,score\n" + "".join(lines)))
    assert len(dataset) == 99_998 and dataset.column("user").dtype == np.int64
    assert dataset[99_996] == {"user": 99_996, "count": 99_996, "name": "n99996", "score": 24_999}
    assert dataset[99_997] == {"user": 7, "count": 2.5, "name": " x", "score": None}


def test_wide_digits_are_not_taken_for_text(write):
    with pytest.raises(ValueError, match="line 3: '\uff12' in column 'b' is not a plain number"):
        lw.from_arrow(write("a.csv", "a,b\n1,2\n1,\uff12\n"))


def test_a_header_of_years_that_comes_again(write):
    joined = lw.from_arrow(write("a.csv", "town,2020,2021\nA,1,2\ntown,2020,2021\nB,3,4\n"))
    assert list(joined) == [{"town": "A", "2020": 1, "2021": 2}, {"town": "B", "2020": 3, "2021": 4}]
    indexed = lw.from_arrow(write("c.csv", ",0,1\n0,5,6\n,0,1\n0,7,8\n"))
    assert list(indexed) == [{"0": 5, "1": 6}, {"0": 7, "1": 8}]
    spaced = lw.from_arrow(write("d.csv", '" town",2020\n" A",1\n" town",2020\nB,3\n'))
    assert list(spaced) == [{"town": " A", "2020": 1}, {"town": "B", "2020": 3}]
    numbered = lw.from_arrow(write("b.csv", "0,1\n5,NA\n0,1\n"))  # This row only looks like the header.
    assert list(numbered) == [{"0": 5, "1": None}, {"0": 0, "1": 1}]


def test_the_command_groups_and_labels(write, tmp_path):
    path = write("a.txt", "".join(f"{at % 2},{'AB'[at // 10]},{np.sin(at)};\n" for at in range(20)))
    command("prepare", "traces", path, tmp_path / "store", "--group", "0", "--label", "1", "--rate", "20")
    assert labels(lw.load(tmp_path / "store"), 1) == list("AAAAABBBBB")


def test_real_activities(data):
    pandas = need("pandas")
    folder = data / "wisdm-watch"
    with pytest.raises(ValueError, match="label=.*group="):
        lw.read_traces(folder, rate=20)
    frame = pandas.concat(pandas.read_csv(path, header=None) for path in sorted(folder.glob("*.txt")))
    frame[4] = frame[4].str.rstrip(";").astype(float)
    dataset = lw.read_traces(folder, rate=20, group=0, label=1)
    for number, (subject, own) in zip(range(len(dataset)), frame.groupby(0, sort=False), strict=True):
        assert dataset[number]["group"] == subject
        assert np.array_equal(dataset[number]["signal"], own[[2, 3, 4]].to_numpy(np.float32))
        assert labels(dataset, number) == own[1].tolist()


def test_real_series(data):
    path = data / "ucr/GunPoint_TEST.tsv"
    with pytest.raises(ValueError, match="series='rows'"):
        lw.read_traces(path)
    frame = need("pandas").read_csv(path, sep="\t", header=None)
    dataset = lw.read_traces(path, series="rows", label=0)
    assert np.array_equal([row["signal"][:, 0] for row in dataset], frame.iloc[:, 1:].to_numpy(np.float32))
    assert texts(dataset, "label") == frame[0].astype(str).tolist()


def test_real_hourly_readings_keep_their_values_around_a_gap(data, tmp_path):
    (path,) = (data / "ett").glob("*.csv")
    frame = need("pandas").read_csv(path)
    whole = lw.read_traces(path)
    expected = frame[whole.settings("signal")["channels"]].to_numpy(np.float32)
    assert np.array_equal(whole[0]["signal"], expected)
    assert expected.shape == (17420, 7)
    frame.loc[5000, "OT"] = np.nan
    frame.to_csv(tmp_path / "gap.csv", index=False)
    filled = lw.read_traces(tmp_path / "gap.csv")[0]["signal"]
    assert np.argwhere(filled != expected).tolist() == [[5000, 6]]
    assert filled[5000, 6] == pytest.approx(expected[[4999, 5001], 6].mean())


def test_real_events(data):
    path = data / "movielens/ratings.csv"
    frame = need("pandas").read_csv(path).sort_values("timestamp", kind="stable")
    expected = dict(list(frame.groupby("userId")))
    dataset = lw.from_arrow(path).group_by("userId", order="timestamp")
    assert len(dataset) == len(expected)
    for row in dataset:
        for name in frame.columns[1:]:
            assert row[name].tolist() == expected[row["userId"]][name].tolist()
