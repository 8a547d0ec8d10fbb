"""Effects on the samples of a recording, for `Dataset.apply`."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from lengthwise.base.cached import cached_property
from lengthwise.base.checks import brief, optional
from lengthwise.base.jit import float_kernel
from lengthwise.data import arrays
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.audio.column import SAMPLES
from lengthwise.data.audio.pieces import resampled, resampled_length
from lengthwise.data.column import Column
from lengthwise.data.dataset import Dataset
from lengthwise.data.effects import Draws, Effect, rate_of
from lengthwise.data.field import Field

Range = float | tuple[float, float]  # One value, or the bounds of a uniform draw.
_KEPT_SAMPLES = 1 << 26  # Noises and room responses up to 256 MiB are decoded only once.
_SHORTEST_BLOCK = 1024


def _bounds(name: str, given: Range) -> tuple[float, float]:
    bounds = np.ravel(given)
    if bounds.dtype.kind not in "iuf" or len(bounds) not in (1, 2) or not -200 <= bounds[0] <= bounds[-1] <= 200:
        raise ValueError(f"{name} must be a number of decibels, or the lowest and the highest, got {brief(given)}")
    return float(bounds[0]), float(bounds[-1])


def _check_chance(p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"p is the share of rows that are changed, from 0 to 1, got {p!r}")


class _OnSamples(Effect):
    def result(self, column: Column) -> tuple[pa.DataType, Field]:
        rate_of(column, self)
        return SAMPLES, column.stated

    def run(self, rows: list[np.ndarray], draws: Draws, field: Field) -> list[np.ndarray]:
        return self._run([row.astype(np.float32, copy=False) for row in rows], draws)

    def _run(self, rows: list[np.ndarray], draws: Draws) -> list[np.ndarray]:
        raise NotImplementedError


@dataclass(frozen=True, init=False)
class Speed(_OnSamples):
    """Play a row faster or slower, which moves its pitch too. Each row takes the `factors` in turn, epoch by epoch."""

    factors: tuple[float, ...]

    def __init__(self, *factors: float) -> None:
        given = np.ravel(factors)
        if given.dtype.kind not in "iuf" or not 0 < len(given) <= 32 or not (0.1 <= given.min() <= given.max() <= 10):
            raise ValueError(f"Give up to 32 factors from 0.1 to 10, as in Speed(0.9, 1.0, 1.1), not {brief(factors)}")
        object.__setattr__(self, "factors", tuple(map(float, given)))

    @property
    def choices(self) -> int:
        return len(self.factors)

    def lengths(self, lengths: np.ndarray, choices: np.ndarray, field: Field) -> np.ndarray:
        return np.maximum(resampled_length(lengths, np.array(self.factors)[choices], 1), lengths > 0)

    def _run(self, rows: list[np.ndarray], draws: Draws) -> list[np.ndarray]:
        lengths = self.lengths(np.array(list(map(len, rows))), draws.choices, Field()).tolist()
        factors = [self.factors[choice] for choice in draws.choices.tolist()]
        # Whole rates let the resampler see that their ratio is a simple one.
        return [resampled(row, round(1e5 * factor), 1e5, length) for row, factor, length in zip(rows, factors, lengths)]


@dataclass(frozen=True)
class Gain(_OnSamples):
    """Make a share `p` of the rows louder or quieter, by `db` decibels. Nothing is clipped."""

    db: Range = (-6, 6)
    p: float = 1

    def __post_init__(self) -> None:
        _bounds("db", self.db)
        _check_chance(self.p)

    def _run(self, rows: list[np.ndarray], draws: Draws) -> list[np.ndarray]:
        gains = 10 ** (draws.uniform(1, *_bounds("db", self.db)) / 20)
        for at in np.flatnonzero(draws.uniform(0) < self.p):
            rows[at] *= np.float32(gains[at])
        return rows


@dataclass(frozen=True)
class Crop(Effect):
    """Keep a random stretch of `seconds` of each longer row, of samples or of features. Transcripts are not cut."""

    seconds: float

    def _steps(self, field: Field) -> int:
        steps = round(self.seconds * (field.step_rate or 0))
        if steps < 1:
            raise ValueError(f"Crop needs a column with a rate, and at least one step of it; got {self.seconds!r} s.")
        return steps

    def result(self, column: Column) -> tuple[pa.DataType, Field]:
        self._steps(column.field)
        return column.type, column.stated

    def lengths(self, lengths: np.ndarray, choices: np.ndarray, field: Field) -> np.ndarray:
        return np.minimum(lengths, min(self._steps(field), (1 << 31) - 1))

    def _read(self, column: Column, rows: np.ndarray, draws: Draws) -> list[np.ndarray]:
        """Only the stretch is copied, or decoded."""
        lengths = column.lengths[rows].astype(np.int64)
        counts = self.lengths(lengths, draws.choices, column.field)
        starts = draws.uniform(0) * (lengths - counts + 1)
        return column.stretches(rows, starts.astype(np.int64), counts)

    def run(self, rows: list[np.ndarray], draws: Draws, field: Field) -> list[np.ndarray]:
        return rows


class _WithSounds(_OnSamples):
    """An effect that draws from a dataset of other sounds."""

    dataset: Dataset
    p: float

    def _check(self) -> None:
        _check_chance(self.p)
        if not isinstance(self.dataset, Dataset):
            raise TypeError(f"Give a dataset, such as read_audio(folder, text=False), not {brief(self.dataset)}")
        rate_of(self.dataset.sequence(), self)
        if not len(self.dataset) or not self.dataset.lengths().all():
            raise ValueError(f"{type(self).__name__} needs at least one sound, and none that is empty.")

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_sounds"}

    def result(self, column: Column) -> tuple[pa.DataType, Field]:
        rate, own_rate = rate_of(column, self), self.dataset.sequence().field.rate
        if rate != own_rate:
            raise ValueError(
                f"The audio is at {rate:g} Hz, and the sounds of {type(self).__name__} at {own_rate:g} Hz. Read those "
                f"with sample_rate={rate:g}."
            )
        return super().result(column)

    @cached_property
    def _sounds(self) -> Column:
        column = self.dataset.sequence()
        is_small = column.lengths.sum(dtype=np.int64) <= _KEPT_SAMPLES
        return ArrowColumn(arrays.whole_array(column.arrow()).cast(SAMPLES)) if is_small else column

    def _chosen(self, rows: list[np.ndarray], draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        """The places of the rows to change, and the sound for each."""
        places = np.flatnonzero((draws.uniform(0) < self.p) & np.array(list(map(len, rows)), bool))
        return places, draws.uniform(1, 0, len(self.dataset))[places].astype(np.int64)


@dataclass(frozen=True)
class Noise(_WithSounds):
    """Add a random stretch of a random row of `dataset`, at a signal-to-noise ratio of `snr` decibels.

    The ratio is that of the two powers over the whole row. A noise that is too short is repeated. A share `p` of the
    rows gets any.
    """

    dataset: Dataset
    snr: Range = (10, 20)
    p: float = 1

    def __post_init__(self) -> None:
        _bounds("snr", self.snr)
        self._check()

    def _run(self, rows: list[np.ndarray], draws: Draws) -> list[np.ndarray]:
        places, sounds = self._chosen(rows, draws)
        lengths = self._sounds.lengths[sounds].astype(np.int64)
        counts = np.minimum(lengths, [len(rows[at]) for at in places]).astype(np.int64)
        shares = draws.uniform(2)[places]
        noises = self._sounds.stretches(sounds, (shares * (lengths - counts + 1)).astype(np.int64), counts)
        ratios = 10 ** (draws.uniform(3, *_bounds("snr", self.snr))[places] / 10)
        for at, noise, ratio, share in zip(places.tolist(), noises, ratios.tolist(), shares.tolist()):
            first = int(share * len(noise)) if len(noise) < len(rows[at]) else 0
            rows[at] = np.ascontiguousarray(rows[at])
            _add_noise(rows[at], noise.astype(np.float32, copy=False), first, ratio)
        return rows


@float_kernel
def _power(samples: np.ndarray) -> float:
    total = 0.0
    for at in range(len(samples)):
        total += np.float64(samples[at]) ** 2
    return total


@float_kernel
def _add_noise(samples: np.ndarray, noise: np.ndarray, first: int, ratio: float) -> None:
    """The noise begins at its sample `first`, and goes round."""
    noise_power = 0.0
    for start in range(-first, len(samples), len(noise)):
        noise_power += _power(noise[max(-start, 0) : len(samples) - start])
    gain = np.float32(np.sqrt(_power(samples) / (ratio * noise_power)) if noise_power else 0)
    for start in range(-first, len(samples), len(noise)):
        part, target = noise[max(-start, 0) : len(samples) - start], samples[max(start, 0) :]
        for at in range(len(part)):
            target[at] += gain * part[at]


@dataclass(frozen=True)
class Reverb(_WithSounds):
    """Convolve with a random room impulse response of `dataset`.

    The response's peak is taken as no delay, and the row keeps its length and its power. A share `p` of the rows is
    changed.
    """

    dataset: Dataset
    p: float = 1

    def __post_init__(self) -> None:
        self._check()

    def _run(self, rows: list[np.ndarray], draws: Draws) -> list[np.ndarray]:
        places, sounds = self._chosen(rows, draws)
        for at, response in zip(places.tolist(), self._sounds.arrays(sounds)):
            dry, peak = np.ascontiguousarray(rows[at]), int(np.abs(response).argmax())
            wet = _convolved(dry, response[: peak + len(dry)].astype(np.float32), peak)
            if power := _power(wet):
                rows[at] = wet * np.float32(np.sqrt(_power(dry) / power))
        return rows


def _convolved(samples: np.ndarray, response: np.ndarray, first: int) -> np.ndarray:
    """As many samples of the convolution as were given, from its sample `first` on.

    This is overlap-save. SciPy's `oaconvolve` takes a few long blocks, and its FFT vectorises only across blocks.
    """
    fft, overlap = optional("scipy.fft", "audio"), len(response) - 1
    step = max(overlap, _SHORTEST_BLOCK)
    size = fft.next_fast_len(overlap + (step if len(samples) > 3 * step else len(samples)), real=True)
    step = size - overlap
    padded = np.zeros(math.ceil(len(samples) / step) * step + overlap, np.float32)
    padded[overlap - first :][: len(samples)] = samples
    spectra = fft.rfft(sliding_window_view(padded, size)[::step])
    spectra *= fft.rfft(response, size)
    return fft.irfft(spectra, size)[:, overlap:].ravel()[: len(samples)]
