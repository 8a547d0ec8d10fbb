"""The Hugging Face Trainer, on sorted and tightly cut steps. It needs PyTorch and the `transformers` extra."""

from lengthwise.hf.trainer import Mixin, Trainer

__all__ = ["Mixin", "Trainer"]
