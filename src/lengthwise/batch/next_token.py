"""The two layouts in which a language model predicts each next token: from its whole row, or from a fixed context."""

from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from lengthwise.base.checks import whole
from lengthwise.batch import targets
from lengthwise.batch.gather import Gather
from lengthwise.batch.key import Key
from lengthwise.batch.layout import Layout, special_id, token_column
from lengthwise.batch.parts import EvenParts, ListedParts
from lengthwise.data.arrays import INT64
from lengthwise.data.column import Column
from lengthwise.data.dataset import Dataset
from lengthwise.data.vocab import IGNORE


def _next_tokens(dataset: Dataset, tokens: Column, eos_id: int | None) -> Key:
    """Every token, and then EOS. Where the data marks its targets, those are the only ones."""
    labels, masks = targets.labels_of(dataset, tokens)
    last = IGNORE if tokens.field.targets else special_id(tokens, "eos", eos_id)
    return Key("targets", labels, after=[last], pad=IGNORE, dtype=INT64, masks=masks)


@dataclass(frozen=True)
class NextToken(Layout):
    """`inputs` (BOS first), `targets` (EOS last, padded with -100) and `lengths`, all int64.

    A row of n tokens takes n + 1 places. The special ids are the vocabulary's, unless they are given.
    """

    column: str = "text"
    _: KW_ONLY
    pad_id: int | None = None
    bos_id: int | None = None
    eos_id: int | None = None

    def bind(self, dataset: Dataset) -> Gather:
        tokens = token_column(dataset, self.column)
        bos = special_id(tokens, "bos", self.bos_id)
        inputs = Key("inputs", tokens, before=[bos], pad=self.pad_id, dtype=INT64, lengths="lengths")
        wanted = _next_tokens(dataset, tokens, self.eos_id)
        return Gather(dataset, [inputs, wanted], targets=wanted, planned_by=[inputs])


@dataclass(frozen=True)
class Context(Layout):
    """`inputs` (B, size), filled on the left with BOS, and `targets` (B,): one item per token and per EOS."""

    column: str
    size: int
    _: KW_ONLY
    bos_id: int | None = None
    eos_id: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", whole("size", self.size))

    def bind(self, dataset: Dataset) -> Gather:
        tokens = token_column(dataset, self.column)
        bos = special_id(tokens, "bos", self.bos_id)
        inputs = Key("inputs", tokens, shift=-self.size, width=self.size, pad=bos, dtype=INT64)
        wanted = _next_tokens(dataset, tokens, self.eos_id)
        positions = EvenParts(tokens.lengths + 1)
        if not tokens.field.targets:
            keys = [inputs, replace(wanted, width=0)]
            return Gather(dataset, keys, targets=keys[1], parts=positions)
        found = targets.flags(wanted, np.arange(len(tokens)), None, wanted.row_lengths)
        marked = np.flatnonzero(np.concatenate([flags for _, flags in found]))
        keys = [inputs, replace(wanted, width=0, masks=())]
        gather = Gather(dataset, keys, targets=keys[1], parts=ListedParts(*positions.find(marked)))
        gather.order_version = 2
        return gather
