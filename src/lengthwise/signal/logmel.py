"""Log-mel features, computed in blocks of frames that fit the processor's cache."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, asdict, dataclass
from typing import Any, Literal, get_args

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from lengthwise.base.aliases import Batch, Transform
from lengthwise.base.cached import cached_property
from lengthwise.base.checks import one_of, optional, whole
from lengthwise.data.column import Column
from lengthwise.data.dataset import Dataset
from lengthwise.data.effects import Draws, Effect, rate_of
from lengthwise.data.field import Field
from lengthwise.signal import mel, spectra
from lengthwise.signal.batches import features_of

Style = Literal["torchaudio", "whisper", "kaldi", "librosa"]
Window = Literal["hann", "hamming", "blackman", "rectangular", "povey"]
Log = Literal["ln", "log10", "db", "log1p", "whisper", "none"]
_BY_STYLE: Any = None  # This default is replaced by the value of the library that `style` names.
_BLOCK_VALUES = 1 << 17


@dataclass(frozen=True)
class LogMel(Effect):
    """Called on mono samples in [-1, 1], gives (T, n_mels) float32, as the library named by `style` does.

    It is also an effect for `Dataset.apply`. An option that is left out has that library's value.

    Args:
        sample_rate: That of the samples.
        win_length: The samples in a window, 25 ms of them by default.
        hop_length: The samples from one frame to the next, 10 ms of them by default.
        n_fft: The size of the Fourier transform.
        window: The window function.
        f_min: The lower edge of the first mel band, in Hz.
        f_max: The upper edge of the last.
        log: The logarithm that is taken.
        floor: The least power that goes into it.
        gain: A factor on the samples. Kaldi's own scale is 32768.
        normalize: Give each waveform zero mean and unit variance first.

    Examples:
    >>> LogMel()(np.zeros(16000)).shape, LogMel("kaldi")(np.zeros(16000)).shape
    ((101, 80), (98, 80))
    """

    style: Style = "torchaudio"
    n_mels: int = 80
    sample_rate: int = 16000
    _: KW_ONLY
    win_length: int = _BY_STYLE
    hop_length: int = _BY_STYLE
    n_fft: int = _BY_STYLE
    window: Window = _BY_STYLE
    f_min: float = _BY_STYLE
    f_max: float = _BY_STYLE
    log: Log = _BY_STYLE
    floor: float = _BY_STYLE
    gain: float = 1.0
    normalize: bool = False
    is_random = False

    def __post_init__(self) -> None:
        one_of("style", self.style, get_args(Style))
        kaldi, rate = self.style == "kaldi", whole("sample_rate", self.sample_rate)

        def settle(name: str, default: object, is_whole: bool = False) -> None:
            value = default if getattr(self, name) is None else getattr(self, name)
            object.__setattr__(self, name, whole(name, value) if is_whole else value)

        settle("sample_rate", None, True)
        settle("n_mels", None, True)
        settle("win_length", self.n_fft if self.n_fft and not kaldi else rate // 40, True)
        settle("hop_length", rate // 100, True)
        settle("n_fft", 1 << (self.win_length - 1).bit_length() if kaldi else self.win_length, True)
        settle("window", "povey" if kaldi else "hann")
        settle("f_min", 20 if kaldi else 0)
        settle("f_max", rate / 2)
        settle("log", "whisper" if self.style == "whisper" else "ln")
        settle("floor", 2.0**-23 if kaldi else 1e-10)
        whole("n_fft", self.n_fft, self.win_length)
        one_of("window", self.window, get_args(Window))
        one_of("log", self.log, get_args(Log))
        if not (0 <= self.f_min < self.f_max <= rate / 2 and self.floor > 0):
            raise ValueError(f"Need 0 <= f_min < f_max <= {rate / 2:g} and floor > 0, got {self}")

    @classmethod
    def of(cls, dataset: Dataset, column: str = "audio") -> LogMel:
        """The features that a dataset was prepared with, to compute the same ones at inference."""
        if "features" not in dataset.settings(column):
            raise ValueError(f"Column {column!r} was not read with `features`.")
        return cls(**dataset.settings(column)["features"])

    def on(self, column: str = "audio") -> _InLoader:
        """A transform that turns a batch's samples into features, and its lengths into frames."""
        return _InLoader(self, column)

    def frames[Count: (int, np.ndarray)](self, samples: Count) -> Count:
        """The number of frames for a number of samples."""
        if self.style == "kaldi":
            return ((samples - self.win_length) // self.hop_length + 1) * (samples >= self.win_length)
        return ((samples - self.n_fft % 2) // self.hop_length + (self.style != "whisper")) * (samples > 0)

    def result(self, column: Column) -> tuple[pa.DataType, Field]:
        if rate_of(column, self) != self.sample_rate:
            rate = column.field.rate
            raise ValueError(
                f"The audio is at {rate:g} Hz. Pass sample_rate={rate:g} to LogMel, or "
                f"sample_rate={self.sample_rate} to `read_audio`."
            )
        frames = pa.large_list(pa.list_(pa.float32(), self.n_mels))
        return frames, Field("audio", rate=self.sample_rate, settings={"features": asdict(self)})

    def lengths(self, lengths: np.ndarray, choices: np.ndarray, field: Field) -> np.ndarray:
        return self.frames(lengths)

    def run(self, rows: list[np.ndarray], draws: Draws, field: Field) -> list[np.ndarray]:
        return list(map(self, rows))

    @cached_property
    def _tables(self) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        bank = mel.filter_bank(self.style, self.n_mels, self.n_fft, self.sample_rate, self.f_min, self.f_max)
        # A strided array is contiguous once pickled, and would then get other compiled code, which may round otherwise.
        bands, bins = map(np.ascontiguousarray, np.nonzero(bank))
        sparse = (np.searchsorted(bands, np.arange(self.n_mels + 1)), bins, bank[bands, bins].astype(np.float32))
        return (mel.window(self.window, self.win_length) * self.gain).astype(np.float32), sparse

    def __call__(self, samples: ArrayLike) -> np.ndarray:
        samples = np.asarray(samples)
        if samples.ndim != 1 or samples.dtype.kind != "f":
            raise ValueError(f"Give mono samples as floats of shape (T,), not {samples.dtype} {samples.shape}.")
        out = np.empty((int(self.frames(len(samples))), self.n_mels), np.float32)
        self._fill(samples, out)
        return out

    def _fill(self, samples: np.ndarray, out: np.ndarray) -> None:
        if not len(out):
            return
        rfft = optional("scipy.fft", "audio").rfft
        samples = np.require(samples, np.float32, ["C", "W"])
        if self.normalize:
            samples = (samples - samples.mean()) / np.sqrt(samples.var() + np.float32(1e-7))
        (window, bank), kaldi = self._tables, self.style == "kaldi"
        margin = 0 if kaldi else (self.n_fft - self.win_length) // 2 - self.n_fft // 2
        logged = self.log not in ("log1p", "none")
        floor = np.float32(max(self.floor, 2.0**-126) if logged else 0)
        scale = np.float32({"ln": 1, "db": 10 / np.log(10)}.get(self.log, 1 / np.log(10)))
        block = np.empty((min(_BLOCK_VALUES // self.n_fft // 32 * 32 + 32, len(out)), self.n_fft), np.float32)
        for first in range(0, len(out), len(block)):
            rows = out[first : first + len(block)]
            frames = block[: len(rows)]
            start = first * self.hop_length + margin
            spectra.cut_frames(samples, start, self.hop_length, window, self.style != "librosa", kaldi, frames)
            # The FFT copies its result out in any case, so it turns the frames innermost for nothing.
            spectra.mel_power(np.ascontiguousarray(rfft(frames.T, axis=0)).view(np.float32), *bank, floor, rows)
            if logged:
                spectra.log(rows.ravel(), scale)
        if self.log == "log1p":
            np.log1p(out, out=out)
        elif self.log == "whisper":
            np.maximum(out, out.max() - 8, out=out)
            out += 4
            out /= 4


@dataclass(frozen=True)
class _InLoader:
    features: LogMel
    column: str
    refuses = ("max_lattice", "pad_to_multiple")  # These would count samples, since the plan knows no frames.

    def for_keys(self, fields: Mapping[str, Field]) -> Transform:
        rate = fields[self.column].rate if self.column in fields else None
        if rate not in (None, self.features.sample_rate):
            raise ValueError(f"Column {self.column!r} is at {rate} Hz. Pass sample_rate={rate} to LogMel.")
        return self

    def __call__(self, batch: Batch, rng: np.random.Generator | None = None) -> Batch:
        samples, lengths = features_of(batch, self.column)
        if samples.ndim != 2 or samples.dtype.kind != "f":
            raise ValueError(f"{self.column!r} must be float samples (B, T), not {samples.dtype} {samples.shape}.")
        frames = self.features.frames(lengths).astype(lengths.dtype)
        out = np.empty((len(samples), int(self.features.frames(samples.shape[1])), self.features.n_mels), np.float32)
        for row, length, count, target in zip(samples, lengths, frames, out):
            if length and not count:
                raise ValueError(f"A row of {length} samples is too short for one frame. Leave it out with `select`.")
            self.features._fill(row[:length], target[:count])
            target[count:] = 0
        changed = {f"{self.column}_lengths": frames, f"host_{self.column}_lengths": frames.tolist()}
        return batch | {self.column: out} | {key: value for key, value in changed.items() if key in batch}
