"""Several rows end to end in each row of a batch, as Hugging Face models take them."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numba
import numpy as np

from lengthwise.base.checks import whole
from lengthwise.base.jit import kernel, pointer
from lengthwise.batch.base import IGNORE, Batch, Filler, Frame, Layout, own_labels, special_id, token_column
from lengthwise.batch.parts import Parts
from lengthwise.data import merge
from lengthwise.data.column import Column
from lengthwise.data.dataset import Dataset
from lengthwise.plan.spec import Items


@dataclass(frozen=True)
class Packed(Layout):
    """`input_ids`, `labels` and `position_ids`, each (B, length) and int64.

    Labels are not shifted, and are -100 at the first token of each row and on padding. Positions restart
    at each row. `bos` and `eos` add those tokens to every row. `prompt` is a column of tokens to put first,
    or of counts of leading tokens; either way they get no labels. For `input_ids`, a column `labels` is used
    if there is one. A row that is longer than `length` is an error, unless `split` lets it be cut.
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

    def __post_init__(self) -> None:
        object.__setattr__(self, "length", whole("length", self.length))

    def bind(self, dataset: Dataset) -> Filler:
        return _Pieces(self, dataset)


class _Pieces(Filler):
    def __init__(self, layout: Packed, dataset: Dataset) -> None:
        self._layout, length = layout, layout.length
        self._body = body = token_column(dataset, layout.column)
        self._head, masked = self._prompt(dataset)
        self._masked = masked + layout.bos  # the leading places of each row that get no label
        self._pad = special_id(body, "pad", None)
        self._ends = [special_id(body, role, None) if getattr(layout, role) else -1 for role in ("bos", "eos")]
        sizes = body.lengths.astype(np.int64) + layout.bos + layout.eos + (masked if self._head is not None else 0)
        if not layout.split and (sizes > length).any():
            row = int(sizes.argmax())
            raise ValueError(
                f"Row {row} has {sizes[row]} tokens, over length={length}; {(sizes > length).sum()} row(s) are too "
                f"long. Set length to {sizes[row]} or more, or pass split=True to cut such rows."
            )
        parts = Parts(-(-sizes // length))
        self._rows, self._starts = parts.find(np.arange(parts.count))
        self._starts *= length
        self._sizes = np.minimum(sizes[self._rows] - self._starts, length).astype(np.int32)
        self._labels = own_labels(dataset, layout.column)
        if self._labels is not None and (layout.prompt or not np.array_equal(self._labels.lengths, body.lengths)):
            raise ValueError("The column 'labels' must be as long as 'input_ids' in every row, and replaces `prompt`.")
        columns = [column for column in (body, self._head, self._labels) if column is not None]
        super().__init__(Items(parts.count, self._sizes, pack=length, step_bytes=body.step_bytes), columns)
        self.refuses = {"max_shapes": "its boundaries differ in size from batch to batch"} if layout.boundaries else {}
        self.left_out = {"empty rows": (sizes == 0).sum()}

    def _prompt(self, dataset: Dataset) -> tuple[Column | None, np.ndarray]:
        """The column of prompts, if there is one, and the length of each prompt."""
        name = self._layout.prompt
        if name is None:
            return None, np.zeros(len(dataset), np.int32)
        column = dataset.column(name)
        if column.is_sequence:
            if merge.Form.of(token_column(dataset, name))[:2] != merge.Form.of(self._body)[:2]:
                raise ValueError(f"The columns {name!r} and {self._layout.column!r} differ in vocabulary or type.")
            return column, column.lengths
        counts = np.array(column.tolist())
        if counts.dtype.kind != "i" or counts.ndim > 1 or ((counts < 0) | (counts > self._body.lengths)).any():
            raise ValueError(f"Column {name!r} must hold tokens, or counts from 0 to the length of each row.")
        return None, counts.astype(self._body.lengths.dtype)

    def rows_of(self, items: np.ndarray) -> np.ndarray:
        return self._rows[items]

    def targets(self, items: np.ndarray) -> np.ndarray:
        if self._labels is not None:
            starts = self._starts[items] + 1 - self._layout.bos  # in the row, of the piece's second place
            column, rows = self._labels, self._rows[items]
            spans = starts, starts + self._sizes[items] - 1
            return _count_labels(column.addresses[rows], column.lengths[rows], *spans, np.empty(0, column.dtype))
        unlabelled = np.maximum(self._masked[self._rows[items]] - self._starts[items], 1)
        return np.maximum(self._sizes[items] - unlabelled, 0)

    def spans(self, items: np.ndarray, column: Column) -> tuple[np.ndarray, np.ndarray]:
        addresses, lengths = super().spans(items, column)
        starts = np.minimum(self._starts[items], lengths)
        return addresses + starts * column.step_bytes, np.minimum(lengths - starts, self._layout.length)

    def fill(self, items: np.ndarray, frame: Frame, packs: Any) -> Batch:
        shape = frame.rows or len(packs) - 1, self._layout.length
        ids, labels, positions = (frame.empty(shape, np.int64) for _ in range(3))
        edges = np.empty(len(items) + shape[0] + 1, np.int64)

        def lay(body: Column, head: Column, tokens: np.ndarray) -> int:
            return _lay_packs(
                (self._rows, self._starts, self._sizes),
                (head.addresses, head.lengths, self._head is not None, self._masked),
                (body.addresses, body.lengths, np.empty(0, body.dtype)),
                (self._pad, *self._ends),
                items,
                packs,
                (tokens.ravel(), labels.ravel(), positions.ravel(), edges),
                shape[1],
            )

        count = lay(self._body, self._body if self._head is None else self._head, ids)
        if (own := self._labels) is not None:  # laid as if they were the tokens, which writes `labels` again
            lay(own, own, np.empty(shape, np.int64))
        batch: Batch = {"input_ids": ids, "labels": labels, "position_ids": positions}
        if self._layout.boundaries:
            longest = int(np.diff(edges[:count]).max())
            batch |= {f"cu_seq_lens_{side}": edges[:count].astype(np.int32) for side in "qk"}
            batch |= {f"max_length_{side}": longest for side in "qk"}
        return batch


@kernel
def _count_labels(
    addresses: np.ndarray, lengths: np.ndarray, starts: np.ndarray, stops: np.ndarray, like: np.ndarray
) -> np.ndarray:
    counts = stops - starts
    for piece in range(len(counts)):
        for label in numba.carray(pointer(addresses[piece]), lengths[piece], like.dtype)[starts[piece] : stops[piece]]:
            counts[piece] -= label == IGNORE
    return counts


@kernel
def _lay_packs(
    pieces: Any, prompts: Any, bodies: Any, special: Any, items: np.ndarray, packs: np.ndarray, out: Any, length: int
) -> int:
    """Fill the flattened batch. Padding is a sequence of its own. Returns the number of edges."""
    (rows, starts, sizes), (heads, head_lengths, has_head, masked), (addresses, lengths, like) = (
        pieces,
        prompts,
        bodies,
    )
    (pad, bos, eos), (ids, labels, positions, edges) = special, out
    edges[0], count = 0, 1
    for pack in range(len(ids) // length):
        at = pack * length
        for item in items[packs[pack] - packs[0] : packs[pack + 1] - packs[0]] if pack + 1 < len(packs) else items[:0]:
            row, start, size = rows[item], starts[item], sizes[item]
            piece, labelled, places = ids[at : at + size], labels[at : at + size], positions[at : at + size]
            # A row is BOS, prompt, body and EOS in turn; `place` is where the next of them falls in this piece.
            place = -start
            if bos >= 0:
                if not start:
                    piece[0] = bos
                place += 1
            for part in range(0 if has_head else 1, 2):
                total = lengths[row] if part else head_lengths[row]
                tokens = numba.carray(pointer(addresses[row] if part else heads[row]), total, like.dtype)
                source, target = tokens[max(-place, 0) : max(size - place, 0)], piece[max(place, 0) :]
                for each in range(len(source)):
                    target[each] = source[each]
                place += total
            if eos >= 0 and place < size:
                piece[place] = eos
            hidden = max(masked[row] - start, 1)
            for each in range(size):
                labelled[each], places[each] = piece[each] if each >= hidden else IGNORE, each
            at += size
            edges[count], count = at, count + 1
        end = (pack + 1) * length
        for each in range(at, end):
            ids[each], labels[each], positions[each] = pad, IGNORE, each - at
        if at < end:
            edges[count], count = end, count + 1
    return count
