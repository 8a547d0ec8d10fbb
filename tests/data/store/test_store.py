import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from helpers import contents, linux_only, numbered, private_bytes, python, texts

import lengthwise as lw
from lengthwise.data.store import mapped, reader


@pytest.fixture
def store(tmp_path):
    numbered(range(40)).save(tmp_path / "store", shard_bytes=2000)
    return tmp_path / "store"


def test_round_trip_and_plain_arrow(store):
    files = sorted(store.glob("*.arrow"))
    rows = [row for file in files for row in pa.ipc.open_file(file).read_all().to_pylist()]
    assert len(files) > 2 and rows == contents(lw.verify(store)) == contents(numbered(range(40)))


def test_version_1_opens_for_good():
    dataset = lw.verify(Path(__file__).parents[2] / "released/version_1/mixed")
    assert texts(dataset) == ["Zoë", "", "한글"] and texts(dataset, "label") == ["b", "a", "b"]
    assert [row["signal"].tolist() for row in dataset] == [[[0.5, 1.0]], [[2.0, 3.0], [4.0, 5.0]], [[6.0, 7.0]]]
    assert [(row["id"], row["weight"]) for row in dataset] == [("one", 0.25), ("two", 1.0), ("three", 2.0)]
    assert dataset.vocab("text").encode("Zoe\u0308").tolist() == dataset[0]["text"].tolist()


def test_tokens_that_come_late_reach_earlier_shards(write, tmp_path):
    lines = ["zebra"] * 400_000 + ["".join(map(chr, range(0x4E00, 0x5000))), "apple"]
    path = write("a.txt", "\n".join(lines))
    stored = lw.read_text(path, out=tmp_path / "s", shard_bytes=1)
    assert len(list((tmp_path / "s").glob("*.arrow"))) > 1
    assert texts(stored.select([0, -2, -1])) == [lines[0], *lines[-2:]]
    assert stored.to_arrow().equals(lw.read_text(path).to_arrow())


def test_pickles_as_its_path(store):
    dataset = lw.load(store)
    view = lw.concat(dataset.select([5, 3]), dataset)
    assert len(pickle.dumps(dataset)) < 400 and contents(pickle.loads(pickle.dumps(view))) == contents(view)
    saved = pickle.dumps(dataset)
    numbered([1]).save(store, overwrite=True)
    with pytest.raises(ValueError, match="was replaced"):
        pickle.loads(saved)


def test_replaces_only_a_store_and_only_when_asked(store, write):
    with pytest.raises(FileExistsError, match="overwrite"):
        numbered([1]).save(store)
    for name in ("notes/thesis.txt", "app/manifest.json"):
        path = write(name, "{}")
        for target in (path, path.parent):
            with pytest.raises(FileExistsError):
                numbered([1]).save(target, overwrite=True)
        assert list(path.parent.iterdir()) == [path]
    notes = write("store/notes.txt", "mine")
    assert len(lw.load(store).select([1, 2]).save(store, overwrite=True)) == 2
    assert notes.exists() and len(list(store.glob("*.arrow"))) == 1


def test_a_failed_write_leaves_nothing(store, tmp_path):
    def rows():
        yield from [{"x": [1]}] * 20_000
        raise KeyboardInterrupt

    before = sorted(store.iterdir())
    for out in (store, tmp_path / "new"):
        with pytest.raises(KeyboardInterrupt):
            lw.from_rows(rows(), out=out, overwrite=True, shard_bytes=1)
    assert sorted(store.iterdir()) == before and len(lw.verify(store)) == 40 and not (tmp_path / "new").exists()


def test_two_writers_do_not_mix(tmp_path):
    def rows():
        yield {"x": [1]}
        with pytest.raises(FileExistsError, match="Another writer"):
            numbered([2]).save(tmp_path / "s", overwrite=True)
        yield {"x": [3]}

    assert contents(lw.from_rows(rows(), out=tmp_path / "s")) == [{"x": [1]}, {"x": [3]}]


def test_a_loader_outlives_its_store(store):
    batches = iter(lw.Loader(lw.load(store), batch_size=4, order="sequential"))
    first = next(batches)
    numbered([1]).save(store, overwrite=True)
    assert contents([first, *batches]) == contents(lw.Loader(numbered(range(40)), batch_size=4, order="sequential"))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.update(version=4), "version 4.*Upgrade"),
        (lambda m: m["shards"].pop(), "edited"),
        (lambda m: m["shards"][0].update(rows=10**9), "edited"),
        (lambda m: m["shards"][0].update(file="../other.arrow"), "inside the store's folder"),
        (lambda m: m["shards"][0].update(file="/etc/hostname"), "inside the store's folder"),
        (lambda m: m.update(shards=3), "edited"),
        (lambda m: m.clear(), "damaged"),
    ],
)
def test_an_edited_manifest(store, edit, message):
    manifest = json.loads((store / "manifest.json").read_text())
    edit(manifest)
    (store / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(ValueError, match=message):
        lw.load(store)


def test_a_cut_or_missing_shard(store):
    shard = min(store.glob("*.arrow"))
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(ValueError, match=f"{shard.name} is damaged"):
        lw.load(store)
    shard.unlink()
    with pytest.raises(FileNotFoundError, match=f"{shard.name} is missing"):
        lw.load(store)
    with pytest.raises(FileNotFoundError, match="no store"):
        lw.load(store / "nowhere")


def test_no_changed_byte_crashes_or_gets_past_verify(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "_SUMMED_ON_OPEN", 0)  # as for a large store
    lw.from_rows({"x": np.ones((n, 2), np.float32), "s": "ab" * n, "n": n} for n in range(4)).save(tmp_path / "s")
    shard = next((tmp_path / "s").glob("*.arrow"))
    whole, opened = shard.read_bytes(), 0
    for at in range(len(whole)):
        shard.unlink()
        shard.write_bytes(whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])
        with pytest.raises(ValueError, match="damaged"):
            lw.verify(tmp_path / "s")
        try:
            batch = next(iter(lw.Loader(lw.load(tmp_path / "s"), batch_size=4, keep="s")))
        except ValueError:
            continue
        opened += 1
        assert batch["x_lengths"].sum() <= 6
    assert 0 < opened < len(whole)


@linux_only
def test_300_shards_with_64_open_files(tmp_path):
    code = """
import resource, sys, lengthwise as lw
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
lw.from_rows({"x": [n]} for n in range(300)).save(sys.argv[1], shard_bytes=1)
print(sum(batch["x"].sum() for batch in lw.Loader(lw.verify(sys.argv[1]), batch_size=7)))
"""
    assert int(python(code, tmp_path / "s").stdout) == sum(range(300))
    assert len(list((tmp_path / "s").glob("*.arrow"))) == 300


@linux_only
def test_more_than_2_to_the_31_values(tmp_path):
    values = np.zeros(2**31 + 2**20, np.uint8)  # untouched, so it takes no memory
    values[-3:] = 7, 8, 9
    offsets = np.append(np.arange(0, len(values), 2**20), [len(values) - 3, len(values)])
    table = pa.table({"x": pa.LargeListArray.from_arrays(offsets, values)})
    for dataset in (lw.from_arrow(table), lw.from_arrow(table, out=tmp_path / "s")):
        assert dataset[-1]["x"].tolist() == [7, 8, 9] and dataset.lengths().sum() == len(values)
        assert next(iter(lw.Loader(dataset.select([-1]), batch_size=1)))["x"].tolist() == [[7, 8, 9]]
        loader = lw.Loader(dataset, max_tokens=2**33)
        assert loader.targets_per_batch * len(loader) == len(values) and loader.report().padding < 0.001
    shutil.rmtree(tmp_path / "s")


@linux_only
def test_private_memory_stays_flat(tmp_path):
    rows = pa.LargeListArray.from_arrays(np.arange(10**6 + 1) * 8, np.ones(8 * 10**6, np.uint8))
    loader = lw.Loader(lw.from_arrow(pa.table({"x": rows}), out=tmp_path / "s"), max_tokens=4096)
    used = [(sum(len(batch["x"]) for batch in loader), private_bytes()) for _ in range(6)]
    assert {count for count, _ in used} == {10**6} and used[-1][1] - used[1][1] < 10e6


def test_verify_follows_a_store_that_is_replaced_meanwhile(store, monkeypatch):
    def replace_first(path, shard):
        monkeypatch.undo()
        numbered([1]).save(store, overwrite=True)
        mapped.check_sum(path, shard)

    monkeypatch.setattr(reader, "cores", lambda: 1)
    monkeypatch.setattr(reader, "check_sum", replace_first)
    assert len(lw.verify(store)) == 1


@pytest.mark.parametrize("source", ["in", "in/*", "in/**/*"])
def test_a_store_inside_its_input_folder_is_no_input(write, tmp_path, source):
    write("in/a.txt", "ab\n")
    for _ in range(2):
        assert texts(lw.read_text(tmp_path / source, out=tmp_path / "in/store", overwrite=True)) == ["ab"]


def test_replacing_leaves_identical_shards_alone_and_repairs_damaged_ones(tmp_path):
    dataset = numbered(range(100))
    dataset.save(tmp_path / "s", shard_bytes=10_000)
    damaged, *others = sorted((tmp_path / "s").glob("*.arrow"))
    damaged.write_bytes(bytes(damaged.stat().st_size))
    before = [path.stat().st_ino for path in others]
    dataset.save(tmp_path / "s", shard_bytes=10_000, overwrite=True)
    assert others and [path.stat().st_ino for path in others] == before and len(lw.verify(tmp_path / "s")) == 100
