"""The price of a batch for one model. Each module takes some time to call, however few tokens it gets."""

import torch

from lengthwise.base.aliases import Foreign
from lengthwise.feed.price import TOKENS_A_SECOND

# The tokens that take as long as reading the weights, and the arithmetic that takes as long as calling one module.
_CPU = 40, 6e6
_ACCELERATOR = 512, 3e10


def price_for(model: Foreign, device: torch.device) -> float:
    """In steps of the model's main input."""
    least, operations_a_call = _CPU if device.type == "cpu" else _ACCELERATOR
    leaves = [module for module in model.modules() if not any(module.children())]
    working = [module for module in model.modules() if not isinstance(module, torch.nn.Embedding)]
    weights = sum(weight.numel() for module in working for weight in module.parameters(recurse=False))
    price = least + operations_a_call * len(leaves) / (6 * max(weights, 1))
    return price * 16000 / TOKENS_A_SECOND if getattr(model, "main_input_name", None) == "input_values" else price
