"""Several rows end to end in each row of a batch, as Hugging Face models take them."""

from dataclasses import KW_ONLY, dataclass
from functools import partial

import numpy as np

from lengthwise.base.aliases import Batch
from lengthwise.base.cached import cached_property
from lengthwise.base.checks import whole
from lengthwise.base.jit import kernel
from lengthwise.batch import targets
from lengthwise.batch.gather import FillBatch, Gather
from lengthwise.batch.key import BatchShape, Key
from lengthwise.batch.layout import Layout, special_id, token_column
from lengthwise.batch.parts import EvenParts, ListedParts
from lengthwise.data.arrays import INT64
from lengthwise.data.column import Column
from lengthwise.data.dataset import Dataset
from lengthwise.data.vocab import IGNORE
from lengthwise.plan.spec import Items


@dataclass(frozen=True)
class Packed(Layout):
    """`input_ids`, `labels` and `position_ids`, each (B, length) and int64.

    Labels are not shifted, and are -100 at the first token of each row, on padding, and wherever the column's field
    rules a target out. Positions restart at each row. `bos` and `eos` add those tokens to every row. `prompt` is a
    column of tokens to put first, or of counts of leading tokens; either way they get no labels. A row that is longer
    than `length` is an error, unless `split` lets it be cut; pieces that are all prompt are then left out, and counted.
    `boundaries` adds `cu_seq_lens_q`, `cu_seq_lens_k`, `max_length_q` and `max_length_k` over the flattened
    batch, for variable-length attention.
    """

    column: str
    length: int
    _: KW_ONLY
    prompt: str | None = None
    bos: bool = False
    eos: bool = False
    split: bool = False
    boundaries: bool = False
    pad_id: int | None = None
    bos_id: int | None = None
    eos_id: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "length", whole("length", self.length))

    def bind(self, dataset: Dataset) -> Gather:
        return _Packs(self, dataset)


class _Packs(Gather):
    """An item is a row, or a piece of one. Its start counts from the first token of the row's own column."""

    parts: ListedParts

    def __init__(self, layout: Packed, dataset: Dataset) -> None:
        self._layout = layout
        tokens = token_column(dataset, layout.column)
        prompts, hidden = _prompts(layout, dataset, tokens)
        bos = [special_id(tokens, "bos", layout.bos_id)] if layout.bos else []
        eos = [special_id(tokens, "eos", layout.eos_id)] if layout.eos else []
        labels, masks = targets.labels_of(dataset, tokens)
        self._ids = Key("input_ids", tokens, before=bos, after=eos, shift=len(bos), pad=layout.pad_id, dtype=INT64)
        self._prompt = None if prompts is None else Key("prompt", prompts, before=bos, dtype=INT64)
        self._labels = Key("labels", labels, after=eos, pad=IGNORE, dtype=INT64, masks=masks)
        keys = [key for key in (self._ids, self._prompt, self._labels) if key is not None]
        super().__init__(dataset, keys, parts=self._cut(len(bos), tokens.lengths + len(eos), hidden))
        if layout.boundaries:
            self.refuses = {"max_shapes": "its boundaries differ in size from batch to batch"}
        if layout.split and (layout.prompt or tokens.field.targets):
            self._leave_out_idle_pieces()

    def _cut(self, bos: int, lengths: np.ndarray, hidden: np.ndarray | None) -> ListedParts:
        length = self._layout.length
        leading = np.broadcast_to(bos, len(lengths)) if self._prompt is None else self._prompt.row_lengths
        sizes = np.add(leading, lengths, dtype=np.int64)
        if not self._layout.split and (sizes > length).any():
            row = int(sizes.argmax())
            raise ValueError(
                f"Row {row} has {sizes[row]} tokens, over length={length}; {(sizes > length).sum()} row(s) are too "
                f"long. Set length to {sizes[row]} or more, or pass split=True to cut such rows."
            )
        self.left_out = {"empty rows": (sizes == 0).sum()}
        pieces = EvenParts(-(-sizes // length), length)
        rows, starts = pieces.find(np.arange(len(pieces)))
        self._sizes = np.minimum(sizes[rows] - starts, length).astype(np.int32)
        starts -= leading[rows] if self._prompt else bos
        # These many places at the start of each piece get no label.
        self._unlabelled = np.ones_like(self._sizes)
        if hidden is not None:
            self._unlabelled[:] = np.clip(hidden[rows] - starts, 1, self._sizes)
        return ListedParts(rows, starts)

    def _count_targets(self) -> np.ndarray:
        starts = self.parts.starts + self._unlabelled
        return targets.count(self._labels, self.parts.rows, starts, self._sizes - self._unlabelled)

    def _leave_out_idle_pieces(self) -> None:
        """Pieces do not attend to each other, so one without targets teaches nothing, and can make a loss NaN."""
        kept = self._count_targets() > 0
        if not kept.all():
            self.parts = ListedParts(*self.parts.find(kept))
            self._sizes = self._sizes[kept]
            self._unlabelled = self._unlabelled[kept]
            self.left_out = {**self.left_out, "pieces with no target": int((~kept).sum())}
            self.order_version = 2

    @cached_property
    def targets(self) -> np.ndarray:
        return self._count_targets()

    @cached_property
    def items(self) -> Items:
        return Items(len(self.parts), self._sizes, pack=self._layout.length, step_bytes=self._ids.column.step_bytes)

    def keep(self, name: str) -> None:
        raise ValueError("A pack holds several rows, so `keep` has no one row to take a column from.")

    @property
    def padded(self) -> list[Key]:
        return []

    def filler(self, shape: BatchShape) -> FillBatch:
        return partial(self._fill, shape)

    def _fill(self, shape: BatchShape, items: np.ndarray, packs: np.ndarray | None) -> Batch:
        assert packs is not None
        size = shape.rows or len(packs) - 1, self._layout.length
        ids, labels, positions = shape.empty(size, INT64), shape.empty(size, INT64), shape.empty(size, INT64)
        rows, starts = self.parts.find(items)
        spans = np.empty((len(items), 2), INT64)
        _place(items, packs, self._sizes, self._ids.padding, ids.ravel(), positions.ravel(), size[1], spans)
        values = self._ids.column.fetch(rows)
        self._ids.write(rows, values, starts, spans, ids)
        if self._prompt is not None:  # It goes over the places before the row's own tokens.
            heads = np.column_stack([spans[:, 0], spans[:, 0] + np.clip(-starts, 0, self._sizes[items])])
            self._prompt.write(
                rows, self._prompt.column.fetch(rows), starts + self._prompt.row_lengths[rows], heads, ids
            )
        if self._labels.column is not self._ids.column:
            values = self._labels.column.fetch(rows)
        self._labels.write(rows, values, starts, spans, labels)
        _hide(items, self._unlabelled, spans, labels.ravel())
        batch: Batch = {"input_ids": ids, "labels": labels, "position_ids": positions}
        if self._layout.boundaries:
            edges = np.append(np.flatnonzero(positions == 0), positions.size)
            batch |= {f"cu_seq_lens_{side}": edges.astype(np.int32) for side in "qk"}
            batch |= {f"max_length_{side}": int(np.diff(edges).max()) for side in "qk"}
        return batch


def _prompts(layout: Packed, dataset: Dataset, tokens: Column) -> tuple[Column | None, np.ndarray | None]:
    """The column of prompts, if there is one; and how many of each row's own tokens are prompt, if there is any."""
    name = layout.prompt
    if name is None:
        return None, None
    column = dataset.column(name)
    if column.is_sequence:
        if token_column(dataset, name).field.vocab != tokens.field.vocab:
            raise ValueError(f"The columns {name!r} and {layout.column!r} differ in vocabulary.")
        return column, np.zeros(len(column), np.int8)
    counts = np.array(column.tolist())
    if counts.dtype.kind != "i" or counts.ndim > 1 or ((counts < 0) | (counts > tokens.lengths)).any():
        raise ValueError(f"Column {name!r} must hold tokens, or counts from 0 to the length of each row.")
    return None, counts


@kernel
def _place(
    items: np.ndarray,
    packs: np.ndarray,
    sizes: np.ndarray,
    pad: int,
    ids: np.ndarray,
    positions: np.ndarray,
    length: int,
    spans: np.ndarray,
) -> None:
    """Give each item its span of the flattened batch. Write the positions, and the padding as a sequence of its own."""
    for pack in range(len(ids) // length):
        at = pack * length
        if pack + 1 < len(packs):
            for item in range(packs[pack] - packs[0], packs[pack + 1] - packs[0]):
                piece = positions[at : at + sizes[items[item]]]
                for position in range(len(piece)):
                    piece[position] = position
                spans[item, 0] = at
                at += len(piece)
                spans[item, 1] = at
        for position in range((pack + 1) * length - at):
            ids[at + position] = pad
            positions[at + position] = position


@kernel
def _hide(items: np.ndarray, unlabelled: np.ndarray, spans: np.ndarray, labels: np.ndarray) -> None:
    """Take the labels from the start of each item, and from the padding between them."""
    end = 0
    for item in range(len(items)):
        for at in range(end, spans[item, 0] + unlabelled[items[item]]):
            labels[at] = IGNORE
        end = spans[item, 1]
    for at in range(end, len(labels)):
        labels[at] = IGNORE
