import itertools
import pickle

import numpy as np
import pytest
import scipy.signal
from helpers import contents
from hypothesis import given
from hypothesis import strategies as st
from speech.sounds import chirp, encoded

import lengthwise as lw
from lengthwise.signal import waveform

AUDIO = lw.Field("audio", rate=16000)
SPEEDS = lw.Speed(0.9, 1.0, 1.1)


def sounds(rows):
    made = lw.from_rows(
        {"audio": np.asarray(row, np.float32), "text": [3 + n % 4] * (1 + n % 9)} for n, row in enumerate(rows)
    )
    return made.with_fields({"audio": AUDIO})


SPEECH = sounds(chirp(seconds, seed=n) for n, seconds in enumerate(np.random.default_rng(0).uniform(0.1, 1, 60)))
NOISES = sounds([np.random.default_rng(1).normal(size=700), chirp(3)])


def decibels(signal, noise):
    return 10 * np.log10(np.mean(signal.astype(float) ** 2) / np.mean(noise.astype(float) ** 2))


@pytest.mark.parametrize("factor", [0.5, 0.9, 1.0, 1.1, 1.234])
def test_speed_moves_a_tones_pitch_and_its_length(factor):
    (row,) = sounds([np.sin(2 * np.pi * 1000 * np.arange(32000) / 16000)]).apply("audio", lw.Speed(factor))
    expected = np.sin(2 * np.pi * 1000 * factor * np.arange(round(32000 / factor)) / 16000)
    np.testing.assert_allclose(row["audio"][400:-400], expected[400:-400], atol=2e-3)


@given(
    st.lists(st.integers(0, 3000), min_size=1, max_size=5), st.sampled_from([0.1, 0.9, 0.95, 1.1, 7]), st.integers(0, 5)
)
def test_lengths_are_known_ahead(lengths, factor, epoch):
    effects = lw.Speed(factor, 1), lw.Crop(0.1), lw.Noise(NOISES), lw.Reverb(NOISES), lw.Gain(), lw.LogMel("kaldi")
    for count in range(1, len(effects) + 1):
        view = sounds(map(np.ones, [*lengths, 1])).apply("audio", *effects[:count]).drawn((3, epoch))
        assert [len(view[row]["audio"]) for row in range(len(view))] == view.lengths("audio").tolist()


@pytest.mark.parametrize("is_kept", [True, False])
def test_noise_has_the_ratio_that_was_asked_for(write, tmp_path, monkeypatch, is_kept):
    write("noise/a.flac", encoded(chirp(0.05))), write("noise/b.mp3", encoded(chirp(5), "mp3"))
    monkeypatch.setattr(waveform, "_KEPT_SAMPLES", 1 << 26 if is_kept else 0)

    def ratios(**options):
        noisy = SPEECH.apply("audio", lw.Noise(lw.read_audio(tmp_path / "noise"), **options))
        pairs = [(clean["audio"], row["audio"] - clean["audio"]) for clean, row in zip(SPEECH, noisy)]
        return [decibels(*pair) for pair in pairs if pair[1].any()]

    assert ratios(snr=7) == pytest.approx([7] * 60, abs=0.01)
    found = ratios(snr=(10, 20), p=0.5)
    assert 20 < len(found) < 40 and 10 <= min(found) < 12 and 18 < max(found) <= 20


def test_a_short_noise_goes_round_and_a_silent_one_adds_nothing():
    clean = sounds([np.ones(10)])
    added = clean.apply("audio", lw.Noise(sounds([[1, 2, 3]]), 0))[0]["audio"] - 1
    assert sorted(added[:3] / added.min()) == pytest.approx([1, 2, 3]) and added[:7] == pytest.approx(added[3:])
    assert (clean.apply("audio", lw.Noise(sounds([[0, 0]])))[0]["audio"] == 1).all()


def test_reverb_is_scipys_convolution_from_the_peak_at_the_same_power():
    response = np.random.default_rng(0).normal(0, 0.1, 4000) * np.exp(-np.arange(4000) / 900)
    response[37] = -1
    for clean, row in zip(SPEECH, SPEECH.apply("audio", lw.Reverb(sounds([response])))):
        expected = scipy.signal.convolve(clean["audio"], response, method="direct")[37:][: len(clean["audio"])]
        np.testing.assert_allclose(row["audio"], expected * 10 ** (decibels(clean["audio"], expected) / 20), atol=1e-5)


@given(st.integers(1, 9000), st.integers(1, 2500), st.floats(0, 1, exclude_max=True))
def test_convolving_in_blocks(length, taps, peak):
    random, first = np.random.default_rng(length), int(peak * taps)
    samples, response = random.standard_normal(length, np.float32), random.standard_normal(taps, np.float32)
    expected = np.convolve(samples.astype(float), response)[first:][:length]
    np.testing.assert_allclose(waveform._convolved(samples, response, first), expected, atol=2e-4)


@pytest.mark.parametrize("codec", ["wav", "flac", "mp3", "ogg", "opus", "m4a"])
def test_a_crop_of_a_recording_is_that_of_its_samples(write, codec):
    paths = [write(f"{n}.{codec}", encoded(chirp(seconds), codec)) for n, seconds in enumerate([4, 0.3, 2.5])]
    kept, decoded = (lw.read_audio(paths, text=False, store=store) for store in ("encoded", "samples"))
    assert kept.apply("audio", lw.Crop(0.5)).lengths().tolist() == np.minimum(kept.lengths(), 8000).tolist()
    for one, other in zip(kept.apply("audio", lw.Crop(0.5)), decoded.apply("audio", lw.Crop(0.5)), strict=True):
        np.testing.assert_allclose(one["audio"], other["audio"], atol=0 if codec in ("wav", "flac") else 1e-4)


def test_a_function_may_be_annotated_with_names_that_only_a_type_checker_imports():
    def shift(values: Samples, rng: Generator) -> Samples:  # noqa: F821
        return values + rng.uniform(1, 2)

    assert 1 <= sounds([[0.0]]).apply("audio", shift)[0]["audio"][0] <= 2


def test_gain_crop_features_and_functions():
    ramps = sounds([np.arange(1, 3001)] * 50)
    gains = [20 * np.log10(row["audio"][0]) for row in ramps.apply("audio", lw.Gain((-3, 9)))]
    assert -3 <= min(gains) < -2 and 8 < max(gains) <= 9
    crops = [row["audio"] for row in ramps.apply("audio", lw.Crop(0.1))]
    assert all((crop == crop[0] + np.arange(1600)).all() for crop in crops) and len({crop[0] for crop in crops}) > 40
    features = SPEECH.apply("audio", lw.LogMel(n_mels=20))
    assert np.array_equal(features[5]["audio"], lw.LogMel(n_mels=20)(SPEECH[5]["audio"]))
    assert lw.LogMel.of(features).n_mels == 20 and features.apply("audio", lw.Crop(0.05))[0]["audio"].shape == (5, 20)
    own = ramps.apply("audio", np.negative, lambda x, rng: np.stack([x, x + rng.random()], 1))
    assert own[0]["audio"].dtype == np.float32 and own[0]["audio"][0, 0] == -1 and ramps[0]["audio"][0] == 1
    assert len({row["audio"][0, 1] for row in own}) == 50


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SPEECH.apply("audio", lambda x: x[::2]), "must keep the length"),
        (lambda: SPEECH.apply("audio", lw.LogMel(), SPEEDS), "before any features"),
        (lambda: SPEECH.apply("audio", lw.LogMel(sample_rate=8000)), "at 16000 Hz"),
        (
            lambda: SPEECH.apply("audio", lw.Noise(NOISES.with_fields({"audio": lw.Field(rate=8000)}))),
            "sample_rate=16000",
        ),
        (lambda: SPEECH.apply("audio", SPEEDS).map(dict), "before `apply`"),
        (lambda: lw.Loader(SPEECH.apply("audio", SPEEDS), lw.Windows("audio", 9), batch_size=1), "must not change"),
        (lambda: lw.Loader(SPEECH.apply("audio", SPEEDS), max_seconds=1), "up to 1.1.* s.*max_seconds=1"),
        (lambda: lw.Loader(SPEECH, lw.Padded("text"), max_seconds=1), "has a rate"),
        (lambda: lw.Loader(SPEECH, batch_size=2, pad_to_multiple=8, transform=lw.LogMel().on()), "would count samples"),
        (lambda: lw.fits_ctc(SPEECH, subsampling=4), "holds samples"),
        (lambda: lw.Speed(), "factors"),
        (lambda: lw.Gain(-6, 6), "p is the share"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


AUGMENTED = SPEECH.apply("audio", SPEEDS, lw.Noise(NOISES, p=0.5), lw.Gain(), lw.LogMel(n_mels=8))


def batches_of(loader):
    return [batch for each in loader for batch in (each if isinstance(each, lw.Step) else [each])]


def by_row(*loaders):
    batches = [batch for loader in loaders for batch in batches_of(loader)]
    rows = itertools.chain(*(zip(each["row_number"], each["audio"], each["audio_lengths"]) for each in batches))
    return {row: values[:length].tobytes() for row, values, length in rows if row >= 0}


def test_draws_depend_on_the_seed_the_epoch_and_the_row_alone():
    options = {"seed": 5, "keep": "row_number"}
    plain = lw.Loader(AUGMENTED, batch_size=7, **options)
    ranks = [lw.Loader(AUGMENTED, max_seconds=3, rank=rank, world_size=2, threads=2, **options) for rank in range(2)]
    others = [
        [lw.Steps(AUGMENTED, size=16, **options)],
        [lw.Loader(AUGMENTED, max_tokens=400, max_shapes=2, **options)],
    ]
    epochs = []
    for _ in range(3):
        epochs.append(by_row(plain))
        assert all(by_row(*loaders) == epochs[-1] for loaders in [ranks, *others])
    assert all(len({len(epoch[row]) for epoch in epochs}) == 3 for row in range(60))  # Each row had each speed.
    assert all(by_row(plain)[row] != epochs[0][row] for row in range(3))
    assert by_row(lw.Loader(AUGMENTED, batch_size=7, keep="row_number")) != epochs[0]
    view = by_row(lw.Loader(lw.concat(AUGMENTED.select([9, 4]), AUGMENTED.select([2])), batch_size=2, **options))
    assert view == {0: epochs[0][9], 1: epochs[0][4], 2: epochs[0][2]}


@pytest.mark.parametrize("options", [{}, {"order": "shuffle"}, {"weights": np.arange(60) % 3}, {"size": 20}])
def test_budgets_len_and_order_hold_in_frames_and_a_run_resumes(options):
    def make():
        kind = lw.Steps if "size" in options else lw.Loader
        return kind(AUGMENTED, lw.Transducer(max_lattice=2000), max_seconds=4, seed=1, **options)

    loader = make()
    for _ in range(4):
        every = list(loader)
        assert len(every) == len(loader)
        for batch in batches_of(every):
            rows, frames, _ = batch["audio"].shape
            assert rows * frames <= 400 and rows * frames * batch["predictor_inputs"].shape[1] <= 2000
            assert batch["host_audio_lengths"] == sorted(batch["host_audio_lengths"], reverse=True)
            assert frames == batch["host_audio_lengths"][0]
    running = iter(loader)
    next(running)
    assert contents(batches_of(pickle.loads(pickle.dumps(loader)))) == contents(batches_of(running))


def test_a_rank_without_a_row_gets_filler(write):
    speech = lw.read_audio(write("a.mp3", encoded(chirp(1), "mp3")))
    speech = speech.apply(
        "audio", SPEEDS, lw.Crop(2), lw.Noise(NOISES), lw.Reverb(NOISES), lw.Gain(), np.abs, lw.LogMel()
    )
    (batch,) = batches_of(lw.Steps(speech, size=2, rank=1, world_size=2, transform=lw.SpecAugment()))
    assert batch["audio_lengths"].tolist() == [0] and batch["audio"].size and not batch["audio"].any()


def test_frames_are_what_shapes_multiples_ctc_and_statistics_go_by():
    loader = lw.Loader(AUGMENTED, max_tokens=400, max_shapes=3, pad_to_multiple=8)
    shapes = {batch["audio"].shape for _ in range(4) for batch in loader}
    assert len(shapes) <= 3 and not any(frames % 8 for _, frames, _ in shapes)
    needed = 2 * SPEECH.lengths("text") - 1
    shortest = lw.LogMel().frames(np.round(SPEECH.lengths("audio") / 1.1).astype(int))
    assert lw.fits_ctc(AUGMENTED, subsampling=4).tolist() == (shortest // 4 >= needed).tolist()
    frames = np.concatenate([row["audio"] for row in AUGMENTED])
    np.testing.assert_allclose(lw.Normalize(AUGMENTED, "audio").mean, frames.mean(axis=0), atol=1e-4)
