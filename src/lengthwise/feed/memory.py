"""Memory for batches. A buffer is used again only when nothing refers to it any more."""

import math
import weakref

import numpy as np

ALIGNMENT = 64  # JAX and TensorFlow share only memory that is aligned so
POOLED_VALUES = 1 << 15  # From about here on, the allocator hands out fresh pages, and faulting them in is slow
_SPARE = 16


class Pool:
    def __init__(self) -> None:
        self._free: list[tuple[int, memoryview]] = []
        self._lent: dict[int, tuple[object, tuple[int, memoryview]]] = {}

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        count = math.prod(shape)
        if count < POOLED_VALUES:
            return np.empty(shape, dtype)
        buffer = self._take(count * dtype.itemsize)
        # Every view of the result, and every tensor made from one, keeps `owner` alive.
        owner = np.frombuffer(buffer[1], dtype, count)
        watch = weakref.ref(owner, self._give_back)
        self._lent[id(watch)] = watch, buffer
        return owner.reshape(shape)

    def _take(self, size: int) -> tuple[int, memoryview]:
        # The newest first, which may still be in the processor's cache. `pop` and `append` are atomic.
        passed = []
        try:
            while not size <= (buffer := self._free.pop())[0] <= 4 * size:
                passed.append(buffer)
        except IndexError:
            size += size // 4
            raw = np.empty(size + ALIGNMENT, np.uint8)
            buffer = size, raw[-raw.ctypes.data % ALIGNMENT :][:size].data
        self._free[:0] = passed[:_SPARE][::-1]
        return buffer

    def _give_back(self, watch: object) -> None:
        buffer = self._lent.pop(id(watch))[1]
        if len(self._free) < 2 * _SPARE:
            self._free.append(buffer)
