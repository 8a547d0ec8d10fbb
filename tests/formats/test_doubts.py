"""A file with two plausible readings is refused with the option that picks one, and then it reads rightly."""

import io
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import command, need, texts

import lengthwise as lw

NOISE = np.random.default_rng(0).normal(size=(400, 3)).round(4)


def table(header, *columns, delimiter=","):
    rows = [header] * bool(header) + [delimiter.join(map(str, row)) for row in zip(*columns)]
    return "\n".join(rows) + "\n"


@pytest.mark.parametrize("name", ["gesture", "gt", "activity_label", "label", "y"])
@pytest.mark.parametrize("spelling", [int, float])
def test_class_numbers_never_become_a_channel(write, name, spelling):
    classes = np.repeat([3, 7], 200)
    path = write("a.csv", table(f"time,u,v,{name}", np.arange(400) / 50, *NOISE.T[:2], classes.astype(spelling)))
    with pytest.raises(ValueError, match=f"label='{name}'"):
        lw.read_traces(path, on_error="skip")
    dataset = lw.read_traces(path, rate=100, label=name)
    assert dataset.settings("signal")["channels"] == ["u", "v"]
    names = np.array(dataset.vocab("label").tokens)[dataset[0]["label"]]
    assert (set(names[:399]), set(names[400:]), len(names)) == ({"3"}, {"7"}, 799)
    assert lw.read_traces(path, channels=["u", name])[0]["signal"][-1, 1] == 7


def test_subjects_are_never_merged(write):
    path = write("a.csv", table("id,x", [1, 2] * 200, NOISE[:, 0]))
    with pytest.raises(ValueError, match="group='id'"):
        lw.read_traces(path)
    assert lw.read_traces(path, group="id").lengths().tolist() == [200, 200]


def test_a_wide_table_may_hold_a_series_a_line(write):
    values = np.random.default_rng(0).normal(size=(6, 128)).astype(np.float32)
    path = write("a.txt", table("", *values.T, delimiter="  "))
    with pytest.raises(ValueError, match="series='rows'.*series='columns'"):
        lw.read_traces(path)
    assert np.array_equal([row["signal"][:, 0] for row in lw.read_traces(path, series="rows")], values)
    assert np.array_equal(lw.read_traces(path, series="columns", time=False)[0]["signal"], values)
    labelled = lw.read_traces(path, series="rows", label=write("y.txt", "1\n2\n1\n2\n3\n3\n"))
    assert texts(labelled, "label") == list("121233")


def test_the_unit_of_a_clock(write):
    halves = write("a.csv", table("time,x", np.arange(400) / 2, NOISE[:, 0]))
    with pytest.raises(ValueError, match="time_unit"):
        lw.read_traces(halves, rate=100)
    assert lw.read_traces(halves, rate=2000, time_unit="ms").lengths().tolist() == [400]
    minutes = lw.read_traces(write("b.csv", table("time_min,x", np.arange(400) / 2, NOISE[:, 0])))
    assert minutes.field("signal").rate == pytest.approx(1 / 30)


@pytest.mark.parametrize(("header", "column"), [("temps,u,v", "temps"), ("", 0)])
def test_a_rising_column_may_be_a_clock_or_a_channel(write, header, column):
    path = write("a.csv", table(header, np.arange(400) / 50 + 0.01, *NOISE.T[:2]))
    with pytest.raises(ValueError, match=f"time={column!r}.*time=False"):
        lw.read_traces(path)
    assert lw.read_traces(path, time=column)[0]["signal"].shape == (400, 2)
    assert lw.read_traces(path, time=False)[0]["signal"].shape == (400, 3)


def test_numbers_with_thousands(write):
    spaced = write("a.csv", "x;y\n1 200,5;0,5\n1 300,25;1,5\n")
    assert lw.read_traces(spaced)[0]["signal"].tolist() == [[1200.5, 0.5], [1300.25, 1.5]]
    unsure = write("b.csv", "x;y\n1,200;5,500\n1,300;7,250\n")
    with pytest.raises(ValueError, match="decimal=','.*decimal='.'"):
        lw.read_traces(unsure)
    assert lw.read_traces(unsure, decimal=".")[0]["signal"].tolist() == [[1200, 5500], [1300, 7250]]


def test_channels_without_a_header_are_named_by_their_place_in_the_file(write):
    path = write("a.csv", table("", ["walk"] * 400, *NOISE.T))
    assert lw.read_traces(path).settings("signal")["channels"] == ["1", "2", "3"]
    assert np.allclose(lw.read_traces(path, channels=[3, 1])[0]["signal"], NOISE[:, [2, 0]])


def test_two_levels_of_folders(write, tmp_path):
    for name in "s01/walk/a.csv", "s02/run/a.csv":
        write(f"d/{name}", table("x", NOISE[:, 0]))
    with pytest.raises(ValueError, match="may be 's01' or 'walk'"):
        lw.read_traces(tmp_path / "d")
    assert texts(lw.read_traces(tmp_path / "d", pattern="{subject}/{label}/*"), "label") == ["walk", "run"]
    assert "label" not in lw.read_traces(tmp_path / "d", label=False).columns


def test_a_first_row_of_words_may_be_a_header(write):
    path = write("a.csv", "review,sentiment\nso good,pos\nso bad,neg\nfine film,pos\n")
    with pytest.raises(ValueError, match="header=True.*header=False"):
        lw.read_text(path, 0, label=1)
    assert texts(lw.read_text(path, 0, label=1, header=True), "label") == ["pos", "neg", "pos"]


def test_two_delimiters_that_both_fit(write):
    path = write("a.csv", "a;b c,pos\n" * 4)
    with pytest.raises(ValueError, match="delimiter=';' or delimiter=','"):
        lw.read_text(path, 0)
    assert texts(lw.read_text(path, 0, delimiter=",")) == ["a;b c"] * 4


def test_a_word_among_words_is_no_header(write):
    path = write("a.csv", "apple\nplum\ntext\npear\n")
    with pytest.raises(ValueError, match="line 3.*header=False"):
        lw.read_text(path)
    assert texts(lw.read_text(path, 0, header=False)) == ["apple", "plum", "text", "pear"]


def test_spaces_in_quotes_stay(write):
    path = write("a.csv", 'prompt,answer\n"France is"," Paris."\n padded , cell \n')
    assert texts(lw.read_text(path, ["prompt", "answer"]), "answer") == [" Paris.", "cell"]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_paragraphs_and_whole_files(write, tmp_path, end):
    path = write("d/a.txt", "one\ntwo\n\nthree\n\n\nfour\n".replace("\n", end).encode())
    assert texts(lw.read_text(path, separator="\n\n")) == ["one\ntwo", "three", "four"]
    write("d/b.txt", "five")
    assert [text.split() for text in texts(lw.read_text(tmp_path / "d", whole_files=True))] == [
        ["one", "two", "three", "four"],
        ["five"],
    ]


@pytest.mark.parametrize(("folder", "count"), [("tinyshakespeare", 7222), ("ud-pud", 1000)])
def test_real_paragraphs(data, folder, count):
    path = max((data / folder).iterdir(), key=lambda path: path.stat().st_size)
    expected = [part.strip("\n") for part in path.read_text().split("\n\n") if part.strip()]
    assert texts(lw.read_text(path, separator="\n\n", normalize=None)) == expected
    assert len(expected) == count


def test_records_of_another_message_are_refused(tmp_path):
    example = b"\n\x0e\n\x0c\n\x01x\x12\x07\x1a\x05\n\x03\x01\x02\x03"
    outer = (b"\n" + bytes([len(example)]) + example) * 2
    tf = need("tensorflow")
    with tf.io.TFRecordWriter(str(tmp_path / "b.tfrecord")) as writer:
        writer.write(outer)
    with pytest.raises(ValueError, match="raw=True"):
        lw.read_tfrecord(tmp_path / "b.tfrecord")
    assert len(lw.read_tfrecord(tmp_path / "b.tfrecord", raw=True)) == 1


def archive():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        tar.addfile(tarfile.TarInfo("a.txt"))
    return buffer.getvalue()


def saved(save, value):
    save(buffer := io.BytesIO(), value)
    return buffer.getvalue()


FOREIGN = {
    "a.parquet": ("a Parquet file", saved(lambda file, value: pq.write_table(value, file), pa.table({"a": ["b"]}))),
    "a.npy": ("a NumPy array", saved(np.save, np.ones(3))),
    "a.tar": ("a tar archive", archive()),
    "a.h5": ("an HDF5 file", b"\x89HDF\r\n\x1a\n" + bytes(64)),
}


@pytest.mark.parametrize("name", FOREIGN)
@pytest.mark.parametrize("read", [lw.read_text, lw.read_audio, lw.read_tfrecord, lw.read_traces])
def test_a_file_of_another_kind_is_named(write, name, read):
    kind, content = FOREIGN[name]
    if read is lw.read_audio and name in ("a.tar", "a.parquet"):
        with pytest.raises(ValueError, match="no audio|no column that holds audio"):
            read(write(name, content))
    elif read is not lw.read_traces or name in ("a.tar", "a.h5"):
        with pytest.raises(ValueError, match=f"is {kind}"):
            read(write(name, content))
    else:
        with pytest.raises(ValueError, match=f"is {kind}"):
            read(write("renamed.csv", content))


def test_chats_are_named(write):
    chat = json.dumps({"messages": [{"role": "user", "content": "hi"}]})
    with pytest.raises(ValueError, match="chat"):
        lw.read_text(write("a.jsonl", chat), "messages")


def test_zstandard(write):
    assert texts(lw.read_text(write("a.txt.zst", pa.compress(b"one\ntwo\n", "zstd", asbytes=True)))) == ["one", "two"]


def test_what_was_settled_is_stored_and_shown(write, tmp_path):
    path = write("a.csv", table("time_ms;x", np.arange(400) * 20, NOISE[:, 0], delimiter=";"))
    lw.read_traces(path, out=tmp_path / "store")
    expected = {"delimiter": ";", "header": True, "time": "time_ms", "time_unit": "ms", "channels": ["x"], "rate": 50}
    assert expected.items() <= lw.load(tmp_path / "store").settled.items()
    assert "time_unit='ms'" in command("info", tmp_path / "store").stdout
