"""Find a column and its lengths in a batch, and make its values ready for a kernel."""

from collections.abc import Mapping

import numpy as np

from lengthwise.base.aliases import Batch
from lengthwise.base.checks import listed


def features_of(batch: Batch, column: str) -> tuple[np.ndarray, np.ndarray]:
    """(B, T, ...) and (B,). Without lengths, as for windows, every row is full."""
    if not isinstance(batch, Mapping):
        raise ValueError("This is a transform of whole batches. Give it to a loader as `transform`, not to `apply`.")
    if column not in batch or np.ndim(batch[column]) < 2:
        raise ValueError(f"The batch has no sequences {column!r}. Its keys are {listed(batch)}.")
    values = np.require(batch[column], requirements=["C", "W"])
    lengths = batch.get(f"{column}_lengths")
    if lengths is None:
        return values, np.full(len(values), values.shape[1])
    lengths = np.asarray(lengths)
    if lengths.shape != values.shape[:1] or lengths.min(initial=0) < 0 or lengths.max(initial=0) > values.shape[1]:
        raise ValueError(f"'{column}_lengths' do not fit the shape {values.shape}. A transform must update them.")
    return values, lengths


def computable(values: np.ndarray) -> np.ndarray:
    """As floats that a kernel takes, which float16 is not."""
    return values if values.dtype in (np.float32, np.float64) else values.astype(np.float32)
