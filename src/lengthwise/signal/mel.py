"""Mel filter banks and windows, as each library defines them."""

import numpy as np

_SLANEY_STEP = np.log(6.4) / 27


def _to_mel(hz: np.ndarray, slaney: bool) -> np.ndarray:
    if not slaney:
        return np.log1p(hz / 700)
    return np.where(hz < 1000, hz * 3 / 200, 15 + np.log(np.maximum(hz, 1000) / 1000) / _SLANEY_STEP)


def _to_hz(mel: np.ndarray, slaney: bool) -> np.ndarray:
    if not slaney:
        return 700 * np.expm1(mel)
    return np.where(mel < 15, mel * 200 / 3, 1000 * np.exp((mel - 15) * _SLANEY_STEP))


def filter_bank(style: str, n_mels: int, n_fft: int, rate: int, low: float, high: float) -> np.ndarray:
    """(n_mels, n_fft // 2 + 1) triangles."""
    slaney = style in ("whisper", "librosa")
    first, last = _to_mel(np.array([low, high]), slaney)
    corners = np.linspace(first, last, n_mels + 2)
    bins = np.arange(n_fft // 2 + 1) * rate / n_fft
    if style == "kaldi":  # its triangles are straight on the mel scale, and the others' in hertz
        bins = _to_mel(bins, slaney)
    else:
        corners = _to_hz(corners, slaney)
    left, peak, right = corners[:-2, None], corners[1:-1, None], corners[2:, None]
    bank = np.minimum((bins - left) / (peak - left), (right - bins) / (right - peak)).clip(min=0)
    return bank * 2 / (right - left) if slaney else bank


def window(name: str, size: int) -> np.ndarray:
    if name == "povey":
        return np.hanning(size) ** 0.85
    symmetric = {"hann": "hanning", "rectangular": "ones"}.get(name, name)
    return getattr(np, symmetric)(size + 1)[:-1]
