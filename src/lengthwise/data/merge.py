"""Bring columns that were built apart to one type and one field."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.base.checks import brief
from lengthwise.data import arrays
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.chained import Chained
from lengthwise.data.column import Column, View, base_of
from lengthwise.data.field import Field
from lengthwise.data.vocab import IGNORE, Vocab

RAGGED = "feature_list"  # This setting lets the steps of a column differ in width.


def model_of(name: str, columns: Sequence[Column]) -> Column:
    """A column with no rows, whose type and field hold the rows of all `columns` without loss."""
    field = _common_field(name, [column.stated for column in columns])
    type = _common_type(name, list({column.type: None for column in columns}), RAGGED in field.settings)
    typed = [column for column in columns if column.type != arrays.UNTYPED] or columns
    vocabs = [column.stated.vocab for column in typed]
    vocab = _common_vocab(name, vocabs)
    if vocab is not None and any(each != vocab for each in vocabs):
        if arrays.describe(type).shape:
            raise ValueError(f"Column {name!r} is one-hot over other labels in each part. Pass `vocab=`.")
        step = pa.int64() if field.kind == "tags" else pa.from_numpy_dtype(vocab.dtype)
        type = pa.large_list(step) if pa.types.is_large_list(type) else step
    return ArrowColumn(pa.chunked_array([], type), field if vocab is field.vocab else replace(field, vocab=vocab))


def _common_field(name: str, fields: list[Field]) -> Field:
    """All but the vocabulary. A part may leave its kind open, and one that lacks a rate leaves the whole without."""
    fields = list({id(field): field for field in fields}.values())
    if len(fields) == 1:
        return fields[0]
    for key in ("kind", "rate"):
        _check_equal(name, key, [getattr(field, key) for field in fields if getattr(field, key) is not None])
    for key in ("pad", "targets", "attention", "bare", "context"):
        _check_equal(name, key, [getattr(field, key) for field in fields])
    for key in {key for field in fields for key in field.settings}:
        _check_equal(name, key, [field.settings.get(key) for field in fields])
    kind = next((field.kind for field in fields if field.kind), None)
    return replace(fields[0], kind=kind, rate=fields[0].rate if all(field.rate for field in fields) else None)


def _check_equal(name: str, key: str, values: Sequence[object]) -> None:
    for value in values:
        if value != values[0] and not repr(value) == repr(values[0]) == "nan":
            raise ValueError(
                f"Column {name!r} has {key} {brief(values[0], 300)} in one part and {brief(value, 300)} in another. "
                "Read both parts with the same options."
            )


def _common_vocab(name: str, given: list[Vocab | None]) -> Vocab | None:
    if all(vocab == given[0] for vocab in given):
        return given[0]
    vocabs = [vocab for vocab in given if vocab is not None]
    if len(vocabs) < len(given):
        raise ValueError(f"Column {name!r} has a vocabulary in one part and none in another. Give both one `vocab=`.")
    first = vocabs[0]
    if len({(vocab.kind, vocab.normalize, vocab.unk_id) for vocab in vocabs}) > 1 or first.has_subwords:
        raise ValueError(f"Column {name!r} has another tokenizer in each part. Read both with one `vocab=`.")
    if first.kind == "label":
        return Vocab.build("label", chain.from_iterable(vocab.tokens for vocab in vocabs))
    return first.of_words(pa.concat_arrays([vocab.words for vocab in vocabs]).unique())[0]


def _common_type(name: str, types: list[pa.DataType], ragged: bool) -> pa.DataType:
    steps = [each.value_type if pa.types.is_large_list(each) else each for each in types]
    steps = list({step: None for step in steps if not pa.types.is_null(step)}) or [pa.null()]
    if len(steps) > 1 and ragged:
        leaves = [step.value_type if arrays.is_list(step) else step for step in steps]
        return pa.large_list(pa.large_list(_common_type(name, leaves, False)))
    step = steps[0] if len(steps) == 1 else _common_step(name, steps)
    return pa.large_list(step) if any(map(pa.types.is_large_list, types)) else step


def _common_step(name: str, steps: list[pa.DataType]) -> pa.DataType:
    is_lists, shapes, dtypes = zip(*map(arrays.describe, steps))
    if not any(is_lists) and all(dtype is not None for dtype in dtypes):
        for shape in shapes:
            if shape != shapes[0]:
                raise ValueError(f"Column {name!r}, a later row: {arrays.width_fault(shape, shapes[0])}")
        return arrays.from_numpy(np.empty((0, *shapes[0]), arrays.common_dtype(set(dtypes), name))).type
    try:
        return pa.unify_schemas([pa.schema([(name, step)]) for step in steps], promote_options="permissive").types[0]
    except pa.ArrowException:
        found = " and ".join(map(str, steps))
        raise ValueError(f"Column {name!r} holds both {found}. Give all rows one type.") from None


def converted(columns: Sequence[Column], model: Column) -> Iterator[pa.ChunkedArray]:
    """The data of each column with the type and ids of `model`. It is no copy if it has them already."""
    final = model.stated.vocab
    vocabs = [column.stated.vocab for column in columns]
    others = {id(vocab): vocab for vocab in vocabs if vocab and final and vocab != final}
    new_ids = dict(zip(others, _renumbered(list(others.values()), final))) if others and final else {}
    for column, vocab in zip(columns, vocabs):
        data, ids = column.arrow(), new_ids.get(id(vocab))
        if ids is None and column.type == model.type:
            yield data
        else:
            yield pa.chunked_array([_convert(chunk, model.type, ids) for chunk in data.chunks], model.type)


def _renumbered(vocabs: list[Vocab], into: Vocab) -> Iterator[np.ndarray]:
    """For each vocabulary, the new id of each old one. One look-up serves all, since its table is costly."""
    found = arrays.to_numpy(pc.index_in(pa.concat_arrays([vocab.words for vocab in vocabs]), into.words))
    for vocab, start in zip(vocabs, arrays.starts_of([len(vocab.words) for vocab in vocabs])):
        ids = np.arange(len(vocab)).astype(into.dtype)
        count = len(vocab.words)
        ids[vocab.first_id :][:count] = found[start : start + count] + into.first_id
        if vocab.unk_id is not None:
            ids[vocab.unk_id] = into.unk_id
        yield ids


def _convert(array: pa.Array, type: pa.DataType, ids: np.ndarray | None) -> pa.Array:
    if not pa.types.is_large_list(type):
        if ids is None:
            return array.cast(type)
        if type == pa.int64() and not array.null_count:  # These are labels, among which -100 stands for none.
            old = arrays.to_numpy(array).astype(np.int64)
            return arrays.from_numpy(np.where(old == IGNORE, old, ids.take(old, mode="clip")))
        return arrays.from_numpy(ids).take(array)
    steps, offsets = arrays.as_steps(array)
    if pa.types.is_fixed_size_list(array.type):
        steps, offsets = array.flatten(), np.arange(len(array) + 1) * array.type.list_size
    if not len(steps):
        _, shape, dtype = arrays.describe(type)
        return arrays.sequences(
            pa.nulls(0, type.value_type) if dtype is None else np.empty((0, *shape), dtype), offsets
        )
    return arrays.sequences(_convert(steps, type.value_type, ids), offsets)


def or_empty(column: Column | None, like: Column, count: int) -> Column:
    """`column`, or in its place `count` empty sequences."""
    return ArrowColumn(arrays.empty_rows(count), like.stated) if column is None else column


def alike(name: str, parts: Sequence[Column | None], counts: Sequence[int]) -> list[Column]:
    """The parts of a column of single values. Absent ones are missing values, and numbers beside text are text."""
    there = [part for part in parts if part is not None]
    if any(arrays.describe(part.type).is_list for part in there):
        if len(there) < len(parts):
            raise ValueError(f"Only some datasets have the sequences {name!r}. Choose those to join with `columns`.")
        return there
    has_text = any(part.type == pa.large_string() for part in there)
    found: list[Column] = []
    for part, count in zip(parts, counts):
        if part is None:
            part = ArrowColumn(pa.nulls(count, there[0].type), there[0].stated)
        if has_text and part.is_numeric and not part.shape and part.stated.vocab is None:
            part = ArrowColumn(part.arrow().cast(pa.large_string()), part.stated)
        found.append(part)
    return found


def join(name: str, parts: Sequence[Column]) -> Column:
    """The rows of all `parts`, one after the other. Views stay views, and those of one column share it."""
    model = model_of(name, parts)
    are_computed = [not isinstance(base_of(part), ArrowColumn) for part in parts]
    is_as_model = [part.type == model.type and part.stated.vocab == model.stated.vocab for part in parts]
    are_streamed = [bool((origin := part.origin()) and origin.is_streamed) for part in compress(parts, are_computed)]
    are_as_model = all(compress(is_as_model, are_computed))
    if any(are_streamed) and model.is_sequence and not are_as_model:
        raise ValueError(
            f"Column {name!r} has another type or vocabulary in each dataset, and a streamed one cannot be converted "
            "in memory. Prepare all with one `vocab=` or tokenizer, or load them without cache_bytes."
        )
    if any(are_computed) and (model.is_sequence or any(are_streamed)) and are_as_model:
        alike = [part if fits else ArrowColumn(*converted([part], model)) for part, fits in zip(parts, is_as_model)]
        return Chained(alike, model.stated)
    parts = [
        part if isinstance(base_of(part), ArrowColumn) else ArrowColumn(part.arrow(), part.stated) for part in parts
    ]
    keys = [(id(base_of(part)), id(part.stated.vocab)) for part in parts]
    bases = {key: base_of(part).with_field(part.stated) for key, part in dict(zip(keys, parts)).items()}
    chunks = [chunk for data in converted(list(bases.values()), model) for chunk in data.chunks]
    joined = ArrowColumn(pa.chunked_array(chunks, model.type), model.stated)
    if len(bases) == len(parts) and not any(isinstance(part, View) for part in parts):
        return joined
    firsts = dict(zip(bases, arrays.starts_of([len(base) for base in bases.values()])))
    rows = [part.rows if isinstance(part, View) else np.arange(len(part)) for part in parts]
    return View(joined, np.concatenate([some + firsts[key] for some, key in zip(rows, keys)]), model.stated)
