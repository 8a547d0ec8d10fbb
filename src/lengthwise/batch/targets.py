"""Which positions are targets, from the fields of a dataset's columns."""

from collections.abc import Iterator, Sequence

import numpy as np

from lengthwise.base.checks import listed
from lengthwise.batch.key import Key
from lengthwise.data import arrays
from lengthwise.data.column import Column
from lengthwise.data.dataset import Dataset
from lengthwise.data.vocab import IGNORE

_STEPS_AT_ONCE = 1 << 20


def marks_of(dataset: Dataset, column: Column) -> list[Column]:
    """The masks and labels that say which of a column's positions are targets."""
    marks = [dataset.sequence(name) for name in column.field.targets]
    for name, each in zip(column.field.targets, marks):
        if each.field.kind not in ("tags", "mask") and each.dtype.kind == "f":
            raise ValueError(
                f"{name!r} says which ids are targets, but holds {each.type}. Make it whole numbers or, if it means "
                "something else, leave it out or state that in `with_fields`."
            )
        differing = np.flatnonzero(each.lengths != column.lengths)
        if len(differing):
            row = differing[0]
            raise ValueError(
                f"Row {row}: {name!r} says which ids are targets, but has {each.lengths[row]} steps for "
                f"{column.lengths[row]} ids. If it means something else, leave it out or state that in `with_fields`."
            )
    return marks


def labels_of(dataset: Dataset, column: Column) -> tuple[Column, list[Column]]:
    """What a model should predict for a column of ids: their own labels if they have any; and the masks on that."""
    marks = marks_of(dataset, column)
    labels = next((each for each in marks if each.field.kind == "tags"), column)
    return labels, [each for each in marks if each is not labels]


def named_key(dataset: Dataset, keys: Sequence[Key], name: str | None) -> Key | None:
    """The targets that the user has named."""
    if name is None:
        return None
    column = dataset.column(name)
    return _marked(dataset, next((key for key in keys if key.column is column), None) or Key(name, column))


def key_by_fields(dataset: Dataset, keys: Sequence[Key]) -> Key | None:
    """The targets among some plain keys, where their fields leave one reading. None means one for each item."""
    sequences = [key for key in keys if key.column.is_sequence and key.column.field.kind not in ("mask", "value")]
    tags = [key for key in sequences if key.column.field.kind == "tags"]
    marked = [key for key in sequences if key.column.field.targets]
    classes = [key for key in keys if key.column.field.kind == "class"]
    is_signal = bool(sequences) and sequences[0].column.field.kind in ("audio", "signal")
    transcripts = [key for key in sequences if key.column.field.kind == "tokens" and is_signal]
    candidates = (tags or marked or transcripts) + classes[:1]
    if not candidates:
        # A number for each row may be the target under any name. Whole numbers beside tokens are most often ids.
        numbers = [key for key in keys if not key.column.is_sequence]
        numbers = [key for key in numbers if is_signal or key.column.dtype.kind == "f"]
        is_window = is_signal and not sequences[0].is_padded
        candidates = numbers[:1] if numbers and is_window else sequences + numbers[:1]
    if len(candidates) > 1:
        raise ValueError(
            f"Any of {listed(key.name for key in candidates)} could hold the targets. Name one in the layout, as in "
            f"targets={candidates[-1].name!r}."
        )
    if not candidates:
        return None
    # Labels hold the targets of the ids that name them, whose other masks apply too.
    owners = [key for key in marked if candidates[0].name in key.column.field.targets]
    has_owner = owners and np.array_equal(owners[0].column.lengths, candidates[0].column.lengths)
    return _marked(dataset, owners[0] if has_owner else candidates[0])


def _marked(dataset: Dataset, key: Key) -> Key:
    """A key like this one, with -100 wherever its field says that a position is no target."""
    field = key.column.field
    # Labels of other lengths are a text of their own, as in translation, and say nothing about these ids.
    are_apart = any(not np.array_equal(dataset.sequence(name).lengths, key.column.lengths) for name in field.targets)
    are_labels = all(dataset.column(name).field.kind == "tags" for name in field.targets)
    labels, masks = (key.column, []) if are_apart and are_labels else labels_of(dataset, key.column)
    if field.attention is not None:
        masks.append(dataset.sequence(field.attention))
    if labels is key.column and not masks:
        return key
    return Key(key.name, labels if labels.holds_ids else masks[0], width=key.width, dtype=arrays.INT64, masks=masks)


def may_ignore(key: Key) -> bool:
    return bool(key.masks) or (key.column.field.kind == "tags" and key.column.holds_ids)


def flags(
    key: Key, rows: np.ndarray, starts: np.ndarray | None, sizes: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Some items at a time, and whether each of their positions is a target."""
    for part in arrays.spans_of(sizes, len(rows), _STEPS_AT_ONCE):
        yield part, key.end_to_end(rows[part], None if starts is None else starts[part], sizes[part]) != IGNORE


def count(key: Key, rows: np.ndarray, starts: np.ndarray | None, sizes: np.ndarray) -> np.ndarray:
    """The targets among so many positions of each item."""
    if not may_ignore(key):
        return sizes
    counts = np.empty(len(rows), np.int64)
    for part, are_targets in flags(key, rows, starts, sizes):
        counts[part] = np.diff(arrays.starts_of(are_targets)[arrays.starts_of(sizes[part])])
    return counts
