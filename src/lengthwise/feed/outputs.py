"""Hand a batch of NumPy arrays over to a framework. Lists and plain numbers stay as they are."""

from collections.abc import Callable
from functools import cache

import numpy as np

from lengthwise.base.aliases import Batch, Foreign
from lengthwise.base.checks import one_of, optional
from lengthwise.batch.copy import narrowed
from lengthwise.batch.key import BatchShape
from lengthwise.feed.memory import ALIGNMENT, POOLED_VALUES, Pool


class Output:
    """NumPy. `send`, where there is one, may run ahead on any thread; `receive` runs on the caller's."""

    ahead = False  # It is worth a thread, however small the batches.
    send: Callable[[Batch], Foreign] | None = None

    def __init__(self) -> None:
        self.memory = BatchShape(Pool().empty, least_values=POOLED_VALUES)

    def for_pass(self) -> Output:
        return self

    def receive(self, sent: Foreign) -> Batch:
        return sent


def _is_numeric(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biufc"


class _Torch(Output):
    def __init__(self, device: Foreign) -> None:
        super().__init__()
        self._from_numpy, self._device = optional("torch").from_numpy, device
        self._tensor = self._from_numpy if device.type == "cpu" else self._moved

    def receive(self, sent: Batch) -> Batch:
        tensor, ndarray = self._tensor, np.ndarray
        for key, value in sent.items():
            if isinstance(value, ndarray):
                try:
                    sent[key] = tensor(value)
                except TypeError:  # Asking first for its type would add a twentieth to a small batch's time.
                    if _is_numeric(value):
                        raise
        return sent

    def _moved(self, array: np.ndarray) -> Foreign:
        if self._device.type == "mps" and array.dtype == np.float64:  # Apple's GPUs have no such type.
            array = narrowed("float64", array, np.float32)
        return self._from_numpy(array).to(self._device)


@cache
def _side_stream(index: int) -> Foreign:
    return optional("torch").cuda.Stream(index)


class _Cuda(Output):
    """Kernels fill pinned memory, and the copy to the device runs on a side stream."""

    ahead = True

    def __init__(self, index: int | None) -> None:
        self._torch, self._index = optional("torch"), index
        self.memory = BatchShape(lambda shape, dtype: self._pinned(shape, dtype).numpy())
        self.send = self._copy_ahead

    def for_pass(self) -> Output:
        """A trainer may choose each rank's GPU after the loader is made."""
        return self if self._index is not None else _Cuda(self._torch.cuda.current_device())

    def _pinned(self, shape: tuple[int, ...], dtype: np.dtype) -> Foreign:
        # PyTorch's allocator reuses a block only after the copies from it have finished.
        with self._torch.cuda.device(self._index):
            return self._torch.empty(shape, dtype=getattr(self._torch, dtype.name), device="cpu", pin_memory=True)

    def _tensor(self, array: np.ndarray) -> Foreign:
        """The pinned tensor that an array is, or else a fresh one. PyTorch does not track copies from a part."""
        owner = array.base.base if isinstance(array.base, np.ndarray) else array.base
        is_whole = isinstance(owner, self._torch.Tensor) and owner.numel() == array.size
        if is_whole and owner.is_pinned() and owner.numpy().dtype == array.dtype:  # type: ignore[union-attr]
            return owner.view(array.shape)  # type: ignore[union-attr]
        return self._pinned(array.shape, array.dtype).copy_(self._torch.from_numpy(array))

    def _copy_ahead(self, batch: Batch) -> tuple[Batch, Batch, Foreign]:
        stream = _side_stream(self._index)
        with self._torch.cuda.device(self._index), self._torch.cuda.stream(stream):
            keys = [key for key, value in batch.items() if _is_numeric(value)]
            moved = {key: self._tensor(batch[key]).to(stream.device, non_blocking=True) for key in keys}
            return batch, moved, stream.record_event()

    def receive(self, sent: tuple[Batch, Batch, Foreign]) -> Batch:
        batch, moved, copied = sent
        stream = self._torch.cuda.current_stream(self._index)
        stream.wait_event(copied)
        for tensor in moved.values():
            tensor.record_stream(
                stream
            )  # Otherwise the side stream could reuse its memory while a step still reads it.
        return batch | moved


def _torch_output(device: Foreign) -> Output:
    torch = optional("torch")
    try:
        place = torch.device("cpu" if device is None else device)
        if place.type != "cuda":
            torch.empty(0, device=place)
        elif (place.index or 0) >= torch.cuda.device_count():
            raise RuntimeError(f"PyTorch finds {torch.cuda.device_count()} CUDA device(s)")
    except (RuntimeError, AssertionError, ImportError) as error:
        raise _absent(device, str(error).splitlines()[0]) from None
    return _Cuda(place.index) if place.type == "cuda" else _Torch(place)


def _absent(device: object, cause: object) -> ValueError:
    return ValueError(f"device={device!r} is not available: {cause}. Leave `device` out to get batches on the CPU.")


def _kind_and_number(device: str | int) -> tuple[str, int]:
    """A number alone names a GPU, as in PyTorch."""
    if isinstance(device, int):
        return "gpu", device
    name = device.lower().removeprefix("/").removeprefix("device:")
    kind, _, number = name.replace("cuda", "gpu").partition(":")
    return kind, int(number or 0)


class _Jax(Output):
    def __init__(self, device: Foreign) -> None:
        super().__init__()
        self._jax, self._device = optional("jax"), device
        self.send = lambda batch: (batch, {k: self._narrowed(k, v) for k, v in batch.items() if _is_numeric(v)})
        if isinstance(device, str | int):
            try:
                kind, number = _kind_and_number(device)
                self._device = self._jax.local_devices(backend=kind)[number]
            except (RuntimeError, IndexError, ValueError) as error:
                raise _absent(device, error) from None

    def receive(self, sent: tuple[Batch, Batch]) -> Batch:
        batch, arrays = sent
        return batch | self._jax.device_put(arrays, self._device)

    def _narrowed(self, key: str, array: np.ndarray) -> np.ndarray:
        """JAX would narrow it too, and wrap or overflow in silence."""
        dtype = self._jax.dtypes.canonicalize_dtype(array.dtype)
        if dtype == array.dtype:
            return array
        if dtype.kind not in "iu":
            return narrowed(key, array, dtype)
        if array.size and not np.iinfo(dtype).min <= array.min() <= array.max() <= np.iinfo(dtype).max:
            raise ValueError(f"{key!r} has values that do not fit in {dtype}. Turn on jax_enable_x64.")
        narrow = self.memory.empty(array.shape, dtype)
        narrow[...] = array
        return narrow


class _TensorFlow(Output):
    def __init__(self, device: Foreign) -> None:
        super().__init__()
        self._tf, self._device = optional("tensorflow"), None
        if device is not None:
            try:
                kind, number = _kind_and_number(device if isinstance(device, int) else str(device))
                self._device = self._tf.config.list_logical_devices(kind.upper())[number].name
            except IndexError, ValueError:
                raise _absent(device, "TensorFlow does not list it") from None

    def receive(self, sent: Batch) -> Batch:
        return {key: self._tensor(value) if _is_numeric(value) else value for key, value in sent.items()}

    def _tensor(self, array: np.ndarray) -> Foreign:
        tf = self._tf
        is_shared = array.nbytes > 1 << 16 and not array.ctypes.data % ALIGNMENT
        tensor = tf.experimental.dlpack.from_dlpack(array.__dlpack__()) if is_shared else tf.constant(array)
        if self._device is None:
            return tensor
        with tf.device(self._device):
            return tf.identity(tensor)


def output_for(name: str, device: Foreign) -> Output:
    frameworks: dict[str, Callable[[Foreign], Output]] = {
        "torch": _torch_output,
        "jax": _Jax,
        "tensorflow": _TensorFlow,
    }
    one_of("output", name, ["numpy", *frameworks])
    if name != "numpy":
        return frameworks[name](device)
    if device not in (None, "cpu"):
        raise ValueError(f"NumPy batches cannot be on device={device!r}. Pass output='torch', 'jax' or 'tensorflow'.")
    return Output()
