"""Hand a batch of NumPy arrays over to a framework. Lists and plain numbers stay as they are."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lengthwise.base.checks import one_of, optional
from lengthwise.batch.base import Batch
from lengthwise.feed.memory import ALIGNMENT, Pool


class Output:
    """NumPy. `send` may run on any thread, ahead of time; `receive` runs on the caller's."""

    ahead = False  # worth a thread however small the batches

    def __init__(self) -> None:
        self.empty = Pool().empty

    def send(self, batch: Batch) -> Any:
        return batch

    def receive(self, sent: Any) -> Batch:
        return sent


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biufc"


class _Torch(Output):
    def __init__(self, device: Any) -> None:
        super().__init__()
        from_numpy = optional("torch").from_numpy
        self._tensor = from_numpy if device is None else lambda array: from_numpy(array).to(device)

    def receive(self, sent: Batch) -> Batch:
        for key, value in sent.items():
            if _is_numeric(value):
                sent[key] = self._tensor(value)
        return sent


class _Cuda(Output):
    """Kernels fill pinned memory, and the copy to the device runs on a side stream."""

    ahead = True

    def __init__(self, device: Any) -> None:
        self._torch = torch = optional("torch")
        self._device = torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)
        self._stream = torch.cuda.Stream(self._device)
        self.empty = self._pinned

    def _pinned(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        # PyTorch's allocator reuses a block only after the copies from it have finished.
        with self._torch.cuda.device(self._device):
            return self._torch.empty(shape, dtype=getattr(self._torch, np.dtype(dtype).name), pin_memory=True).numpy()

    def _tensor(self, array: np.ndarray) -> Any:
        """The pinned tensor behind an array, or a pinned copy if the array was made elsewhere."""
        owner = array.base.base if isinstance(array.base, np.ndarray) else array.base
        if isinstance(owner, self._torch.Tensor) and owner.numel() == array.size and owner.numpy().dtype == array.dtype:
            return owner.view(array.shape)
        return self._torch.from_numpy(array).pin_memory()

    def send(self, batch: Batch) -> Any:
        with self._torch.cuda.device(self._device), self._torch.cuda.stream(self._stream):
            keys = [key for key, value in batch.items() if _is_numeric(value)]
            moved = {key: self._tensor(batch[key]).to(self._device, non_blocking=True) for key in keys}
            return batch, moved, self._stream.record_event()

    def receive(self, sent: Any) -> Batch:
        batch, moved, copied = sent
        stream = self._torch.cuda.current_stream(self._device)
        stream.wait_event(copied)
        for tensor in moved.values():
            tensor.record_stream(stream)  # or the side stream could reuse its memory while a step still reads it
        return batch | moved


def _torch_output(device: Any) -> Output:
    torch = optional("torch")
    try:
        place = torch.device(device or "cpu")
        if place.type == "cuda" and (place.index or 0) >= torch.cuda.device_count():
            raise RuntimeError(f"PyTorch finds {torch.cuda.device_count()} CUDA device(s)")
        torch.empty(0, device=place)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise _absent(device, str(error).splitlines()[0]) from None
    return _Cuda(place) if place.type == "cuda" else _Torch(None if place.type == "cpu" else place)


def _absent(device: Any, cause: object) -> ValueError:
    return ValueError(f"device={device!r} is not available: {cause}. Leave `device` out to get batches on the CPU.")


def _kind_and_number(device: str) -> tuple[str, int]:
    kind, _, number = device.lower().replace("cuda", "gpu").partition(":")
    return kind, int(number or 0)


class _Jax(Output):
    def __init__(self, device: Any) -> None:
        super().__init__()
        jax = optional("jax")
        if isinstance(device, str):
            try:
                kind, number = _kind_and_number(device)
                device = jax.local_devices(backend=kind)[number]
            except (RuntimeError, IndexError, ValueError) as error:
                raise _absent(device, error) from None
        self._put, self._type_of, self._device = jax.device_put, jax.dtypes.canonicalize_dtype, device

    def send(self, batch: Batch) -> Any:
        return batch, {key: self._narrowed(key, value) for key, value in batch.items() if _is_numeric(value)}

    def receive(self, sent: Any) -> Batch:
        return sent[0] | self._put(sent[1], self._device)

    def _narrowed(self, key: str, array: np.ndarray) -> np.ndarray:
        dtype = self._type_of(array.dtype)
        if dtype != array.dtype:  # JAX would narrow it too, and wrap in silence
            if (
                dtype.kind in "iu"
                and array.size
                and not np.iinfo(dtype).min <= array.min() <= array.max() <= np.iinfo(dtype).max
            ):
                raise ValueError(f"{key!r} has values that do not fit in {dtype}. Turn on jax_enable_x64.")
            array, wide = self.empty(array.shape, dtype), array
            array[...] = wide
        return array


class _TensorFlow(Output):
    def __init__(self, device: Any) -> None:
        super().__init__()
        self._device = None
        tf = optional("tensorflow")
        if device is not None:
            try:
                kind, number = _kind_and_number(str(device).removeprefix("/").removeprefix("device:"))
                self._device = tf.config.list_logical_devices(kind.upper())[number].name
            except (IndexError, ValueError):
                raise _absent(device, "TensorFlow does not list it") from None

    def receive(self, sent: Batch) -> Batch:
        return {key: self._tensor(value) if _is_numeric(value) else value for key, value in sent.items()}

    def _tensor(self, array: np.ndarray) -> Any:
        import tensorflow as tf

        shared = array.nbytes > 1 << 16 and not array.ctypes.data % ALIGNMENT
        tensor = tf.experimental.dlpack.from_dlpack(array.__dlpack__()) if shared else tf.constant(array)
        if self._device is None:
            return tensor
        with tf.device(self._device):
            return tf.identity(tensor)


def output_for(name: str, device: Any) -> Output:
    outputs: dict[str, Callable[[Any], Output]] = {
        "numpy": lambda _: Output(),
        "torch": _torch_output,
        "jax": _Jax,
        "tensorflow": _TensorFlow,
    }
    one_of("output", name, outputs)
    if name == "numpy" and device not in (None, "cpu"):
        raise ValueError(f"NumPy batches cannot be on device={device!r}. Pass output='torch', 'jax' or 'tensorflow'.")
    return outputs[name](device)
