"""The kernels on either side of the FFT: samples to frames, and spectra to log-mels."""

import numpy as np

from lengthwise.base.jit import float_kernel, kernel

_PRE_EMPHASIS = 0.97
_SQRT_HALF_BITS = 0x3F3504F3


@float_kernel
def cut_frames(
    samples: np.ndarray, start: int, hop: int, window: np.ndarray, reflect: bool, kaldi: bool, out: np.ndarray
) -> None:
    """Windowed frames, zero-padded on the right: where the zeros stand changes only the phase."""
    size, count = len(window), len(samples)
    edge = np.empty(size, np.float32)
    for number in range(len(out)):
        first, row = start + number * hop, out[number]
        frame = samples[max(first, 0) : max(first + size, 0)]
        if len(frame) < size:
            period = max(2 * count - 2, 1)
            for at in range(size):
                place = (first + at) % period
                inside = reflect or 0 <= first + at < count
                edge[at] = samples[min(place, period - place)] if inside else 0
            frame = edge
        if kaldi:
            total = np.float32(0)
            for at in range(size):
                total += frame[at]
            mean, keep = total / np.float32(size), np.float32(_PRE_EMPHASIS)
            row[0] = (frame[0] - mean) * (1 - keep) * window[0]
            for at in range(size - 1):
                row[at + 1] = (frame[at + 1] - mean - keep * (frame[at] - mean)) * window[at + 1]
        else:
            for at in range(size):
                row[at] = frame[at] * window[at]
        row[size:] = 0


@float_kernel
def mel_power(
    spectra: np.ndarray, edges: np.ndarray, bins: np.ndarray, weights: np.ndarray, floor: float, out: np.ndarray
) -> None:
    """From (bins, 2 x frames), through the sparse bank, to (frames, n_mels). Every loop runs along the frames."""
    count = len(out)
    power, total = np.empty((len(spectra), count), np.float32), np.empty(count, np.float32)
    for at in range(len(spectra)):
        pairs, row = spectra[at], power[at]
        for frame in range(count):
            row[frame] = pairs[2 * frame] ** 2 + pairs[2 * frame + 1] ** 2
    for band in range(out.shape[1]):
        total[:] = 0
        for entry in range(edges[band], edges[band + 1]):
            weight, row = weights[entry], power[bins[entry]]
            for frame in range(count):
                total[frame] += weight * row[frame]
        for frame in range(count):
            out[frame, band] = floor if total[frame] < floor else total[frame]


@kernel
def log(values: np.ndarray, scale: float) -> None:
    """The natural log of positive floats, times `scale`. It takes a fifth of the time of NumPy's."""
    f = np.float32
    for at in range(len(values)):
        bits = f(values[at]).view(np.int32)
        exponent = np.int32(np.int32(bits - _SQRT_HALF_BITS) >> 23)
        rest = np.int32(bits - np.int32(exponent << 23)).view(np.float32)  # from 0.71 to 1.41
        ratio = (rest - f(1)) / (rest + f(1))
        square = ratio * ratio
        series = ratio * (f(2) + square * (f(2 / 3) + square * (f(2 / 5) + square * f(2 / 7))))
        values[at] = (f(exponent) * f(np.log(2)) + series) * scale if values[at] < f(np.inf) else values[at]
