"""Against a plain-Python encoder. The integration tests compare with TensorFlow itself."""

import gzip
import random
import struct
import zlib
from contextlib import suppress

import numpy as np
import pytest
from helpers import contents, texts
from hypothesis import given
from hypothesis import strategies as st

import lengthwise as lw
from lengthwise.formats.tfrecord import reader, source


def masked_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def record(data, size=None):
    length = struct.pack("<Q", len(data) if size is None else size)
    return length + masked_crc(length) + data + masked_crc(data)


def varint(value):
    value %= 2**64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, data):
    return varint(number << 3 | 2) + varint(len(data)) + data


def feature(values, packed=True):
    if not values:
        return b""
    if isinstance(values[0], bytes):
        return field(1, b"".join(field(1, value) for value in values))
    kind, tag, parts = (
        (3, b"\x08", map(varint, values))
        if isinstance(values[0], int)
        else (2, b"\x0d", [struct.pack("<f", v) for v in values])
    )
    return field(kind, field(1, b"".join(parts)) if packed else b"".join(tag + part for part in parts))


def example(features, lists=(), packed=True):
    def section(number, values):
        return field(
            number, b"".join(field(1, field(1, name.encode()) + field(2, value)) for name, value in values.items())
        )

    frames = {name: b"".join(field(1, feature(frame)) for frame in each) for name, each in dict(lists).items()}
    return section(1, {name: feature(values, packed) for name, values in features.items()}) + (
        section(2, frames) if frames else b""
    )


FILE = b"".join(record(example({"n": [n], "x": [0.5] * n, "s": [b"a\0"]}, {"f": [[1, -1]] * n})) for n in range(3))
FEATURES = st.fixed_dictionaries(
    {},
    optional={
        "i": st.lists(st.integers(-(2**63), 2**63 - 1), max_size=20),
        "é": st.lists(st.floats(width=32, allow_nan=False), max_size=40),
        "b": st.lists(st.binary(max_size=200), max_size=2),
    },
)


def as_list(value):
    return value if isinstance(value, list) else [value]


def test_known_records(write):
    assert record(b"abc").hex() == "0300000000000000b099490e6162636e57f121"
    assert contents(lw.read_tfrecord(write("a", record(b"") + record(b"abc")), raw=True)) == [
        {"record": b""},
        {"record": b"abc"},
    ]


@given(st.lists(FEATURES, min_size=1, max_size=6), st.booleans(), st.sampled_from([50, 10**6]))
def test_features_match_plain_python_both_ways(write, monkeypatch, rows, packed, chunk):
    monkeypatch.setattr(source, "_CHUNK_BYTES", chunk)
    rows = [row | {"n": [number]} for number, row in enumerate(rows)]
    path = write("a", b"".join(record(example(row, packed=packed) + field(9, b"unknown")) for row in rows))
    dataset = lw.read_tfrecord(path)
    found = [{name: as_list(value) for name, value in row.items() if value != []} for row in contents(dataset)]
    assert found == [{name: values for name, values in row.items() if values} for row in rows]
    dataset.to_tfrecord(path.with_name("b"))
    assert contents(lw.read_tfrecord(path.with_name("b"))) == contents(dataset)


@pytest.mark.parametrize("stored", [False, True])
def test_the_schema_comes_from_all_records(write, tmp_path, stored):
    rows = [({"a": [1]}, [[1, 2]]), ({"a": [2, 3], "late": [b"x"]}, [[3], [], [4, 5]]), ({"a": [4]}, [[6]]), ({}, [])]
    paths = [write(f"in/{at}", record(example(row, {"f": frames}))) for at, (row, frames) in enumerate(rows)]
    dataset = lw.read_tfrecord(paths, out=tmp_path / "s" if stored else None, shard_bytes=1)
    assert contents(dataset) == [
        {"a": row.get("a", []), "late": row.get("late", []), "f": frames} for row, frames in rows
    ]


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zlib.compress])
def test_compression_is_found_from_the_bytes(write, pack):
    assert lw.read_tfrecord(write("a", pack(FILE)))[2]["f"].tolist() == [[1, -1]] * 2
    with pytest.raises(ValueError, match="offset"):
        lw.read_tfrecord(write("a", pack(FILE)[:-3]))


def test_a_plain_file_that_starts_like_zlib(write):
    assert len(lw.read_tfrecord(write("a.gz", record(bytes(0x9C78))), raw=True)[0]["record"]) == 0x9C78


def test_every_flip_and_every_cut_is_caught(write):
    whole = 0
    for at in range(len(FILE)):
        path = write("a", FILE[:at] + bytes([FILE[at] ^ 0xFF]) + FILE[at + 1 :])
        with pytest.raises(ValueError, match=r"a, offset \d+"):
            lw.read_tfrecord(path)
        skipped = lw.read_tfrecord([path, write("b", FILE)], on_error="skip")
        assert 3 <= len(skipped) < 6 and sum(skipped.left_out.values()) == len(skipped.skipped) == 1
        try:
            whole += bool(lw.read_tfrecord(write("a", FILE[: at + 1])))
        except ValueError as error:
            assert "a, offset" in str(error)
    assert whole == 3  # only cuts between records


def test_stated_lengths_are_not_believed(write):
    for size, message in [(2**62, "over the limit"), (2**30 + 1, "over the limit"), (2**30, "ends inside a record")]:
        with pytest.raises(ValueError, match=f"offset 0.*{message}"):
            lw.read_tfrecord(write("a", record(b"x", size)))
    with pytest.raises(ValueError, match="over 4096 features"):
        lw.read_tfrecord(write("a", record(example({str(name): [1] for name in range(5000)}))))


def test_fuzzed_messages_with_good_crcs():
    chance, accepted = random.Random(0), 0
    seeds = [
        example({"i": [1, -1, 300], "x": [0.5, 2.0], "s": [b"ab", b""]}, {"f": [[1], [2, 3]], "g": [[b"x"]]}, packed)
        for packed in (True, False)
    ]
    for _ in range(4000):
        data = bytearray(chance.choice(seeds))
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(data))
            data[at : at + chance.randint(0, 2)] = chance.choice(
                [chance.randbytes(1), b"", b"\xff" * 9, b"\x0a", b"\x80", b"\x01"]
            )
        framed = record(bytes(data))
        for end in (len(framed), len(framed) - 4):  # with nothing after the message, one byte too far is out of bounds
            block = source.Records("a", 0, np.frombuffer(framed[:end], np.uint8), np.array([[12, 12 + len(data)]]))
            with suppress(ValueError, reader.Malformed):
                columns = reader.columns_of(block, {}, chance.random() < 0.5, [])
                for column in columns.values():
                    column.data.validate(full=True)
                accepted += 1
    assert 400 < accepted < 7000


def test_records_that_are_not_examples(write):
    with pytest.raises(ValueError, match=f"offset {len(FILE)}: the record is not an Example.*raw=True"):
        lw.read_tfrecord(write("a", FILE + record(b"hello world")))
    with pytest.raises(ValueError, match="'n' holds floats, and ints"):
        lw.read_tfrecord(write("a", FILE + record(example({"n": [0.5]}))))


def test_decode(write):
    image = np.arange(20, dtype=np.float32).reshape(-1, 10)
    path = write(
        "a", record(example({"raw": [image.tobytes()], "label": [struct.pack("<q", 7)], "flat": [1, 2, 3, 4]}))
    )
    row = lw.read_tfrecord(path, {"raw": ("float32", (-1, 10)), "label": ("int64", ()), "flat": ("uint8", (2, 2))})[0]
    assert np.array_equal(row["raw"], image) and row["label"] == 7 and row["flat"].tolist() == [[1, 2], [3, 4]]
    for decode, message in [
        ({"raw": ("float32", (-1, 3))}, "80 bytes"),
        ({"rwa": "float32"}, "no feature 'rwa'"),
        ({"raw": "object"}, "dtype"),
        ({"raw": "<,4"}, "dtype"),
    ]:
        with pytest.raises(ValueError, match=message):
            lw.read_tfrecord(path, decode)


@pytest.mark.parametrize("options", [{}, {"sequence_example": True}, {"compression": "zlib", "shards": 5}])
def test_our_files_keep_types_shapes_and_vocabularies(tmp_path, options):
    rows = [
        {
            "t": "é" * n,
            "m": np.full((n, 2, 3), 0.1, np.float16),
            "one": [n],
            "time": 1.7e9 + n / 7,
            "u": np.uint64(2**63 + n),
            "s": "x" * n,
            "flag": n > 1,
            "gap": n or None,
            "exact": np.full(n, 0.1),
        }
        for n in range(3)
    ]
    dataset = lw.from_rows(rows, text="t")
    assert len(dataset.to_tfrecord(tmp_path / "a", **options)) == options.get("shards", 1)
    back = lw.read_tfrecord(tmp_path / "a")
    assert back.to_arrow().equals(dataset.to_arrow()) and texts(back, "t") == ["", "é", "éé"]


def test_export_replaces_only_its_own(write, tmp_path):
    dataset = lw.from_rows({"x": [n]} for n in range(4))
    with pytest.raises(FileExistsError, match="overwrite"):
        dataset.to_tfrecord(write("a", FILE))
    dataset.to_tfrecord(tmp_path / "a", shards=3, overwrite=True)
    paths = dataset.to_tfrecord(tmp_path / "a", shards=2)
    assert sorted(map(str, tmp_path.iterdir())) == paths
    (tmp_path / "a-00001-of-00002").unlink()
    for path in (tmp_path / "a", tmp_path):
        with pytest.raises(FileNotFoundError, match="not one whole set"):
            lw.read_tfrecord(path)


def test_exports_joined_end_to_end(write, tmp_path):
    for name, words in {"a": "ab\ncd", "b": "xy\nb"}.items():
        lw.read_text(write("words", words)).to_tfrecord(tmp_path / name)
    joined = write("c", (tmp_path / "a").read_bytes() + (tmp_path / "b").read_bytes())
    assert texts(lw.read_tfrecord(joined)) == ["ab", "cd", "xy", "b"]
