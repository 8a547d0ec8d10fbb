"""What a column holds."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Literal, get_args

import numpy as np

from lengthwise.base.aliases import Json
from lengthwise.base.checks import brief, one_of
from lengthwise.data.vocab import IGNORE, Vocab

Kind = Literal["tokens", "class", "tags", "mask", "signal", "audio", "value"]
_KINDS = (*get_args(Kind), None)


@dataclass(frozen=True)
class Field:
    """What a column holds, how it is padded, and which of its positions are targets. Layouts go by this alone.

    `kind` is "tokens" (ids), "class" (one target for each row), "tags" (one for each position, with -100 for none),
    "mask", "signal", "audio" or "value" (anything else). With no kind, the column's type and vocabulary decide.

    Args:
        vocab: What the ids stand for.
        pad: The padding. By default tags get -100, tokens their vocabulary's id, and the rest 0.
        rate: The samples a second of the recording.
        targets: Columns that rule positions out as targets: masks by 0, and tags by -100.
        attention: A mask that is 0 where the stored rows hold padding.
        bare: The ids lack the special tokens that their tokenizer puts around a text.
        context: The steps at the start of each row that belong to an earlier part, and so are no targets.
        settings: Such as feature options or channel names.

    Examples:
    >>> Field("tags").padding, Field("signal", pad=-11.5).padding
    (-100, -11.5)
    """

    kind: Kind | None = None
    _: KW_ONLY
    vocab: Vocab | None = None
    pad: float | None = None
    rate: float | None = None
    targets: tuple[str, ...] = ()
    attention: str | None = None
    bare: bool = False
    context: int = 0
    settings: Mapping[str, Json] = field(default_factory=dict)

    def __post_init__(self) -> None:
        one_of("A field's kind", self.kind, _KINDS)
        if not isinstance(self.vocab, Vocab | None):
            raise TypeError(f"vocab must be a Vocab, such as `dataset.vocab(column)`, not {brief(self.vocab)}")
        if self.rate is not None and not self.rate > 0:
            raise ValueError(f"rate must be above 0, got {self.rate!r}")
        for name in ("pad", "rate", "bare", "context"):  # NumPy's numbers could not be saved as JSON.
            if isinstance(value := getattr(self, name), np.generic):
                object.__setattr__(self, name, value.item())
        object.__setattr__(self, "targets", (self.targets,) if isinstance(self.targets, str) else tuple(self.targets))

    @property
    def padding(self) -> float:
        """The value that fills a row up to the width of its batch."""
        if self.pad is not None:
            return self.pad
        if self.kind == "tags":
            return IGNORE
        if self.kind == "tokens" and self.vocab is not None:
            return self.vocab.pad_id or 0
        return 0

    @property
    def step_rate(self) -> float | None:
        """The steps of a column in a second: its samples, or the frames of its features."""
        features = self.settings.get("features")
        return features["sample_rate"] / features["hop_length"] if features else self.rate

    def to_json(self) -> dict[str, Json]:
        saved = {each.name: getattr(self, each.name) for each in fields(self)}
        return saved | {"vocab": self.vocab and self.vocab.to_json(), "settings": dict(self.settings)}

    @classmethod
    def from_json(cls, saved: Mapping[str, Json], vocab: Vocab | None = None) -> Field:
        """`vocab` is given where it was stored apart."""
        if vocab is None and saved["vocab"] is not None:
            vocab = Vocab.from_json(saved["vocab"])
        if "kind" in saved:
            return cls(**{**saved, "vocab": vocab})
        # Version 1 of each format kept only a vocabulary and settings, with the rate among those.
        settings = dict(saved["settings"])
        if "sample_rate" in settings:
            return cls("audio", rate=settings.pop("sample_rate"), settings=settings)
        if "rate" in settings:
            return cls("signal", rate=settings.pop("rate"), settings=settings)
        return cls(vocab=vocab, bare=vocab is not None and vocab.kind == "huggingface", settings=settings)
