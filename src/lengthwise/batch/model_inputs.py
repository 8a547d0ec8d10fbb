"""What a pretrained tokenizer and its collator give a model."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

import numpy as np

from lengthwise.base.cached import cached_property
from lengthwise.base.checks import one_of, whole
from lengthwise.batch import targets
from lengthwise.batch.gather import Gather
from lengthwise.batch.key import Constant, Key
from lengthwise.batch.layout import Layout, has_special_tokens, token_column
from lengthwise.batch.spliced import Spliced, Stretch
from lengthwise.data.arrays import INT64
from lengthwise.data.column import Column
from lengthwise.data.dataset import Dataset
from lengthwise.data.field import Field
from lengthwise.data.vocab import IGNORE, Vocab


@dataclass(frozen=True)
class ModelInputs(Layout):
    """The keys and values of the tokenizer's own padded call on `text` or on `text` and `pair`, and `labels`.

    `labels` names a column of classes or scores, of tags, or of another text to generate. If it names `text` itself,
    they are a causal model's, and only the positions that the column marks are targets. `truncate` is the most tokens
    that a text may have, special ones included; `report()` counts what it cuts. `side="left"` pads for generation.
    Batches have `token_type_ids` if the tokenizer gives them; `token_types=True` or `False` overrules that.
    """

    text: str = "text"
    pair: str | None = None
    labels: str | None = None
    truncate: int | None = None
    side: Literal["right", "left"] = "right"
    _: KW_ONLY
    token_types: bool | None = None
    pad_id: int | None = None

    def __post_init__(self) -> None:
        one_of("side", self.side, ("right", "left"))
        if self.truncate is not None:
            object.__setattr__(self, "truncate", whole("truncate", self.truncate))

    def bind(self, dataset: Dataset) -> Gather:
        return _Inputs(self, dataset)


@dataclass(frozen=True)
class _Text:
    """A column of ids as the model sees it: with the special tokens that it lacks, and so many of its own."""

    column: Column
    before: list[int]
    after: list[int]
    kept: np.ndarray
    held: tuple[int, int] = 0, 0  # The special tokens that the rows begin and end in already. Truncation spares these.

    @classmethod
    def of(cls, column: Column, most: int | None) -> _Text:
        vocab = column.field.vocab
        before, after = vocab.ends if vocab else ([], [])
        held = (len(before), len(after)) if (has_them := has_special_tokens(column)) else (0, 0)
        if has_them or not column.field.bare:
            before, after = [], []
        if most is None:
            return cls(column, before, after, column.lengths)
        return cls(column, before, after, np.minimum(column.lengths, _room(most, len(before + after), sum(held))), held)

    @property
    def cut_tokens(self) -> np.ndarray:
        return self.column.lengths - self.kept

    def stretches(self, key: Key) -> list[Stretch]:
        """What is kept of a key that has as many steps as this text, and as many before and after it."""
        vocab = self.column.field.vocab
        sizes = key.row_lengths - self.cut_tokens
        if vocab is not None and vocab.truncates_left:
            heads = np.minimum(sizes, len(key.before) + self.held[0])
        else:
            heads = np.maximum(sizes - len(key.after) - self.held[1], 0)
        return [Stretch(key, heads), Stretch(key, sizes - heads, heads + self.cut_tokens)]

    def truncated(self, key: Key) -> Key:
        if not self.cut_tokens.any():
            return key
        column = Spliced(self.stretches(replace(key, side="right")), _spliced_field(key))
        return Key(key.name, column, pad=key.padding, side=key.side)


def _room(most: int, added: int, held: int = 0) -> int:
    if most <= added + held:
        raise ValueError(f"truncate={most} leaves no room beside the {added + held} special tokens.")
    return most - added


def _spliced_field(key: Key) -> Field:
    return Field("tags" if targets.may_ignore(key) else "tokens", vocab=key.column.field.vocab)


class _Inputs(Gather):
    def __init__(self, layout: ModelInputs, dataset: Dataset) -> None:
        self._layout, self.dataset = layout, dataset
        self._is_causal = False
        if layout.pair is not None and not dataset.column(layout.pair).is_sequence:
            raise ValueError(f"`pair` names a second text, and {layout.pair!r} is none. Is it labels={layout.pair!r}?")
        tokens = token_column(dataset, layout.text)
        self._text = _Text.of(tokens, layout.truncate)
        self._cut = self._text.cut_tokens
        ids, types = self._single() if layout.pair is None else self._pair(token_column(dataset, layout.pair))
        keys = [ids, types] if self._takes_types() else [ids]
        keys.append(Key("attention_mask", Constant(ids.row_lengths, 1), dtype=INT64, side=layout.side))
        planned = [ids]
        if layout.labels is not None:
            labels, is_own_text = self._labels(layout.labels)
            keys.append(labels)
            planned += [labels] if is_own_text else []
        super().__init__(dataset, keys, targets=keys[-1] if layout.labels else ids, planned_by=planned)
        self.left_out = {
            "rows that are truncated": int((self._cut > 0).sum()),
            "truncated tokens": int(self._cut.sum()),
        }

    def _takes_types(self) -> bool:
        vocab, given = self._text.column.field.vocab, self._layout.token_types
        return vocab is not None and vocab.takes_token_types if given is None else given

    def _key(self, name: str, column: Column, **options: object) -> Key:
        return Key(name, column, dtype=INT64, side=self._layout.side, **options)  # type: ignore[arg-type]

    def _single(self) -> tuple[Key, Key]:
        text = self._text
        ids = self._key("input_ids", text.column, before=text.before, after=text.after, pad=self._layout.pad_id)
        ids = text.truncated(ids)
        stored = self.dataset.by_name.get("token_type_ids")
        if stored is not None and np.array_equal(stored.lengths, text.column.lengths) and not text.before:
            return ids, text.truncated(self._key("token_type_ids", stored))  # These rows may be pairs already.
        return ids, self._key("token_type_ids", Constant(ids.row_lengths, 0))

    def _pair(self, second: Column) -> tuple[Key, Key]:
        layout, first = self._layout, self._text.column
        vocab = first.field.vocab
        if vocab is None or vocab.kind != "huggingface" or not (first.field.bare and second.field.bare):
            raise ValueError("A pair needs two texts that were read with a Hugging Face tokenizer, as in `read_text`.")
        if second.field.vocab != vocab:
            raise ValueError(f"The columns {layout.text!r} and {layout.pair!r} differ in vocabulary.")
        form = vocab.subwords.pair_form(vocab.tokens)
        kept = first.lengths, second.lengths
        if layout.truncate is not None:
            kept = _longest_first(*kept, _room(layout.truncate, len(form.before + form.between + form.after)))
        one, other = _Text(first, [], [], kept[0]), _Text(second, [], [], kept[1])
        self._cut = one.cut_tokens + other.cut_tokens

        def spliced(columns: tuple[Column, Column], ends: list[list[int]]) -> Column:
            head = one.stretches(Key("pair", columns[0], before=ends[0], after=ends[1], dtype=INT64))
            rest = other.stretches(Key("pair", columns[1], after=ends[2], dtype=INT64))
            return Spliced(head + rest, Field("tokens", vocab=vocab))

        ids = spliced((first, second), [form.before, form.between, form.after])
        before, own, between, others, after = form.types
        types = spliced(
            (Constant(first.lengths, own[0]), Constant(second.lengths, others[0])), [before, between, after]
        )
        return self._key("input_ids", ids, pad=layout.pad_id), self._key("token_type_ids", types, pad=0)

    def _labels(self, name: str) -> tuple[Key, bool]:
        """The key, and whether it is a text of its own."""
        layout, text, column = self._layout, self._text, self.dataset.column(name)
        if not column.is_numeric:
            raise ValueError(f"{name!r} holds {column.type}. Read classes with label={name!r}, and texts with `text`.")
        if not column.is_sequence or column.dtype.kind == "f" or column.field.kind == "class":
            return _one_for_each_row(name, column), False
        is_aligned = np.array_equal(column.lengths, text.column.lengths)
        are_tags = column.field.kind == "tags" and not column.field.bare
        if name != layout.text and not (are_tags and is_aligned):
            return self._other_text(name, column), True
        if layout.pair is not None:
            raise ValueError(f"With a pair, labels must be classes, scores or another text, and {name!r} is not.")
        labels, masks = targets.labels_of(self.dataset, text.column) if name == layout.text else (column, [])
        self._is_causal = name == layout.text or (name in text.column.field.targets and _repeats(column, text.column))
        ends = [text.before, text.after]
        if labels is not text.column or masks:  # Nothing marks the special tokens as targets.
            ends = [[IGNORE] * len(each) for each in ends]
        key = self._key("labels", labels, before=ends[0], after=ends[1], pad=IGNORE, masks=masks)
        return text.truncated(key), False

    def _other_text(self, name: str, column: Column) -> Key:
        field, vocab = column.field, self._text.column.field.vocab
        are_classes = field.vocab is not None and field.vocab.kind == "label"
        is_unknown = field.kind != "tags" and field.vocab is None and vocab is not None
        if are_classes or is_unknown or not column.holds_ids:
            raise ValueError(
                f"{name!r} is neither a text nor one tag for each token of {self._layout.text!r}. For tags, read the "
                f"words as a list, with label={name!r}. For several classes a row, make them floats of 0 and 1."
            )
        column = column.with_field(replace(field, vocab=_for_targets(field, vocab)))
        other = _Text.of(column, self._layout.truncate)
        self._cut = self._cut + other.cut_tokens
        return other.truncated(self._key("labels", column, before=other.before, after=other.after, pad=IGNORE))

    @cached_property
    def targets(self) -> np.ndarray | int:
        """A causal model predicts no first token."""
        key = self.keys[-1]
        if self._layout.labels is None or not key.is_padded:
            return 1
        if not self._is_causal:
            return super().targets
        key = replace(key, side="right")
        rows = np.arange(len(self.dataset))
        return targets.count(key, rows, np.ones_like(rows), np.maximum(key.row_lengths - 1, 0))


def _for_targets(field: Field, text_vocab: Vocab | None) -> Vocab | None:
    """The vocabulary of a text to generate. A translation model's has the code of another language."""
    vocab = field.vocab or text_vocab
    if vocab is None or vocab.target_ends is None:
        return vocab
    if vocab.target_ends:
        return replace(vocab, saved_ends=(vocab.target_ends[0], vocab.target_ends[1]))
    if field.bare:
        raise ValueError(
            "This tokenizer marks each text with its language, and that of the labels is not known. Read the texts "
            "with tokenizer=AutoTokenizer.from_pretrained(name, src_lang=..., tgt_lang=...)."
        )
    return vocab


def _one_for_each_row(name: str, column: Column) -> Key:
    if column.is_sequence and (column.lengths != column.lengths[0]).any():
        raise ValueError(f"{name!r} holds scores, so it must have as many in each row.")
    width = int(column.lengths[0]) if column.is_sequence else None
    if column.dtype.kind == "f":
        return Key("labels", column, dtype=np.float32, width=width)
    return Key("labels", column, dtype=INT64, width=width, pad=IGNORE)


def _repeats(labels: Column, ids: Column) -> bool:
    """Whether labels are a copy of the ids wherever they are not -100, to go by some rows."""
    return all(((wanted == given) | (wanted == IGNORE)).all() for wanted, given in zip(labels.samples(), ids.samples()))


def _longest_first(first: np.ndarray, second: np.ndarray, room: int) -> tuple[np.ndarray, np.ndarray]:
    """What is left of two texts if tokens go from the longer one. The longer, or else the second, keeps an odd one."""
    shorter = np.minimum(np.minimum(first, second), room // 2)
    longer = np.minimum(np.maximum(first, second), room - shorter)
    return np.where(first > second, longer, shorter), np.where(first > second, shorter, longer)
