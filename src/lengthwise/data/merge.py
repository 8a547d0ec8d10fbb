"""Bring columns that were built apart to one type and one vocabulary."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.base.checks import brief
from lengthwise.data import arrays
from lengthwise.data.column import Column
from lengthwise.data.vocab import Vocab

RAGGED = "feature_list"  # a setting that lets the steps of a column differ in width


class Form(NamedTuple):
    """All there is to a column but its rows."""

    type: pa.DataType
    vocab: Vocab | None
    settings: dict[str, Any]

    @classmethod
    def of(cls, column: Column) -> "Form":
        return cls(column.data.type, column.vocab, column.settings)


def common_form(name: str, forms: list[Form]) -> Form:
    """The form that holds the rows of all `forms` without loss."""
    first, kinds = forms[0], list({form.type: None for form in forms})
    for form in forms:
        for key in first.settings.keys() | form.settings.keys():
            ours, theirs = first.settings.get(key), form.settings.get(key)
            if ours != theirs:
                raise ValueError(
                    f"Column {name!r} has {key} {brief(ours, 300)} in one part and {brief(theirs, 300)} "
                    "in another. Read both parts with the same options."
                )
    forms = [form for form in forms if form.type != arrays.UNTYPED] or forms  # all rows empty
    vocab = _common_vocab(name, [form.vocab for form in forms])
    kind = _common_type(name, kinds, RAGGED in first.settings)
    if vocab is not None and any(form.vocab != vocab for form in forms):
        if arrays.describe(kind)[1]:
            raise ValueError(f"Column {name!r} is one-hot over other labels in each part. Pass `vocab=`.")
        kind = pa.from_numpy_dtype(vocab.dtype)
        kind = pa.large_list(kind) if any(map(pa.types.is_large_list, kinds)) else kind
    return Form(kind, vocab, first.settings)


def _common_vocab(name: str, vocabs: list[Any]) -> Vocab | None:
    first = vocabs[0]
    if all(vocab is first or vocab == first for vocab in vocabs):
        return first
    if None in vocabs:
        raise ValueError(f"Column {name!r} has a vocabulary in one part and none in another. Give both one `vocab=`.")
    if len({(vocab.kind, vocab.normalize, vocab.unk_id) for vocab in vocabs}) > 1 or first.kind == "huggingface":
        raise ValueError(f"Column {name!r} has another tokenizer in each part. Read both with one `vocab=`.")
    if first.kind == "label":
        return Vocab.build("label", chain.from_iterable(vocab.tokens for vocab in vocabs))
    return first.of_words(pa.concat_arrays([vocab.words for vocab in vocabs]).unique())[0]


def _common_type(name: str, kinds: list[pa.DataType], ragged: bool) -> pa.DataType:
    sequence = any(map(pa.types.is_large_list, kinds))
    steps = [kind.value_type if pa.types.is_large_list(kind) else kind for kind in kinds]
    steps = [step for step in steps if not pa.types.is_null(step)] or [pa.null()]
    if len(set(steps)) == 1:
        return pa.large_list(steps[0]) if sequence else steps[0]
    if ragged:
        leaves = [step.value_type if arrays.is_list(step) else step for step in steps]
        return pa.large_list(pa.large_list(_common_type(name, list(dict.fromkeys(leaves)), False)))
    _, shapes, dtypes = zip(*map(arrays.describe, steps))
    if all(dtype is not None for dtype in dtypes) and not any(map(pa.types.is_large_list, steps)):
        for shape in shapes:
            if shape != shapes[0]:
                raise ValueError(f"Column {name!r}, a later row: {arrays.width_fault(shape, shapes[0])}")
        step = arrays.from_numpy(np.empty((0, *shapes[0]), arrays.common_dtype(set(dtypes), name))).type
    else:
        try:
            schemas = [pa.schema([(name, step)]) for step in steps]
            step = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        except pa.ArrowException:
            found = " and ".join(map(str, dict.fromkeys(steps)))
            raise ValueError(f"Column {name!r} holds both {found}. Give all rows one type.") from None
    return pa.large_list(step) if sequence else step


def in_form(columns: list[Column], form: Form) -> list[pa.ChunkedArray]:
    """The underlying data of each column in `form`; not a copy if it has that form already."""
    others = {id(c.vocab): c.vocab for c in columns if c.vocab and form.vocab and c.vocab != form.vocab}
    new_ids = dict(zip(others, _renumbered(list(others.values()), form.vocab))) if others and form.vocab else {}

    def converted(column: Column) -> pa.ChunkedArray:
        ids = new_ids.get(id(column.vocab))
        if ids is None and column.data.type == form.type:
            return column.data
        return pa.chunked_array([_convert(chunk, form.type, ids) for chunk in column.data.chunks], form.type)

    return list(map(converted, columns))


def _renumbered(vocabs: list[Vocab], into: Vocab) -> Iterator[np.ndarray]:
    """For each vocabulary, the new id of each old one. One look-up serves all, since its table is costly."""
    found = arrays.to_numpy(pc.index_in(pa.concat_arrays([vocab.words for vocab in vocabs]), into.words))
    for vocab, start in zip(vocabs, arrays.starts_of([len(vocab.words) for vocab in vocabs])):
        ids, count = np.arange(len(vocab)).astype(into.dtype), len(vocab.words)
        ids[vocab.first_id :][:count] = found[start : start + count] + into.first_id
        if vocab.unk_id is not None:
            ids[vocab.unk_id] = into.unk_id
        yield ids


def _convert(array: pa.Array, kind: pa.DataType, ids: np.ndarray | None) -> pa.Array:
    if not pa.types.is_large_list(kind):
        return array.cast(kind) if ids is None else arrays.from_numpy(ids).take(array)
    if pa.types.is_large_list(array.type):
        steps, offsets = arrays.steps_of(array)
    elif pa.types.is_fixed_size_list(array.type):
        steps, offsets = array.flatten(), np.arange(len(array) + 1) * array.type.list_size
    else:  # one value becomes a sequence of one, and a missing one an empty sequence
        steps, offsets = array.drop_null(), arrays.starts_of(arrays.to_numpy(array.is_valid()))
    if not len(steps):
        _, shape, dtype = arrays.describe(kind)
        empty = pa.nulls(0, kind.value_type) if dtype is None else np.empty((0, *shape), dtype)
        return arrays.sequences(empty, offsets)
    return arrays.sequences(_convert(steps, kind.value_type, ids), offsets)


def empty_form(like: Form) -> Form:
    return like._replace(type=arrays.UNTYPED)


def or_empty(column: Column | None, like: Form, count: int) -> Column:
    """`column`, or in its place `count` empty sequences."""
    return Column(pa.chunked_array([arrays.empty_rows(count)]), like.vocab, like.settings) if column is None else column


def join(name: str, parts: list[Column]) -> Column:
    """The rows of all `parts`, one after the other."""
    form = common_form(name, [Form.of(part) for part in parts])
    datas = in_form(parts, form)
    chunks = [chunk for data in datas for chunk in data.chunks]
    column = Column(pa.chunked_array(chunks, form.type), form.vocab, form.settings)
    if all(part.rows is None for part in parts):
        return column
    firsts = arrays.starts_of([len(data) for data in datas])
    rows = [np.arange(len(part)) if part.rows is None else part.rows for part in parts]
    return column.view(np.concatenate([some + first for some, first in zip(rows, firsts)]))
