"""The lengths of the rows of a user's own dataset."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.base.aliases import Foreign
from lengthwise.data import arrays
from lengthwise.plan.spec import Items


class Unsuited(Exception):
    """Says why a job has to run on the stock Trainer's batches."""


def items_of(dataset: Foreign, model: Foreign, length_column: str) -> Items:
    """The lengths of the model's main input and, for an encoder and a decoder, of the labels."""
    first_row = dataset[0]
    names = [getattr(model, "main_input_name", "input_ids"), "input_ids"]
    names = [name for name in names if isinstance(first_row, Mapping) and _length(first_row.get(name))][:1]
    is_arrow = hasattr(dataset, "with_format")
    is_computed = computes_rows(dataset)
    if names and getattr(getattr(model, "config", None), "is_encoder_decoder", False):
        names += ["labels"] if _length(first_row.get("labels")) else []
    has_choices = names[:1] == ["input_ids"] and _length(first_row["input_ids"][0])
    if has_choices:  # Each row is several texts, which are padded alike.
        lengths = [np.array([max(map(len, dataset[row]["input_ids"])) for row in range(len(dataset))], np.int32)]
    elif is_arrow and (is_computed or not names) and length_column in dataset.column_names:
        lengths = [arrays.to_numpy(_column(dataset, length_column)).astype(np.int32)]
    elif not names:
        raise Unsuited(
            "its rows have no 'input_ids', so their lengths are not known. Tokenize them first, or add a column "
            f"{length_column!r} and set remove_unused_columns=False"
        )
    elif is_computed:
        rows = (dataset[row] for row in range(len(dataset)))
        lengths = list(np.array([[len(row[name]) for name in names] for row in rows], np.int32).T)
    else:
        lengths = [_list_lengths(dataset, name) for name in names]
    return Items(len(dataset), lengths[0], lengths[1] if len(lengths) > 1 else None)


def computes_rows(dataset: Foreign) -> bool:
    """Whether its rows must be asked for one at a time, since no Arrow columns hold them as they are."""
    return not hasattr(dataset, "with_format") or dataset.format["type"] == "custom"


def are_equally_long(items: Items) -> bool:
    return items.count > 1 and not any(np.ptp(each) for each in (items.lengths, items.second) if each is not None)


def padded_already(items: Items) -> Unsuited:
    return Unsuited(
        f"its rows are all {np.max(items.lengths)} long, so there is no padding to save. If they are padded already, "
        "tokenize with padding=False and let the collator pad"
    )


def _length(value: Foreign) -> int:
    """It is 0 for anything but a sequence."""
    axes = getattr(value, "ndim", 0)
    return len(value) if axes or isinstance(value, list | tuple) else 0


def _column(dataset: Foreign, name: str) -> pa.Array:
    return arrays.whole_array(dataset.with_format("arrow", columns=[name])[:][name])


def _list_lengths(dataset: Foreign, name: str) -> np.ndarray:
    tables = dataset.with_format("arrow", columns=[name]).iter(1 << 14)
    return np.concatenate([pc.list_value_length(table[name]).to_numpy() for table in tables]).astype(np.int32)
