import pickle
import threading
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from helpers import contents, need, numbered, plain, texts
from hypothesis import given
from hypothesis import strategies as st

import lengthwise as lw

ROWS = [
    {"x": [1, 2], "f": [[0.5, 1.0]], "n": 7, "s": "a", "b": True},
    {"x": [], "f": [], "n": 8, "s": "é", "b": False},
    {"x": [3], "f": [[2.0, 3.0], [4.0, 5.0]], "n": 9, "s": "", "b": True},
]


def test_rows_come_back():
    dataset = lw.from_rows(ROWS)
    assert contents(dataset) == ROWS == [plain(dataset[at]) for at in (0, 1, -1)]
    assert dataset.lengths("f").tolist() == [1, 0, 2]
    assert contents(lw.from_arrow(dataset.to_arrow())) == ROWS == contents(pickle.loads(pickle.dumps(dataset)))
    dataset[0]["x"][:] = 0
    assert plain(dataset[0]) == ROWS[0]
    with pytest.raises(IndexError):
        dataset[3]


def test_a_generator_may_reuse_its_buffer():
    def rows():
        buffer = np.zeros(2)
        for number in range(3):
            buffer[:] = number
            yield {"x": buffer}

    assert [row["x"][0] for row in lw.from_rows(rows())] == [0, 1, 2]


@pytest.mark.parametrize("stored", [False, True])
def test_narrow_types_widen_and_never_wrap(tmp_path, stored):
    rows = [{"x": np.array([200], np.uint8)}] * 9000 + [{"x": np.array([-70_000], np.int32)}]
    dataset = lw.from_rows(rows, out=tmp_path / "s" if stored else None, shard_bytes=1)
    assert (dataset[0]["x"][0], dataset[-1]["x"][0]) == (200, -70_000)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"x": np.zeros((2, 3))}, {"x": np.zeros((2, 4))}], "'x', row 1.*width"),
        ([{"x": [[1, 2]]}, {"x": [[1, 2], [3]]}], "'x', row 1.*width"),
        ([{"x": np.zeros((1, 3))}] * 4096 + [{"x": np.zeros((1, 4))}], "width"),
        ([{"x": 1}] * 4096 + [{"x": [1, 2]}], "'x'"),
        ([{"x": [1]}, {"y": [1]}], "Row 1 has the keys"),
        ([{"x": [1]}, {"x": None}], "row 1.*missing"),
        ([{"x": [1]}, {"x": [2, None]}], "row 1.*missing"),
        ([{"x": 1}, {"x": "a"}], "row 1"),
        ([{"x": np.ma.array([1, 2], mask=[0, 1])}], "row 0.*masked"),
        ([[1, 2]], "not a dict"),
        ([], "no rows"),
    ],
)
def test_bad_rows(rows, message):
    with pytest.raises(ValueError, match=message):
        lw.from_rows(rows)


def test_arrow_and_parquet(tmp_path):
    table = pa.table(
        {"x": [[1], [2, 3], [4], []], "t": ["b", "ab", "", "c"], "kind": pa.array(list("qpqp")).dictionary_encode()}
    )
    for number in range(2):
        pyarrow.parquet.write_table(table.slice(2 * number, 2), tmp_path / f"{number}.parquet")
    for source in (table, tmp_path, str(tmp_path / "*.parquet")):
        dataset = lw.from_arrow(source, text="t", label="kind")
        assert [row["x"].tolist() for row in dataset] == table["x"].to_pylist()
        assert (texts(dataset, "t"), texts(dataset, "kind")) == (["b", "ab", "", "c"], list("qpqp"))
    assert contents(lw.from_arrow(table.slice(1, 2), ["x"])) == [{"x": [2, 3]}, {"x": [4]}]
    with pytest.raises(ValueError, match="no column 'z'"):
        lw.from_arrow(tmp_path, ["z"])


@given(st.lists(st.integers(0, 5), min_size=1, max_size=20), st.data())
def test_views_match_lists(lengths, data):
    dataset = numbered(lengths)
    rows = contents(dataset)
    for _ in range(3):
        chosen = data.draw(st.lists(st.integers(-len(rows), len(rows) - 1), max_size=12))
        dataset, rows = lw.concat(dataset.select(chosen), dataset), [rows[at] for at in chosen] + rows
    assert contents(dataset) == rows == dataset.to_arrow().to_pylist()
    assert dataset.lengths().tolist() == [len(row["x"]) for row in rows]


def addresses(dataset):
    return set(dataset.column("x").fetch(np.arange(len(dataset)))[0])


def test_views_copy_no_values():
    dataset = numbered([3] * 20)
    for view in (*dataset.split(0.5), dataset.select([4, 2]), lw.concat([dataset, dataset.select([1])])):
        assert addresses(view) <= addresses(dataset)


def test_concat_merges_vocabularies(write):
    both = lw.concat(lw.read_text(write("a.txt", "xz\n")), lw.read_text(write("b.txt", "ax\n")), source="from")
    assert (texts(both), [row["from"] for row in both]) == (["xz", "ax"], [0, 1])
    with pytest.raises(ValueError, match="another tokenizer"):
        lw.concat(lw.read_text(write("a.txt", "x")), lw.read_text(write("b.txt", "x"), tokenizer="byte"))
    with pytest.raises(ValueError, match="Only some datasets have the sequences"):
        lw.concat(both, numbered([1]))


def test_split_honours_fractions_and_seed():
    dataset = numbered([1] * 1000)

    def rows(*fractions, **options):
        return [[row["row"] for row in part] for part in dataset.split(*fractions, **options)]

    assert list(map(len, rows(0.7, 0.2))) == [700, 200, 100] == list(map(len, rows(0.7, 0.2, 0.1)))
    assert sorted(row for part in rows(0.7, 0.2) for row in part) == list(range(1000))
    assert rows(0.5, seed=1) == rows(0.5, seed=1) != rows(0.5, seed=2)
    for fractions in [(), (0.7, 0.5), (0,), (90, 10)]:
        with pytest.raises(ValueError, match="Fractions"):
            rows(*fractions)


@given(st.lists(st.lists(st.integers(0, 1), max_size=10), min_size=3, max_size=60), st.integers(0, 9))
def test_equal_rows_and_only_those_share_a_code(rows, seed):
    dataset = lw.from_rows({"x": np.array(row, np.uint8)} for row in [*rows, [7], [8]])
    codes = dataset.codes("x").tolist()
    assert all((codes[a] == codes[b]) == (rows[a] == rows[b]) for a in range(len(rows)) for b in range(a))
    left, right = ({tuple(row["x"]) for row in part} for part in dataset.split(0.6, group="x", seed=seed))
    assert left and right and not left & right


def test_stratified_split():
    dataset = lw.from_rows({"label": "abbbbccccc"[n % 10], "group": n // 20 * 10 + n % 10} for n in range(1000))
    for group in (None, "group"):
        test = dataset.split(0.8, stratify="label", group=group)[1]
        assert Counter(row["label"] for row in test) == {"a": 20, "b": 80, "c": 100}
    with pytest.raises(ValueError, match="3 groups into 4 parts"):
        dataset.split(0.25, 0.25, 0.25, group="label")


@pytest.mark.parametrize("stored", [False, True])
def test_map(write, tmp_path, stored):
    names = lw.read_text(write("a.txt", "abc\nde\n" * 3000)).select(slice(1, None))
    mapped = names.map(
        lambda row: {"text": row["text"][::-1], "n": len(row["text"])}, out=tmp_path / "s" if stored else None
    )
    assert texts(mapped) == [text[::-1] for text in texts(names)]
    assert [row["n"] for row in mapped] == names.lengths().tolist()
    assert names.map(lambda row: {"n": 1}, drop="text").columns == ["n"]
    with pytest.raises(ValueError, match="vocabulary has 8 ids"):
        names.map(lambda row: {"text": row["text"] + 250})


def test_a_renamed_or_sliced_column_keeps_its_vocabulary():
    def change(row):
        return {"start": row["t"][:2], "y": row["label"], "size": len(row["t"]), "sum": row["t"] + 900}

    parts = [lw.from_rows([{"t": t, "label": t}], text="t", label="label").map(change) for t in ("xyz", "abc")]
    both = lw.concat(parts)
    assert (texts(both, "start"), texts(both, "y")) == (["xy", "ab"], ["xyz", "abc"])
    assert both.field("size").vocab is both.field("sum").vocab is None


def stops_at(count, function):
    calls = iter(range(count))
    return lambda *given: (next(calls), function(*given))[1]


@pytest.mark.parametrize("workers", [1, 2])
def test_stop_iteration_in_a_users_function_never_ends_the_data(write, tmp_path, workers):
    path = write("a.csv", "text,label\n" + "a b,x\n" * 3000)
    store = lw.read_text(path, label="label", out=tmp_path / "s")
    replacing = {"out": tmp_path / "s", "overwrite": True}
    for attempt in (
        lambda: lw.read_text(path, label="label", tokenizer=stops_at(10, str.split), workers=workers, **replacing),
        lambda: store.map(stops_at(10, dict), **replacing),
        lambda: list(lw.Loader(store, batch_size=9, transform=stops_at(10, lambda b, _: b), threads=workers - 1)),
    ):
        with pytest.raises(RuntimeError, match="StopIteration"):
            attempt()
    assert len(lw.verify(tmp_path / "s")) == 3000


def test_columns_must_be_equally_long():
    with pytest.raises(ValueError, match="as many rows each.*'a': 1, 'b': 2"):
        lw.Dataset({"a": numbered([1]).column("x"), "b": numbered([1, 1]).column("x")})


def test_many_small_classes_get_their_share_of_a_split():
    dataset = lw.from_rows({"label": max(n - 998, 0) // 2} for n in range(2000))  # One class of 1,000, and 500 of 2.
    for seed in range(3):
        labels = [row["label"] for row in dataset.split(0.9, stratify="label", seed=seed)[1]]
        assert len(labels) == 200 and labels.count(0) == 100 and len(set(labels)) == 101


def test_a_generator_may_reuse_nested_lists_and_dicts():
    def rows():
        frames, note = [[0, 0]], {"n": 0}
        for number in range(3):
            frames[0][0] = note["n"] = number
            yield {"x": frames, "pair": (frames[0],), "note": note}

    assert contents(lw.from_rows(rows())) == [{"x": [[n, 0]], "pair": [[n, 0]], "note": {"n": n}} for n in range(3)]


@pytest.mark.parametrize("kind", ["dict", "table", "pandas"])
def test_editing_the_source_changes_no_dataset(kind):
    values = np.arange(3.0)
    source = {"dict": dict, "table": pa.table}.get(kind) or need("pandas").DataFrame
    source = source({"x": values})
    dataset = lw.from_arrow(source)
    values[0] = 9
    if kind == "pandas":
        source.loc[1, "x"] = 9
    assert [row["x"] for row in dataset] == [0, 1, 2]


def test_memory_goes_by_the_rows_of_joined_views():
    whole = lw.from_arrow(pa.table({"x": pa.LargeListArray.from_arrays(np.arange(200_001), np.arange(200_000))}))
    views = [whole.select(slice(at, None, 1000)) for at in range(1000)]
    tracemalloc.start()
    total = sum(batch["x"].sum() for batch in lw.Loader(lw.concat(views), batch_size=4096))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == sum(range(200_000)) and peak < 60e6


@pytest.mark.parametrize("stored", [False, True])
def test_long_chains_of_views_pickle(tmp_path, stored):
    whole = numbered([1] * 1003)
    selected = joined = whole = whole.save(tmp_path / "s") if stored else whole
    for at in range(1000):
        selected = selected.select(slice(1, None))
        joined = lw.concat(joined, whole.select([at])) if at < 400 else joined
    assert [row["row"] for row in pickle.loads(pickle.dumps(selected))] == [1000, 1001, 1002]
    assert contents(pickle.loads(pickle.dumps(joined))) == contents(joined)


@pytest.mark.parametrize("stored", [False, True])
def test_map_keeps_a_field_only_as_far_as_it_still_holds(tmp_path, stored):
    rows = [{"audio": np.sin(np.arange(800 + n, dtype=np.float32)), "text": "hello"[n:]} for n in range(3)]
    dataset = lw.from_rows(rows, text="text").with_fields({"audio": lw.Field("audio", rate=16000)})

    def fields(function, **options):
        made = dataset.map(function, out=tmp_path / "s" if stored else None, overwrite=True, **options)
        return {name: made.field(name) for name in made.columns}

    assert fields(lambda row: {"audio": row["audio"][::2]})["audio"] == lw.Field("audio")
    assert fields(lambda row: {"audio": row["audio"][9:500]})["audio"].rate == 16000
    assert fields(lambda row: {"audio": row["audio"] * 2})["audio"].rate == 16000
    slower = {"audio": lw.Field("audio", rate=8000)}
    assert fields(lambda row: {"audio": row["audio"][::2]}, fields=slower)["audio"].rate == 8000
    copies = fields(lambda row: {"a": row["text"].copy(), "b": list(row["text"][1:]), "labels": row["text"]})
    assert copies["a"].vocab == copies["b"].vocab == dataset.vocab() and copies["labels"].kind == "tags"
    assert fields(lambda row: {"text": row["text"] + 900}, fields={"text": lw.Field("tokens")})["text"].vocab is None


def test_stated_fields_are_checked_and_travel(tmp_path):
    dataset = lw.from_rows([{"x": [1, 2], "m": [0, 1], "f": [0.5]}]).save(tmp_path / "plain")
    field = lw.Field("tokens", pad=7, targets="m")
    stated = dataset.with_fields({"x": field, "m": lw.Field("mask")})
    for other in (
        stated.save(tmp_path / "s"),
        lw.from_arrow(stated.to_arrow()),
        lw.read_tfrecord(stated.to_tfrecord(tmp_path / "t")),
        pickle.loads(pickle.dumps(stated.select([0]))),
    ):
        assert other.field("x") == field and dataset.field("x") == lw.Field("tokens")
    for fields, message in [
        ({"f": lw.Field("tags")}, "sequences of whole numbers"),
        ({"x": lw.Field("tokens", targets="nothing")}, "no column 'nothing'"),
        ({"x": lw.Field("tags", vocab=lw.Vocab.build("label", "ab"))}, "row 0: it has the id 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            dataset.with_fields(fields)


def test_a_column_that_is_slow_to_measure_holds_up_no_other():
    has_begun, may_end = threading.Event(), threading.Event()

    class Slow(lw.Effect):
        def lengths(self, lengths, choices, field):
            has_begun.set()
            assert may_end.wait(10)
            return lengths

        def run(self, rows, draws, field):
            return rows

    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(numbered([2]).apply("x", Slow()).lengths)
        has_begun.wait(10)
        assert numbered([3]).apply("x", np.negative).lengths().tolist() == [3]
        may_end.set()
        assert slow.result().tolist() == [2]
