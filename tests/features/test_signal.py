import math

import numpy as np
import pytest
from helpers import contents
from hypothesis import given
from hypothesis import strategies as st

import lengthwise as lw
from lengthwise.signal import mel, spectra

STYLES = ["torchaudio", "whisper", "kaldi", "librosa"]


def reference(features, samples):
    size, n_fft, style = features.win_length, features.n_fft, features.style
    window = mel.window(features.window, size)
    if style != "kaldi":
        samples = np.pad(samples, n_fft // 2, "constant" if style == "librosa" else "reflect")
        window, size = np.pad(window, ((n_fft - size) // 2, (n_fft - size + 1) // 2)), n_fft
    frames = [samples[at : at + size] for at in range(0, len(samples) - size + 1, features.hop_length)]
    if style == "kaldi":
        frames = [(f - f.mean()) - 0.97 * (np.append(f[0], f[:-1]) - f.mean()) for f in frames]
    bank = mel.filter_bank(style, features.n_mels, n_fft, 16000, features.f_min, 8000)
    return [
        bank @ np.abs(np.fft.rfft(frame * window, n_fft)) ** 2 for frame in frames[: -1 if style == "whisper" else None]
    ]


@given(st.sampled_from(STYLES), st.integers(1, 3000), st.integers(20, 41), st.integers(0, 9), st.integers(1, 50))
def test_mel_power_matches_plain_python(style, count, size, extra, hop):
    features = lw.LogMel(style, 5, win_length=size, n_fft=size + extra, hop_length=hop, log="none")
    samples = np.random.default_rng(count).standard_normal(count)
    expected = np.reshape(reference(features, samples), (-1, 5))
    assert features(samples).shape == expected.shape and np.allclose(features(samples), expected, 1e-3, 1e-4)


def test_logs_and_waveform_normalisation():
    samples = np.random.default_rng(0).standard_normal(4000) / 50
    power = lw.LogMel(log="none")(samples)
    for log, expected in {"ln": np.log(power), "log1p": np.log1p(power), "db": 10 * np.log10(power)}.items():
        assert np.allclose(lw.LogMel(log=log)(samples), expected, atol=1e-4)
    assert np.allclose(lw.LogMel(normalize=True)(samples), lw.LogMel(normalize=True)(9 * samples + 1), atol=1e-2)
    with pytest.raises(ValueError, match="mono samples"):
        lw.LogMel()(np.zeros((2, 800)))


@pytest.mark.parametrize("style", STYLES)
def test_a_quiet_clip_has_the_same_features_beside_a_loud_one(style):
    random, features = np.random.default_rng(0), lw.LogMel(style, normalize=style == "kaldi")
    clips = [random.standard_normal(9000).astype(np.float32), random.standard_normal(900).astype(np.float32) / 1e4]
    dataset = lw.from_rows({"audio": clip, "text": [3]} for clip in clips)
    batch = next(iter(lw.Loader(dataset, lw.Transducer(), batch_size=2, transform=features.on("audio"))))
    alone = features(clips[1])
    assert batch["host_audio_lengths"] == batch["audio_lengths"].tolist() == [batch["audio"].shape[1], len(alone)]
    assert np.array_equal(batch["audio"][1, : len(alone)], alone) and not batch["audio"][1, len(alone) :].any()


@given(
    st.lists(st.integers(0, 300), min_size=1, max_size=5),
    st.sampled_from([(), (3,), (2, 5)]),
    st.sampled_from(["f2", "f4", "f8", "i2"]),
)
def test_normalize(lengths, shape, dtype):
    random = np.random.default_rng(0)
    rows = [(random.standard_normal((length, *shape)) * 9 + 500).astype(dtype) for length in [9, *lengths]]
    dataset, whole = lw.from_rows({"x": row} for row in rows), np.concatenate(rows).astype(float)
    normalize = lw.Normalize(dataset, "x")
    assert np.allclose(normalize.mean, whole.mean(axis=0)) and np.allclose(normalize.std, whole.std(axis=0))
    batch = next(iter(lw.Loader(dataset, batch_size=9, order="sequential", transform=normalize)))
    for row, found in zip(rows, batch["x"]):
        assert (
            np.allclose(found[: len(row)], (row - normalize.mean) / normalize.std, atol=5e-3)
            and not found[len(row) :].any()
        )


def test_a_constant_channel_becomes_zero():
    dataset = lw.from_rows([{"x": np.full((9, 1), 0.1, np.float32)}])
    assert not next(iter(lw.Loader(dataset, batch_size=1, transform=lw.Normalize(dataset))))["x"].any()


@given(st.lists(st.integers(0, 80), min_size=1, max_size=6), st.sampled_from(["f2", "f4"]))
def test_spec_augment_masks_whole_bands_and_stretches_inside_each_row(lengths, dtype):
    dataset = lw.from_rows({"audio": np.ones((length, 16), dtype)} for length in [80] * 4 + lengths)
    loader = lw.Loader(dataset, batch_size=10, order="sequential", transform=lw.SpecAugment(freq_width=3, fill=-5))
    batch = next(iter(loader))
    for found, length in zip(batch["audio"], batch["audio_lengths"]):
        masked = found[:length] == -5
        frames, bins = masked.all(axis=1), masked.all(axis=0)
        assert np.array_equal(found[:length], np.where(frames[:, None] | bins, -5, 1)) and not found[length:].any()
        assert frames.sum() <= 0.4 * length and (not length or bins.sum() <= 6)
    assert (batch["audio"] == -5).any() and contents(loader) != contents([batch])


def test_spec_augment_fills_with_the_rows_own_level():
    dataset = lw.from_rows({"audio": np.full((length, 8), level, np.float32)} for length, level in [(90, -7), (20, 3)])
    assert contents(lw.Loader(dataset, batch_size=2, transform=lw.SpecAugment())) == contents(
        lw.Loader(dataset, batch_size=2)
    )


@given(st.lists(st.floats(2.0**-126, width=32) | st.just(math.nan)))
def test_the_log_kernel(values):
    found = np.array(values, np.float32)
    spectra.log(found, np.float32(2))
    np.testing.assert_allclose(found, [2 * math.log(value) for value in values], 3e-7, 1e-7)
