import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import lengthwise as lw


@pytest.mark.parametrize("transform", [lw.Jitter(), lw.Scale(), lw.TimeWarp()])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(), (3,)])
def test_padding_is_left_alone(transform, dtype, shape):
    values = np.random.default_rng(0).normal(size=(3, 30, *shape)).astype(dtype)
    batch = {"signal": values.copy(), "signal_lengths": np.array([30, 12, 0])}
    changed = transform(batch, np.random.default_rng(1))["signal"]
    assert changed.dtype == dtype
    assert np.array_equal(changed[1, 12:], values[1, 12:])
    assert np.array_equal(changed[2], values[2])
    assert (changed[1, :12] != values[1, :12]).mean() > 0.7


def test_the_size_of_jitter_and_scaling():
    rng, ones = np.random.default_rng(0), np.ones((2000, 5, 2), np.float32)
    assert lw.Jitter(std=0.5)({"signal": ones.copy()}, rng)["signal"].std() == pytest.approx(0.5, rel=0.05)
    scaled = lw.Scale(["past", "future"], 0.2)({"past": ones.copy(), "future": ones[:, :2].copy()}, rng)
    assert (scaled["past"] == scaled["future"][:, :1]).all()
    assert (scaled["past"].mean(), scaled["past"].std()) == pytest.approx((1, 0.2), rel=0.05)


def test_jitter_is_normal_and_independent():
    noise = lw.Jitter(std=2)({"signal": np.zeros((1, 200_001), np.float32)}, np.random.default_rng(0))["signal"][0]
    assert scipy.stats.kstest(noise / 2, "norm").pvalue > 0.01
    for lag in (1, 100_001):  # The two halves come of the same draws.
        assert abs(np.corrcoef(noise[:-lag], noise[lag:])[0, 1]) < 0.01
        assert abs(np.corrcoef(noise[:-lag] ** 2, noise[lag:] ** 2)[0, 1]) < 0.01


@given(st.lists(st.integers(0, 6), min_size=1, max_size=4), st.integers(1, 4))
def test_scale_against_numpy(lengths, channels):
    values = np.random.default_rng(0).standard_normal((len(lengths), 6, channels), np.float32)
    factors = np.random.default_rng(1).normal(1, 0.1, (len(lengths), channels)).astype(np.float32)
    expected = values.copy()
    for row, length in enumerate(lengths):
        expected[row, :length] *= factors[row]
    scaled = lw.Scale()({"signal": values, "signal_lengths": np.array(lengths)}, np.random.default_rng(1))
    assert np.array_equal(scaled["signal"], expected)


@given(st.integers(2, 40), st.integers(0, 5), st.integers(0, 99))
def test_time_warp_against_numpy(length, knots, seed):
    values = np.random.default_rng(0).normal(size=length)
    speeds = np.exp(np.random.default_rng(seed).normal(0, 0.4, knots + 2))
    steps = np.interp((np.arange(length - 1) + 0.5) / (length - 1), np.linspace(0, 1, knots + 2), speeds)
    places = np.append(0, steps.cumsum()) / steps.sum() * (length - 1)
    warped = lw.TimeWarp(std=0.4, knots=knots)({"signal": values[None].copy()}, np.random.default_rng(seed))
    assert np.allclose(warped["signal"][0], np.interp(places, np.arange(length), values))


def test_tags_move_with_their_samples():
    dataset = lw.from_rows({"signal": np.arange(float(n)), "tags": np.arange(n)} for n in (50, 20))
    batch = next(iter(lw.Loader(dataset, batch_size=2, order="sequential", transform=lw.TimeWarp(std=0.5))))
    assert batch["tags"][0].tolist() == np.rint(batch["signal"][0]).tolist() != list(range(50))
    assert batch["tags"][1, 20:].tolist() == [-100] * 30
