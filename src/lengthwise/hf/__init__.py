"""The Hugging Face Trainer, on sorted and tightly cut steps. It needs PyTorch and the `transformers` extra."""

from lengthwise.base.checks import optional

optional("torch")
optional("transformers", "transformers")
optional("accelerate", "transformers")

from lengthwise.hf.trainer import Mixin, Trainer  # noqa: E402 (A missing library is named first.)

__all__ = ["Mixin", "Trainer"]
