import json
import signal
import struct

import numpy as np
import pytest
import soundfile
from helpers import linux_only, python, texts

import lengthwise as lw


def tone(seconds=0.5, rate=16000, hz=440):
    return 0.5 * np.sin(2 * np.pi * hz * np.arange(round(seconds * rate)) / rate)


@pytest.fixture
def sound(write):
    def sound(name, samples=None, rate=16000, **options):
        path = write(name, b"")
        soundfile.write(path, tone(rate=rate) if samples is None else samples, rate, **options)
        return path

    return sound


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[("a.WAV", {"subtype": subtype}) for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "ULAW")],
        ("a.flac", {}),
        ("a.mp3", {}),
        ("a.ogg", {}),
        ("a.opus", {"format": "OGG", "subtype": "OPUS"}),
        ("a.sph", {"format": "NIST"}),
    ],
)
def test_formats_channels_and_rates(sound, name, options):
    path = sound(name, np.stack([tone(rate=48000), np.zeros(24000)], 1), 48000, **options)
    for channel, gain in [(None, 0.5), (0, 1), (1, 0)]:
        samples = lw.read_audio(path, sample_rate=16000, channel=channel)[0]["audio"]
        assert samples.dtype == np.float32 and np.abs(samples - gain * tone())[500:-500].max() < 0.05


@pytest.mark.parametrize("header", [True, False])
def test_a_variable_rate_mp3_is_as_long_as_it_decodes(sound, header):
    samples = np.concatenate([np.random.default_rng(0).uniform(-0.9, 0.9, 16000), np.zeros(64000)])
    path = sound("a.mp3", samples, bitrate_mode="VARIABLE", compression_level=0.1)
    if not header:  # without the frame that states the length, a guess from the first frames is far too short
        data = path.read_bytes()
        path.write_bytes(data[data.index(data[:2], data.index(b"Xing") + 150) :])
    assert 80_000 <= lw.read_audio(path).lengths()[0] < 83_000


MANIFESTS = {
    "m.json": '{"audio_filepath": "clips/a.wav", "duration": 9, "text": "one"}\n'
    '{"text": "two, three", "audio_filepath": "clips/b.wav", "duration": 9}',
    "m.tsv": "client_id\tpath\tsentence\nx\ta.wav\tone\ny\tb.wav\ttwo, three\n",
    "m.csv": "a|1|one\nb|2, 3|two, three\n",
    "M.CSV": '\ufeffMy corpus\r\n\r\nFile Name ;TEXT\r\nclips\\a.wav;one\r\n;\r\nclips\\b.wav;"two, three"\r\n',
    "lists/m.csv": 'path,text\nclips/a.wav,one\nclips/b.wav,"two, three"\n',
}


@pytest.mark.parametrize("name", MANIFESTS)
def test_manifests(write, sound, name):
    sound("clips/a.wav"), sound("clips/b.wav", tone(1))
    dataset = lw.read_audio(write(name, MANIFESTS[name]))
    assert texts(dataset) == ["one", "two, three"] and dataset.lengths("audio").tolist() == [8000, 16000]
    assert [row["id"] for row in dataset] == ["a", "b"]


def test_named_columns_segments_and_a_moved_corpus(write, sound, tmp_path):
    sound("new/a.wav", np.arange(16000) / 2**15)
    path = write("m.csv", "f,said,offset,duration,speaker,votes\n/old/place/a.wav,hi,0.25,0.5,007,3\n")
    row = lw.read_audio(path, columns={"audio": "f", "text": 1}, root=tmp_path / "new")[0]
    assert (row["audio"] * 2**15).tolist() == list(range(4000, 12000)) and (row["speaker"], row["votes"]) == ("007", 3)
    with pytest.raises(FileNotFoundError, match="m.csv, line 2.*no such file.*root"):
        lw.read_audio(path, columns={"audio": "f"})


@pytest.mark.parametrize(
    "columns",
    ["onset,offset\n0.1,0.3", "Begin,stop\n0.1,0.3", "end_ms,start_ms\n300,100", "start_sec,end_sec\n0.1,0.3"],
)
def test_segment_columns(write, sound, columns):
    sound("a.wav", np.arange(8000) / 2**15)
    samples = lw.read_audio(write("m.csv", "file," + columns.replace("\n", "\na.wav,")))[0]["audio"]
    assert (samples * 2**15).tolist() == list(range(1600, 4800))


def test_class_folders(sound, tmp_path):
    folders = [sound(f"d/{name}/a.wav").parent for name in ("car", "dog", "train")]
    assert (
        texts(lw.read_audio(tmp_path / "d"), "label")
        == ["car", "dog", "train"]
        == texts(lw.read_audio(folders), "label")
    )
    with pytest.raises(ValueError, match="beside the class folders"):
        lw.read_audio(sound("d/stray.wav").parent)


def test_kaldi(write, sound, tmp_path):
    sound("wav/r.wav", tone(2))
    write("data/train/segments", "u1 r 0 0.5\nu2 r 1.25 -1\n"), write("data/train/utt2spk", "u1 s\nu2 t\n")
    write("data/train/text", "u2 bye now\nu1 hello\n")
    dataset = lw.read_audio(write("data/train/wav.scp", "r wav/r.wav\n").parent)
    assert texts(dataset) == ["hello", "bye now"] and dataset.lengths().tolist() == [8000, 12000]
    assert dataset[1]["speaker"] == "t"
    with pytest.raises(ValueError, match="wav.scp, line 1.*shell pipe.*never run"):
        lw.read_audio(write("data/train/wav.scp", f"r touch {tmp_path}/ran |\n").parent)
    assert not (tmp_path / "ran").exists()


def test_folders(write, sound, tmp_path):
    (
        sound("beside/a.wav"),
        write("beside/a.TXT", "\ufeffhello\r\n"),
        write("beside/._a.wav", "x"),
        write("beside/.DS_Store", "x"),
    )
    assert texts(lw.read_audio(tmp_path / "beside")) == ["hello"] == texts(lw.read_audio(tmp_path / "beside/a.wav"))
    assert texts(lw.read_audio(tmp_path / "beside", pattern="{speaker}")) == ["hello"]
    sound("beside/b.wav")
    with pytest.raises(ValueError, match="b.wav has no transcript"):
        lw.read_audio(tmp_path / "beside")
    sound("train/yes/ann_1.wav"), sound("train/no/bob_1.wav"), sound("test/yes/cy_1.wav")
    train = lw.read_audio(tmp_path / "train", pattern="{speaker}_*")
    assert (texts(train, "label"), [row["speaker"] for row in train]) == (["no", "yes"], ["bob", "ann"])
    assert lw.read_audio(tmp_path / "test", vocab=train.vocab("label"))[0]["label"] == 1


def test_rates_are_never_mixed(sound, tmp_path):
    parts = [lw.read_audio(sound(f"{rate}.wav", rate=rate)) for rate in (16000, 8000)]
    with pytest.raises(ValueError, match="8000 Hz.*sample_rate"):
        lw.read_audio(tmp_path, on_error="skip")
    with pytest.raises(ValueError, match="rate 16000 in one part and 8000"):
        lw.concat(parts)
    with pytest.raises(ValueError, match="at 8000 Hz"):
        lw.Loader(parts[1], batch_size=1, transform=lw.LogMel().on("audio"))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_features_are_stored_with_their_settings(sound, tmp_path, dtype):
    path, features = sound("a.wav"), lw.LogMel("kaldi", 23, hop_length=100, log="log1p")
    lw.read_audio(path, features, dtype=dtype, out=tmp_path / "s")
    stored = lw.load(tmp_path / "s")
    assert lw.LogMel.of(stored) == features
    assert np.array_equal(stored[0]["audio"], features(soundfile.read(path)[0]).astype(dtype))


def test_bad_files_stop_the_run_or_are_listed(write, sound, tmp_path):
    write("d/0-junk.wav", "junk"), sound("d/1-empty.wav", np.zeros(0)), sound("d/2-good.wav")
    sound("d/3-nan.wav", np.full(9, np.nan), subtype="FLOAT")
    write("d/4-cut.flac", sound("x.flac", tone(3)).read_bytes()[:9000]), write("d/5.m4a", "x")
    with pytest.raises(ValueError, match="0-junk.wav.*on_error='skip'"):
        lw.read_audio(tmp_path / "d")
    lw.read_audio(tmp_path / "d", on_error="skip", out=tmp_path / "s")
    stored = lw.load(tmp_path / "s")
    assert [row["id"] for row in stored] == ["2-good"] and stored.left_out == {"bad clips": 5}
    assert [message.removeprefix(str(tmp_path / "d"))[1] for message in stored.skipped] == list("01345")


def test_limits(sound):
    path = sound("a.wav", np.zeros(30_000), 1)
    with pytest.raises(ValueError, match="lasts over 21,600 s"):
        lw.read_audio(path)
    with pytest.raises(ValueError, match="lasts over 2,796 s"):
        lw.read_audio(sound("b.wav", np.zeros(20_000), 1), sample_rate=192_000)
    path.write_bytes(sound("c.wav").read_bytes()[:40] + struct.pack("<I", 2**31) + bytes(200))
    assert lw.read_audio(path).lengths().tolist() == [100]


@linux_only
def test_a_killed_run_carries_on(write, sound, tmp_path):
    code = """
import glob, os, sys, time, lengthwise as lw
from lengthwise.formats.audio import keeping
decode, count = keeping.decode, []
def counted(*args):
    count.extend(args[0])
    if len(count) >= int(sys.argv[3]) > 0:
        while len(glob.glob(sys.argv[2] + "/.partial/*.json")) < 3:  # shards are written in the background
            time.sleep(0.01)
        os.kill(os.getpid(), 9)
    return decode(*args)
keeping.decode = counted
lw.read_audio(sys.argv[1], sample_rate=int(sys.argv[4]), out=sys.argv[2], shard_bytes=1, workers=1, overwrite=True)
print(len(count))
"""
    sound("a.wav", tone(0.01))
    manifest = write("m.jsonl", "\n".join(json.dumps({"audio": "a.wav", "text": str(row)}) for row in range(300)))
    for rate, decoded in [(16000, 300 - 192), (8000, 300)]:  # with other options, nothing is kept
        assert python(code, manifest, tmp_path / str(rate), 200, 16000, check=False).returncode == -signal.SIGKILL
        with pytest.raises(FileNotFoundError):
            lw.load(tmp_path / str(rate))
        assert int(python(code, manifest, tmp_path / str(rate), 0, rate).stdout) == decoded
        assert lw.verify(tmp_path / str(rate)).to_arrow().equals(lw.read_audio(manifest, sample_rate=rate).to_arrow())


@pytest.mark.parametrize(
    ("path", "rows", "start"),
    [
        ("librispeech-mini", 4, "HE HOPED THERE"),
        ("ljspeech-mini", 8, "Printing, in the only"),
        ("ljspeech-mini/metadata_flac.csv", 8, "Printing, in the only"),
        ("ljspeech-mini/metadata_mp3.csv", 8, "Printing, in the only"),
        ("commonvoice-twi", 225, "Nea ɛyɛ nwonwa"),
        ("commonvoice-twi/train.tsv", 205, "Ná m'ani"),
        ("nemo-an4/tests/data/asr/an4_train.json", 30, "stop"),
    ],
)
def test_real_corpora(data, path, rows, start):
    dataset = lw.read_audio(data / path)
    assert len(dataset) == rows and texts(dataset)[0].startswith(start)
    ending = ".mp3" if "mp3" in path or "twi" in path else ".flac" if "flac" in path or "libri" in path else ".wav"
    for row in dataset.select(range(4)):
        file = next((data / path.split("/")[0]).rglob(row["id"] + ending))
        assert np.allclose(row["audio"], soundfile.read(file)[0], atol=1e-6)


def test_real_folders(data):
    digits = lw.read_audio(data / "fsdd", pattern="{label}_{speaker}_{take}")
    assert (len(digits), len(digits.vocab("label")), digits.codes("speaker").max()) == (2400, 10, 5)
    assert len(lw.read_audio(data / "lhotse-fixtures", sample_rate=16000, text=False)) == 11
    assert len(lw.read_audio(data / "ogg-vorbis", sample_rate=16000, text=False)) == 3


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("lhotse-fixtures/mini_librispeech", "shell pipe"),
        ("lhotse-fixtures/mini_librispeech2/lhotse/recordings.jsonl.gz", "never run"),
        ("commonvoice-twi/dev.tsv", "no rows"),
        ("kss-transcript/transcript.v.1.4.txt", "no such file"),
        ("speech-lengths/librispeech_manifest_test.json", "no such file"),
        ("nemo-an4", "holds manifests"),
        ("ogg-vorbis", "has no transcript"),
    ],
)
def test_real_refusals(data, path, reason):
    with pytest.raises((ValueError, FileNotFoundError), match=reason):
        lw.read_audio(data / path)


@pytest.mark.parametrize(
    ("names", "options", "gains"),
    [
        ("01", {}, [1, 0]),
        ("BA", {}, [0, 1]),
        ("xy", {}, [0.5, 0.5]),
        ("12", {"first_channel": 1}, [1, 0]),
        ("11", {"first_channel": 0}, [0, 0]),
        ("22", {"columns": {"channel": None}}, [0.5, 0.5]),
    ],
)
def test_a_manifest_picks_the_channel_of_each_clip(sound, write, names, options, gains):
    sound("a.wav", np.stack([tone(), 0 * tone()], 1))
    sound("mono.wav")
    path = write("m.csv", f"path,channel,text\na.wav,{names[0]},hi\na.wav,{names[1]},ho\nmono.wav,{names[1]},ha\n")
    peaks = [row["audio"].max() for row in lw.read_audio(path, **options)]
    assert peaks == pytest.approx([0.5 * gain for gain in [*gains, 1]], abs=0.01)
    if options:
        with pytest.raises(ValueError, match="counted from 0 or from 1.*first_channel"):
            lw.read_audio(path, on_error="skip")


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("a.wav|alice|EN|Hello there.", "Hello there."),
        ("a.wav|SSB0005|今天好。", "今天好。"),
        ("a.wav|speaker225|hi", "hi"),
        ("a.wav|2 go|two go|1.5|A longer translation", "two go"),
    ],
)
def test_the_transcript_of_a_list_without_a_header(sound, write, line, text):
    sound("a.wav")
    assert texts(lw.read_audio(write("m.csv", line))) == [text]


def test_segments_under_other_names(sound, write):
    sound("a.wav", tone(3))
    rows = "file,{},text\na.wav,0,1,one\na.wav,1,2.5,two\n"
    assert lw.read_audio(write("m.csv", rows.format("t_start,t_end"))).lengths().tolist() == [16000, 24000]
    assert lw.read_audio(write("m.csv", "file,start,end\na.wav,0:00:01,0:02.5\n")).lengths().tolist() == [24000]
    with pytest.raises(ValueError, match="'xmin' and 'xmax' seem to cut segments"):
        lw.read_audio(path := write("m.csv", rows.format("xmin,xmax")))
    assert lw.read_audio(path, columns={"start": "xmin", "end": "xmax"}).lengths().tolist() == [16000, 24000]


def test_transcripts_in_a_tree_of_their_own_or_a_nested_manifest(sound, write, tmp_path):
    sound("vctk/wav48/p1/p1_1.wav")
    write("vctk/txt/p1/p1_1.txt", "0 8000 Call Stella.")
    manifest = write("m.jsonl", '{"audio": {"path": "vctk/wav48/p1/p1_1.wav"}, "text": "Call Stella."}')
    assert texts(lw.read_audio(tmp_path / "vctk")) == texts(lw.read_audio(manifest)) == ["Call Stella."]


def test_a_kaldi_segment_counts_its_channel_from_0(sound, write):
    sound("r.wav", np.stack([0 * tone(), tone()], 1))
    write("segments", "u r 0 0.5 1\nv r 0 0.5 0\n"), write("utt2spk", "u ann\nv bob\n")
    dataset = lw.read_audio(write("wav.scp", "r r.wav\n"), columns={"label": "speaker"})
    assert [row["audio"].max() for row in dataset] == pytest.approx([0.5, 0], abs=0.01)
    assert texts(dataset, "label") == ["ann", "bob"]


def test_a_folder_is_a_class_only_where_nothing_else_can_be(sound, write, tmp_path):
    sound("one/data/a.wav")
    assert "label" not in lw.read_audio(tmp_path / "one").columns
    sound("two/s01/walk/a.wav"), sound("two/s02/run/b.wav")
    with pytest.raises(ValueError, match="may be 's01' or 'walk'.*pattern"):
        lw.read_audio(tmp_path / "two")
    assert texts(lw.read_audio(tmp_path / "two", pattern="{label}/*"), "label") == ["walk", "run"]
    sound("three/audio/a.wav"), write("three/meta/clips.csv", "filename,category\na.wav,dog\n")
    with pytest.raises(ValueError, match="holds manifests: 'meta/clips.csv'"):
        lw.read_audio(tmp_path / "three")


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("a.wav,txt/a.txt\n", "holds paths"),
        ("a.wav|yes|Mary Ann Smith\n", "may be 'yes' or 'Mary Ann Smith'"),
        ("a.wav,dog\na.wav,dog\n", "the transcript or a class"),
        ("path,said\na.wav,it is so\n", "'said' may hold the transcripts"),
    ],
)
def test_a_doubtful_transcript_is_asked_for(sound, write, content, reason):
    sound("a.wav")
    with pytest.raises(ValueError, match=reason):
        lw.read_audio(path := write("m.csv", content))
    assert "text" not in lw.read_audio(path, text=False).columns
    assert texts(lw.read_audio(path, columns={"text": 1}))[0] in content


def test_segments_have_distinct_ids_and_their_own_durations(sound, write):
    sound("a.wav", tone(3))
    rows = [{"duration": 1}] * 150 + [{"offset": 1, "duration": 0.5}]
    lines = "\n".join(json.dumps({"audio_filepath": "a.wav", "txt": "hi", **row}) for row in rows)
    dataset = lw.read_audio(write("m.jsonl", lines))
    assert dataset.lengths().tolist() == [16000] * 150 + [8000]
    assert len({row["id"] for row in dataset}) == 151
    assert texts(dataset)[0] == "hi"


@pytest.mark.parametrize("start", [0.2, 40])
def test_clips_are_not_cut_twice(sound, write, start):
    sound("a.wav", tone(3))
    path = write("m.csv", f"file,start,end,SPEAKER\na.wav,{start},{start + 3},ann\n")
    with pytest.raises(ValueError, match="may be cut already.*'start': None"):
        lw.read_audio(path)
    dataset = lw.read_audio(path, columns={"start": None})
    assert dataset.lengths().tolist() == [48000]
    assert sorted(dataset.columns) == ["audio", "end", "id", "speaker", "start"]


def test_a_name_is_never_taken_for_another_file(sound, write, tmp_path):
    sound("clips/a.wav"), sound("wav/a.wav")
    with pytest.raises(ValueError, match="may be any of.*root"):
        lw.read_audio(write("m.csv", "path,text\na.wav,hi\n"))
    with pytest.raises(ValueError, match="would both be"):
        lw.read_audio(write("m.csv", "path,text\n/s1/a.wav,hi\n/s2/a.wav,ho\n"), root=tmp_path / "wav")


def test_a_fairseq_list(sound, write, tmp_path):
    sound("x/1/a.flac"), sound("x/2/b.flac", tone(1)), write("train.wrd", "ONE\nTWO MORE\n")
    dataset = lw.read_audio(write("train.tsv", f"{tmp_path}/x\n1/a.flac\t8000\n2/b.flac\t16000\n"))
    assert (texts(dataset), dataset.lengths().tolist()) == (["ONE", "TWO MORE"], [8000, 16000])


def test_real_speakers_as_labels_and_lists_of_segments(data):
    dataset = lw.read_audio(data / "librispeech-mini", columns={"label": "speaker"})
    assert texts(dataset, "label") == [row["speaker"] for row in dataset]
    for path in "stm-rttm", "stm-rttm/sample.stm", "stm-rttm/sample.rttm":
        with pytest.raises(ValueError, match="is an STM, CTM or RTTM list"):
            lw.read_audio(data / path)


def test_a_manifest_of_empty_records(write):
    with pytest.raises(ValueError, match="line 1: the record is empty"):
        lw.read_audio(write("a.jsonl", "{}\n"))
