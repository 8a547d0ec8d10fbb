"""SpecAugment (Park et al., 2019), without time warping."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from lengthwise.base.aliases import Batch
from lengthwise.base.checks import whole
from lengthwise.base.jit import kernel
from lengthwise.signal.batches import features_of

_MEAN_FRAMES = 32


@dataclass(frozen=True)
class SpecAugment:
    """Mask random bands and stretches of (B, T, F) features, inside each row's length.

    Each row gets `freq_masks` bands and `time_masks` stretches.
    A band is at most `freq_width` bins and half of them; a stretch is at most `time_width` frames and
    `time_share` of its row. Masks hold `fill`, or else the mean of 32 evenly spaced frames of the row.
    """

    column: str = "audio"
    _: KW_ONLY
    freq_masks: int = 2
    freq_width: int = 27
    time_masks: int = 2
    time_width: int = 100
    time_share: float = 0.2
    fill: float | None = None

    def __post_init__(self) -> None:
        for name in ("freq_masks", "freq_width", "time_masks", "time_width"):
            whole(name, getattr(self, name), 0)
        if not 0 <= self.time_share <= 1:
            raise ValueError(f"time_share must be from 0 to 1, got {self.time_share}")

    def __call__(self, batch: Batch, rng: np.random.Generator) -> Batch:
        values, lengths = features_of(batch, self.column)
        if values.ndim != 3 or values.dtype.kind != "f":
            raise ValueError(f"SpecAugment needs float features (B, T, F); {self.column!r} has {values.shape}.")
        if not values.size:
            return batch
        count, _, bins = values.shape
        bands = _spans(rng, np.full(count, bins), min(self.freq_width, bins // 2), self.freq_masks)
        stretches = _spans(rng, lengths, np.minimum(lengths * self.time_share, self.time_width), self.time_masks)
        if self.fill is None:
            frames = lengths[:, None].astype(np.int64) * np.arange(1, 2 * _MEAN_FRAMES, 2) // (2 * _MEAN_FRAMES)
            fills = values[np.arange(count)[:, None], frames].mean(axis=(1, 2), dtype=np.float32)
        else:
            fills = np.full(count, self.fill)
        bits = f"u{values.itemsize}"
        _mask(values.view(bits), lengths.astype(np.int64), bands, stretches, fills.astype(values.dtype).view(bits))
        return batch | {self.column: values}


def _spans(rng: np.random.Generator, sizes: np.ndarray, widest: np.ndarray | int, masks: int) -> np.ndarray:
    """(B, masks, 2): the start and stop of each mask."""
    widths = np.floor(rng.random((masks, len(sizes))) * (np.floor(widest) + 1))
    starts = np.floor(rng.random(widths.shape) * (sizes - widths + 1))
    return np.ascontiguousarray(np.array([starts, starts + widths], np.int64).T)


@kernel
def _mask(values: np.ndarray, lengths: np.ndarray, bands: np.ndarray, stretches: np.ndarray, fills: np.ndarray) -> None:
    for b in range(len(values)):
        fill, kept = fills[b], np.ones(values.shape[2], np.bool_)
        for mask in range(bands.shape[1]):
            kept[bands[b, mask, 0] : bands[b, mask, 1]] = False
        for frame in range(lengths[b]):
            row = values[b, frame]
            for at in range(len(row)):
                row[at] = row[at] if kept[at] else fill
        for mask in range(stretches.shape[1]):
            stretch = values[b, stretches[b, mask, 0] : stretches[b, mask, 1]].ravel()
            for at in range(len(stretch)):
                stretch[at] = fill
