"""What one more batch costs a device, as the number of tokens that would take as long."""

import sys

from lengthwise.base.aliases import Foreign
from lengthwise.data.column import Column

# A CPU reads every weight once more. An accelerator also waits for each of its kernels to be launched.
CPU_PRICE = 48
ACCELERATOR_PRICE = 2048
TOKENS_A_SECOND = 50  # Models of raw audio bring it down to about this rate first.


def default_price(output: str, device: Foreign, column: Column | None) -> float:
    """In steps of a column. Without a `device`, the model is taken to run on the best one that there is."""
    is_accelerated = _has_accelerator(output) if device is None else "cpu" not in str(device).lower()
    price = ACCELERATOR_PRICE if is_accelerated else CPU_PRICE
    if column is not None and column.field.kind == "audio" and not column.shape:
        return price * (column.field.rate or 16000) / TOKENS_A_SECOND
    return price


def _has_accelerator(output: str) -> bool:
    if output == "jax":
        return sys.modules["jax"].default_backend() != "cpu"
    if output == "tensorflow":
        return bool(sys.modules["tensorflow"].config.list_physical_devices("GPU"))
    torch = sys.modules.get("torch")
    return torch is not None and (torch.cuda.is_available() or torch.backends.mps.is_available())
