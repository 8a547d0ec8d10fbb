"""The column names that other libraries give a meaning. They become fields here, on the way in, and nowhere else."""

import re
from collections.abc import Mapping
from dataclasses import replace

from lengthwise.data.column import Column
from lengthwise.data.field import Field, Kind

IDS = "input_ids"
# The kind of the sequences of whole numbers that stand beside ids, and what they say about those ids.
# Each name may follow a prefix that it shares with its ids, as in "chosen_labels" and "chosen_input_ids".
_BESIDE_IDS: dict[str, tuple[Kind, str | None]] = {
    "labels": ("tags", "targets"),
    "assistant_masks": ("mask", "targets"),
    "assistant_tokens_mask": ("mask", "targets"),
    "completion_mask": ("mask", "targets"),
    "loss_mask": ("mask", "targets"),
    "attention_mask": ("mask", "attention"),
    "mask": ("mask", None),
    "tags": ("tags", None),
    "token_type_ids": ("value", None),
    "position_ids": ("value", None),
    "offset_mapping": ("value", None),
}
_ENDINGS = re.compile(f"(?:^|_)({'|'.join(_BESIDE_IDS)})$")
_AUDIO = ("audio", "input_values", "input_features")
_CLASSES = ("label", "labels", "class", "target", "start_positions", "end_positions")


def beside_ids(name: str) -> str | None:
    """The entry of the table that a name ends in."""
    found = _ENDINGS.search(name)
    return found[1] if found else None


def id_columns(columns: Mapping[str, Column]) -> list[str]:
    """The columns that hold a tokenizer's ids: those that are named so, or else all that could."""
    tokens = [name for name, column in columns.items() if _field_by_name(name, column).kind == "tokens"]
    return [name for name in tokens if name.endswith(IDS)] or tokens


def translated(columns: Mapping[str, Column]) -> dict[str, Column]:
    """The columns, each with a kind, and with ids linked to their masks and labels. Stated fields stay."""
    fields = {name: _field_by_name(name, column) for name, column in columns.items()}
    for name, column in columns.items():
        entry = beside_ids(name)
        vocab = fields[name].vocab
        if entry is None or (vocab and vocab.kind == "label"):
            continue
        # Labels that are floats are linked too, so that a layout refuses them and does not train on the prompt.
        are_floats = column.stated.kind is None and fields[name].kind == "signal" and not column.shape
        if fields[name].kind != _BESIDE_IDS[entry][0] and not are_floats:
            continue
        for ids in _ids_with(name.removesuffix(entry), fields):
            if column.stated.kind != fields[name].kind or columns[ids].stated.kind is None:
                fields[ids] = _linked(fields[ids], _BESIDE_IDS[entry][1], name)
    return {name: column.with_field(_among(fields[name], columns)) for name, column in columns.items()}


def _field_by_name(name: str, column: Column) -> Field:
    field, entry = column.field, beside_ids(name)
    if entry == "labels" and field.bare:  # A text to be predicted still needs its special tokens.
        return Field("tags", vocab=field.vocab, bare=True)
    if column.stated.kind is not None or not column.is_numeric or field.kind in ("tags", "class"):
        return field
    if not column.is_sequence:
        return replace(field, kind="class") if name in _CLASSES else field
    if name in _AUDIO:
        return replace(field, kind="audio", vocab=None)
    kind = _BESIDE_IDS[entry][0] if entry else None
    may_be_floats = kind == "value" or (kind == "mask" and not column.shape)
    if kind and (field.kind in ("tokens", "mask") or may_be_floats):
        return Field(kind)
    return replace(field, bare=False) if name.endswith(IDS) else field


def _ids_with(prefix: str, fields: dict[str, Field]) -> list[str]:
    """The columns of ids that a mask with this prefix belongs to."""
    tokens = [name for name, field in fields.items() if field.kind == "tokens"]
    named = [name for name in tokens if name in (prefix + IDS, prefix + "ids", prefix.removesuffix("_"))]
    return named if named or prefix else tokens


def _linked(field: Field, role: str | None, name: str) -> Field:
    if role == "targets" and name not in field.targets:
        return replace(field, targets=(*field.targets, name))
    return replace(field, attention=name) if role == "attention" else field


def _among(field: Field, columns: Mapping[str, Column]) -> Field:
    """A field without its links to columns that the user has left out."""
    if not field.targets and field.attention is None:
        return field
    targets = tuple(name for name in field.targets if name in columns)
    return replace(field, targets=targets, attention=field.attention if field.attention in columns else None)
