import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import soundfile
from helpers import contents, linux_only, python, texts
from speech.sounds import chirp, encoded, tar

import lengthwise as lw
from lengthwise.formats.audio import tars

CLIPS = [encoded(chirp(0.2 + n / 10, seed=n)) for n in range(5)]
WORDS = ["one", "two", "thrée", "four", "five"]
MEMBERS = [
    member
    for n, (clip, word) in enumerate(zip(CLIPS, WORDS))
    for member in [(f"./a.b/{n}.txt", word + "\n"), (f"./a.b/{n}.FLAC", clip), (f"./a.b/{n}.json", f'{{"take": {n}}}')]
]


def assert_whole(dataset, write, rows=range(5)):
    assert texts(dataset) == [WORDS[n] for n in rows]
    for row, n in zip(dataset, rows):
        assert np.array_equal(row["audio"], soundfile.read(write("expected.flac", CLIPS[n]), dtype="float32")[0])


def table(clips=CLIPS):
    audio = [{"bytes": clip, "path": f"c{n}.flac"} for n, clip in enumerate(clips)]
    return pa.table({"audio": audio, "sentence": WORDS, "begin_time": [7.5] * 5})


@pytest.mark.parametrize(("name", "mode"), [("tar", "w"), ("tar.gz", "w:gz"), ("tgz", "w:gz")])
def test_web_dataset(write, tmp_path, monkeypatch, name, mode):
    monkeypatch.setattr(tars, "CHUNK_CLIPS", 2)
    write(f"in/0.{name}", tar([("README.md", "hi"), ("./a.b/._0.FLAC", "x"), *MEMBERS[:9]], mode))
    write(f"in/1.{name}", tar([*MEMBERS[9:-1], ("./a.b/4.json", '{"take": "last", "late": 1}')], mode))
    for path in (tmp_path / "in", tmp_path / "in" / f"*.{name}"):
        dataset = lw.read_audio(path, out=tmp_path / "s", overwrite=True, shard_bytes=1)
        assert_whole(dataset, write)
        assert [row["id"] for row in dataset] == [f"a.b/{n}" for n in range(5)]
        assert [(row["take"], row["late"]) for row in dataset][3:] == [("3", None), ('"last"', 1)]
    if name == "tar":
        assert_whole(lw.read_audio(tmp_path / "in", store="paths"), write)
    else:
        with pytest.raises(ValueError, match="compressed archive"):
            lw.read_audio(tmp_path / "in", store="paths")


def test_members_are_paired_up_to_the_first_dot(write):
    path = write("a.tar", tar([("x.clean.flac", CLIPS[0]), ("x.noisy.flac", CLIPS[1]), ("x.json", '{"text": "two"}')]))
    with pytest.raises(ValueError, match="Choose one"):
        lw.read_audio(path, on_error="skip")
    assert_whole(lw.read_audio(path, columns={"audio": "noisy.flac"}), write, [1])
    assert texts(lw.read_audio(write("b.tar", tar([("x.flac", CLIPS[0]), ("x.cls", "7")]))), "label") == [7]
    apart = write("c.tar", tar([MEMBERS[0], MEMBERS[3], MEMBERS[4], MEMBERS[1]]))
    with pytest.raises(ValueError, match="must be neighbours"):
        lw.read_audio(apart)
    assert lw.read_audio(apart, on_error="skip").left_out == {"bad clips": 2}


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_an_archive_that_is_cut_anywhere_is_never_taken_for_whole(write, mode):
    data = tar(MEMBERS, mode)
    ends = [*range(700, len(data.rstrip(b"\0")) - 30, 2551), *([] if mode != "w" else range(1024, 30720, 512))]
    for end in ends:
        path = write("a.tar" if mode == "w" else "a.tar.gz", data[:end])
        with pytest.raises(ValueError, match="a.tar"):
            lw.read_audio(path)
    if mode == "w":
        found = lw.read_audio(write("a.tar", data[: data.index(CLIPS[3]) + 99]), on_error="skip")
        assert_whole(found, write, range(3))
        assert found.left_out["bad clips"] >= 1


def test_sizes_and_links_in_an_archive(write):
    huge, link = tarfile.TarInfo("x.flac"), tarfile.TarInfo("x.flac")
    huge.size, link.type, link.linkname = 1 << 32, tarfile.SYMTYPE, "elsewhere.flac"
    for info, message in [(huge, "limit is 1,024 MiB|cut short"), (link, "a link")]:
        with pytest.raises(ValueError, match=message):
            lw.read_audio(write("a.tar", info.tobuf() + bytes(2048)))


def test_nemo_tars(write, tmp_path):
    names = [f"_data_v1.2_{n}.flac" for n in range(5)]
    lines = [
        {"audio_filepath": name, "text": word, "shard_id": n % 2} for n, (name, word) in enumerate(zip(names, WORDS))
    ]
    lines.append(
        {"audio_filepath": "_data_v1.2_4-sub1.flac", "offset": 0.1, "duration": 0.2, "text": "x", "shard_id": 0}
    )
    manifest = write("in/tarred_audio_manifest.json", "\n".join(map(json.dumps, lines)))
    shards = [write(f"in/audio_{n}.tar", tar(zip(names[n::2], CLIPS[n::2]))) for n in range(2)]
    for path in (tmp_path / "in", manifest, shards):
        dataset = lw.read_audio(path)
        assert_whole(dataset.select(range(5)), write)
        assert np.array_equal(dataset[5]["audio"], dataset[4]["audio"][1600:4800])
    assert_whole(lw.read_audio(shards[1], store="paths"), write, [1, 3])


def test_tables_with_embedded_audio(write, tmp_path):
    pyarrow.parquet.write_table(table(), write("in/a.parquet", b""), row_group_size=2)
    for source in (table(), tmp_path / "in", tmp_path / "in/a.parquet"):
        assert_whole(dataset := lw.read_audio(source), write)
        assert dataset[1]["id"] == "c1"
    batch = next(iter(lw.Loader(lw.from_arrow(tmp_path / "in", text="sentence"), batch_size=5, order="sequential")))
    assert np.array_equal(batch["audio"][4], dataset[4]["audio"])
    pyarrow.parquet.write_table(table([*CLIPS[:3], CLIPS[3][:999], None]), tmp_path / "in/a.parquet")
    with pytest.raises(ValueError, match="a.parquet, row 3: it is cut short"):
        lw.read_audio(tmp_path / "in")
    write("in/b.parquet", (tmp_path / "in/a.parquet").read_bytes()[:5000])
    assert lw.read_audio(tmp_path / "in", on_error="skip").left_out == {"bad clips": 3}


def test_speechbrain(write, tmp_path):
    entries = {f"u{n}": {"wav": f"{{data_root}}/x/{n}.flac", "length": 9, "words": WORDS[n]} for n in range(5)}
    entries["part"] = {"wav": {"file": "$data_root/x/4.flac", "start": 800, "stop": 4000}, "words": "a"}
    for n, clip in enumerate(CLIPS):
        write(f"data/x/{n}.flac", clip)
    dataset = lw.read_audio(write("train.json", json.dumps(entries, indent=2)), root=tmp_path / "data")
    assert_whole(dataset.select(range(5)), write)
    assert dataset[5]["id"] == "part" and np.array_equal(dataset[5]["audio"], dataset[4]["audio"][800:4000])


def test_speechbrains_tables_count_samples(write):
    whole = lw.read_audio(write("4.flac", CLIPS[4]))[0]["audio"]
    table = write("a.csv", "ID,duration,wav,start,stop,spk_id\na,0.2,4.flac,1600,4800,x\n")
    assert np.array_equal(lw.read_audio(table)[0]["audio"], whole[1600:4800])


def test_real_cuts(data):
    fixtures = data / "lhotse-cuts/test/fixtures"
    assert texts(lw.read_audio(fixtures / "ljspeech/cuts.json")) == ["IN EIGHTEEN THIRTEEN", "EIGHT THE PRESS YARD"]
    (row,) = contents(meeting := lw.read_audio(fixtures / "ami/cuts.json"))
    assert texts(meeting) == ["I'M ABIGAIL CLAFLIN YOU CAN CALL ME ABBIE"] and len(row["audio"]) == 96000
    with pytest.raises(ValueError, match="Give their recordings too"):
        lw.read_audio(fixtures / "ami/ES2011a_sups.jsonl.gz")


@linux_only
@pytest.mark.parametrize("name", ["a.tar", "a.parquet"])
def test_an_archive_is_read_in_bounded_memory(write, tmp_path, name):
    clips = [encoded(np.random.default_rng(n).uniform(-1, 1, 250_000), "wav") for n in range(10)]
    if name == "a.tar":
        write(name, tar((f"{n}.wav", clips[n % 10]) for n in range(800)))
    else:
        rows = pa.table({"audio": [{"bytes": clip, "path": None} for clip in clips] * 80})
        pyarrow.parquet.write_table(rows, tmp_path / name, use_dictionary=False, write_batch_size=8, compression=None)
    code = """
import sys, lengthwise as lw
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10
lw.read_audio(sys.argv[1])
before = peak()
print(len(lw.read_audio(sys.argv[2], out=sys.argv[2] + ".store", shard_bytes=8 << 20, workers=2)), peak() - before)
"""
    rows, megabytes = map(int, python(code, write("b.wav", clips[0]), tmp_path / name).stdout.split())
    assert rows == 800 and megabytes < 300  # The archive has 400.
