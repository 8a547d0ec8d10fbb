import json
import pickle

import numpy as np
import pyarrow as pa
import pytest
import soundfile
from helpers import command, contents, texts
from speech.sounds import CODECS, chirp, encoded, size_of

import lengthwise as lw
from lengthwise.data.audio import pieces


def segments(write, name, spans):
    lines = [{"audio": name, "offset": start, "duration": stop - start, "text": f"{start}"} for start, stop in spans]
    return write("m.jsonl", "\n".join(map(json.dumps, lines)))


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("rate", [None, 8000])
def test_every_way_of_storing_gives_the_same_samples(write, tmp_path, codec, rate):
    for number in range(3):
        write(f"in/{number}.{codec}", encoded(chirp(4 + number, 48000, number), codec, 48000))
    read = {}
    for store in (None, "paths", "samples"):
        lw.read_audio(tmp_path / "in", sample_rate=rate, store=store, out=tmp_path / f"{store}")
        read[store] = lw.verify(tmp_path / f"{store}")
    rows = [row["audio"] for row in read["samples"]]
    assert [len(row) for row in rows] == read[None].lengths().tolist()
    assert read[None].seconds() == pytest.approx([4, 5, 6], abs=0.05)
    for dataset in (read[None], read["paths"], pickle.loads(pickle.dumps(lw.read_audio(tmp_path / "in", None, rate)))):
        batch = next(iter(lw.Loader(dataset, batch_size=3, order="sequential", threads=2)))
        assert all(np.array_equal(found[: len(row)], row) for found, row in zip(batch["audio"], rows))
    assert size_of(tmp_path / "None") < 1.05 * size_of(tmp_path / "in") and size_of(tmp_path / "paths") < 8000
    if rate is None:
        assert np.corrcoef(rows[0][:96000], chirp(4, 48000)[:96000])[0, 1] > 0.95


@pytest.mark.parametrize("store", ["encoded", "paths", "samples"])
@pytest.mark.parametrize(
    ("codec", "rate", "options", "tolerance"),
    [
        *[(codec, 16000, {}, 0) for codec in ("wav", "flac")],
        *[("mp3", rate, {}, 1e-6) for rate in (8000, 16000, 44100)],
        ("mp3", 32000, {"bitrate_mode": "CONSTANT", "compression_level": 0.99}, 1e-6),
        ("headerless.mp3", 22050, {"bitrate_mode": "VARIABLE", "compression_level": 0.3}, 1e-6),
        ("ogg", 16000, {}, 1e-6),
        ("opus", 48000, {}, 1e-3),
        ("webm", 48000, {}, 1e-3),
        ("m4a", 44100, {}, 0.1),  # Its decoder fills some bands with random noise.
    ],
)
def test_a_segment_is_the_same_slice_of_the_whole_decode(write, capfd, store, codec, rate, options, tolerance):
    sound = np.stack([chirp(12, rate), chirp(12, rate, 1)], 1) if rate == 32000 else chirp(12, rate)
    data = encoded(sound, codec.rpartition(".")[2], rate, **options)
    if codec.startswith("headerless"):
        data = b"ID3\3\0\0\0\0\1\0" + b"\xff" * 128 + data[data.index(data[:2], data.index(b"Xing") + 150) :]
    whole = lw.read_audio(write(f"a.{codec}", data))
    rate, samples = whole.field("audio").rate, whole[0]["audio"]
    spans = [(start / 2, start / 2 + 1) for start in np.random.default_rng(0).permutation(23)]
    for row, (start, stop) in zip(lw.read_audio(segments(write, f"a.{codec}", spans), store=store), spans, strict=True):
        np.testing.assert_allclose(
            row["audio"], samples[round(start * rate) : round(stop * rate)], rtol=0, atol=tolerance
        )
    assert not capfd.readouterr().err


@pytest.mark.parametrize("codec", ["flac", "mp3", "opus", "webm"])
def test_a_window_decodes_little_more_than_itself(write, monkeypatch, codec):
    path = write(f"a.{codec}", encoded(chirp(30, 48000), codec, 48000))
    datasets = [lw.read_audio(path, store=store) for store in ("samples", "encoded")]
    work, decoded = [], pieces.decoded
    monkeypatch.setattr(
        pieces, "decoded", lambda each, data: work.extend(each["skip"] + each["frames"]) or decoded(each, data)
    )
    for layout in (lw.Windows("audio", 7000, 90_000, pad_last=True), lw.Forecast("audio", 100, 30, 99_999)):
        views = (lw.concat(each.split_time(0.3)[1], each.select([0])) for each in datasets)
        for expected, found in zip(*(lw.Loader(view, layout, batch_size=8) for view in views), strict=True):
            assert all(np.allclose(found[name], values, atol=1e-3) for name, values in expected.items())
    assert codec == "webm" or max(work) < 60_000


def test_a_long_stereo_mp3_has_no_seams(write):
    path = write("a.mp3", encoded(np.stack([chirp(50, 44100), chirp(50, 44100, 1)], 1), "mp3", 44100))
    np.testing.assert_allclose(lw.read_audio(path)[0]["audio"], soundfile.read(path)[0].mean(axis=1), atol=1e-6)


def test_a_late_segment_of_an_mp3_decodes_little_more_than_itself(write, monkeypatch):
    write("a.mp3", encoded(chirp(120), "mp3"))
    work, decoded = [], pieces.decoded
    monkeypatch.setattr(pieces, "decoded", lambda each, data: work.extend(each["skip"]) or decoded(each, data))
    dataset = lw.read_audio(segments(write, "a.mp3", [(start, start + 1) for start in range(119, 0, -7)]))
    assert len(contents(dataset)) == 17 and max(work) < 16000


def test_segments_share_their_recording_wherever_they_are_saved(write, tmp_path):
    size = sum(write(f"{name}.flac", encoded(chirp(30, seed=name))).stat().st_size for name in range(2))
    lines = [{"audio": f"{n % 2}.flac", "offset": n % 23, "duration": 0.1 + n % 5, "text": "a"} for n in range(150)]
    manifest = write("m.jsonl", "\n".join(map(json.dumps, lines)))
    options = {"min_seconds": 1, "max_seconds": 4, "shard_bytes": 400_000}
    dataset = lw.read_audio(manifest, out=tmp_path / "s0", **options)
    expected = lw.read_audio(manifest, store="samples", **options)
    assert dataset.left_out == {"clips below min_seconds": 30, "clips above max_seconds": 30}
    for name in range(2):
        (tmp_path / f"{name}.flac").unlink()
    view = dataset.select(slice(None, 9, -1))
    saved = [
        view.save(tmp_path / "s1", shard_bytes=400_000),
        view.map(lambda row: {"peak": row["audio"].max()}, out=tmp_path / "s2"),
        lw.concat(view.select(range(40)), view.select(range(40, 80))).save(tmp_path / "s3"),
    ]
    for each in saved:
        assert all(np.array_equal(each[row]["audio"], expected[-1 - row]["audio"]) for row in range(80))
    assert all(size < size_of(tmp_path / f"s{number}") < 1.06 * size for number in range(4))


def test_stating_another_rate_changes_no_sample(write, tmp_path):
    dataset = lw.read_audio(write("a.flac", encoded(chirp(1))))
    for field in (lw.Field("audio", rate=8000), lw.Field("audio")):
        stated = dataset.with_fields({"audio": field})
        for view in (stated, stated.select([0]), lw.concat(stated, dataset) if field.rate is None else stated):
            assert np.array_equal(view.save(tmp_path / "s", overwrite=True)[0]["audio"], dataset[0]["audio"])
        assert np.array_equal(
            dataset.map(lambda row: {"n": 1}, fields={"audio": field})[0]["audio"], dataset[0]["audio"]
        )


def test_a_file_that_has_changed_or_gone_is_named(write, tmp_path):
    small, large = write("in/a.wav", encoded(chirp(1), "wav")), write("in/b.wav", encoded(chirp(140), "wav"))
    dataset = lw.read_audio(tmp_path / "in", store="paths")
    for row, path in enumerate([small, large]):
        data = bytearray(path.read_bytes())
        data[20_000] ^= 1
        path.write_bytes(data)
        with pytest.raises(ValueError, match=f"{path.name}' has changed"):
            dataset[row]
    small.unlink()
    with pytest.raises(FileNotFoundError, match="a.wav' is gone"):
        next(iter(lw.Loader(dataset.select([0]), batch_size=1)))


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("share", [0.01, 0.5, 0.9])
def test_a_file_that_is_cut_short_is_named_or_counted(write, tmp_path, codec, share):
    data = encoded(chirp(6, 48000), codec, 48000)
    write(f"in/a.{codec}", data), write(f"in/b.{codec}", data[: int(share * len(data))])
    with pytest.raises(ValueError, match=f"b.{codec}.*on_error='skip'"):
        lw.read_audio(tmp_path / "in")
    assert lw.read_audio(tmp_path / "in", on_error="skip").left_out == {"bad clips": 1}


@pytest.mark.parametrize("codec", ["flac", "mp3", "ogg", "opus", "m4a"])
def test_a_file_with_a_hole_is_named(write, codec):
    data = bytearray(encoded(chirp(20, 48000), codec, 48000))
    data[len(data) // 2 : len(data) // 2 + 9000] = bytes(9000)
    with pytest.raises(ValueError, match=f"a.{codec}"):
        lw.read_audio(write(f"a.{codec}", bytes(data)))


def test_a_playlist_is_not_followed(write):
    write("a.wav", encoded(chirp(1), "wav"))
    with pytest.raises(ValueError, match="cannot be decoded"):
        lw.read_audio(write("b.m4a", "ffconcat version 1.0\nfile a.wav\n"))


def test_corpora_whose_other_columns_differ_are_joined(write, tmp_path):
    write("a.flac", encoded(chirp(1))), write("b.mp3", encoded(chirp(2), "mp3"))
    one = lw.read_audio(write("a.csv", "path,text,accent,age\na.flac,hi,x,30\n"), out=tmp_path / "a")
    other = write("b.csv", "path,text,votes,age\nb.mp3,yo,3,forties\n")
    for store in ("encoded", "paths", "samples"):
        both = pickle.loads(pickle.dumps(lw.concat(one, lw.read_audio(other, store=store))))
        assert texts(both) == ["hi", "yo"] and np.array_equal(both[0]["audio"], one[0]["audio"])
        assert [(row["accent"], row["votes"], row["age"]) for row in both] == [("x", None, "30"), (None, 3, "forties")]
        assert next(iter(lw.Loader(both, lw.Transducer(), batch_size=2)))["audio_lengths"].tolist() == [32000, 16000]
    silent = lw.read_audio(tmp_path / "a.flac")
    with pytest.raises(ValueError, match="Only some datasets have the sequences 'text'.*columns"):
        lw.concat(one, silent)
    assert lw.concat(one, silent, columns="audio").columns == ["audio"]


def test_the_command_and_other_programs_read_an_encoded_store(write, tmp_path):
    path = write("a.flac", encoded(chirp(1)))
    assert command("prepare", "audio", path, tmp_path / "s", "--max-seconds", 2).returncode == 0
    assert "encoded" in command("info", tmp_path / "s").stdout
    assert "max_seconds=9" in command("plan", tmp_path / "s", "--max-seconds", 9).stdout
    table = pa.ipc.open_file(next((tmp_path / "s").glob("*.arrow"))).read_all()
    assert table["audio"][0]["bytes"].as_py() == path.read_bytes()
    with pytest.raises(ValueError, match="Open the store with `load`"):
        lw.from_arrow(table)
    with pytest.raises(ValueError, match="keeps the audio as it is"):
        lw.read_audio(path, lw.LogMel(), store="encoded")


@pytest.mark.parametrize("is_interleaved", [False, True])
@pytest.mark.parametrize("budget", [{"batch_size": 7}, {"max_seconds": 1}])
def test_segments_of_shared_recordings_stream(write, tmp_path, is_interleaved, budget):
    for number in range(40):
        soundfile.write(write(f"{number}.flac", b""), np.random.default_rng(number).uniform(-0.5, 0.5, 8000), 8000)
    cuts = [(number, at) for number in range(40) for at in range(4)]
    cuts.sort(key=lambda cut: cut[is_interleaved])
    lines = "".join(f"{number}.flac,{at / 4},{at / 4 + 0.1 + number / 400}\n" for number, at in cuts)
    local = lw.read_audio(write("clips.csv", "path,start,end\n" + lines), out=tmp_path / "s", shard_bytes=50_000)
    found = []
    for dataset in (local, lw.load(tmp_path / "s", cache_bytes=200_000)):
        features = dataset.apply("audio", lw.Speed(0.9, 1.1), lw.Gain())
        batches = lw.Loader(features, lw.Padded("audio"), keep="id", **budget)
        rows = (row for batch in batches for row in zip(batch["id"], batch["audio"], batch["audio_lengths"]))
        found.append({id: audio[:length].tobytes() for id, audio, length in rows})
    assert len(found[0]) == 160 and found[0] == found[1]
    assert dataset.select([150, 3]).save(tmp_path / "some").to_arrow().equals(local.select([150, 3]).to_arrow())
