"""Parquet files, data frames and Hugging Face datasets, as a stream of small Arrow tables."""

import re
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Protocol, runtime_checkable
from urllib.parse import unquote

import pyarrow as pa

from lengthwise.base.aliases import Foreign
from lengthwise.base.checks import brief, listed
from lengthwise.data import arrays
from lengthwise.data.rows import PIECE_BYTES
from lengthwise.formats import files, kinds

_ROW_NUMBERS = re.compile(r"__index_level_\d+__")  # the index of a data frame, if it has no name


@runtime_checkable
class _HuggingFaceDataset(Protocol):
    def with_format(self, type: str) -> Foreign: ...


def is_path(source: object) -> bool:
    return isinstance(source, str | PathLike | list | tuple)


def may_change(source: object) -> bool:
    """Whether its owner can write to the memory of a table, which Arrow shares with data frames and NumPy arrays."""
    return not is_path(source) and not getattr(source, "cache_files", None)


def tables_of(source: Foreign, columns: list[str], keeps_dates: bool = False) -> Iterator[pa.Table]:
    """If it `keeps_dates`, a data frame's unnamed index of them becomes the column "time"."""
    tables = _parquet(source, columns) if is_path(source) else _in_memory(source, columns)
    for table in tables:
        index = [name for name in table.column_names if _ROW_NUMBERS.fullmatch(name) and name not in columns]
        dates = [name for name in index if keeps_dates and pa.types.is_temporal(table.schema.field(name).type)][:1]
        table = table.drop_columns([name for name in index if name not in dates])
        yield table.rename_columns({dates[0]: "time"}) if dates else table


def chosen(names: list[str], columns: list[str]) -> list[str]:
    """The columns asked for, which must be among `names`, or else all."""
    for name in columns:
        if name not in names:
            raise ValueError(f"There is no column {brief(name)}. The columns are {listed(names)}.")
    if len(set(names)) < len(names):
        raise ValueError(f"Two columns have the same name among {listed(names)}. Rename one.")
    return columns or names


def _parquet(paths: files.Paths, columns: list[str]) -> Iterator[pa.Table]:
    from pyarrow import parquet

    roots, first = files.given(paths), None
    for root in roots:
        if files.suffix(root) == ".arrow" or (root / "dataset_dict.json").exists() or any(root.glob("*.arrow")):
            raise ValueError(
                f"{root} holds Arrow, not Parquet. Open a lengthwise store with `load`. For a Hugging Face dataset, "
                "pass what `datasets.load_from_disk` gives."
            )
    folders = [root for root in roots if root.is_dir()]
    for path in files.files_in(roots, ".parquet"):
        try:
            with parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
                schema = file.schema_arrow
                parts = {name: value for name, value in _partition(path, folders).items() if name not in schema.names}
                names = chosen([*schema.names, *parts], columns)
                first = first or names
                if not all(map(_ROW_NUMBERS.fullmatch, set(names) ^ set(first))):
                    raise ValueError(f"it has the columns {listed(names)}, and the first has {listed(first)}")
                size = sum(file.metadata.row_group(at).total_byte_size for at in range(file.num_row_groups))
                rows = min(PIECE_BYTES * file.metadata.num_rows // (size + 1) + 1, 1 << 16)
                wanted = _schema(names, schema)
                for batch in file.iter_batches(rows, columns=[name for name in names if name not in parts]):
                    found = [pa.repeat(parts[name], len(batch)) if name in parts else batch[name] for name in names]
                    yield pa.Table.from_arrays(found, schema=wanted)
        except (ValueError, OSError) as error:
            other = None if files.suffix(path) == ".parquet" else kinds.foreign(path)
            raise ValueError(other or f"Cannot read {path} as Parquet: {error}") from None


def _partition(path: Path, folders: list[Path]) -> dict[str, pa.Scalar]:
    """The columns that stand in the names of the folders below the one given, as in `lang=en`."""
    above = set(path.parents)
    names = next((path.relative_to(folder).parts[:-1] for folder in folders if folder in above), ())
    pairs = (name.split("=", 1) for name in names if "=" in name)
    return {unquote(key): arrays.strings([unquote(value)])[0] for key, value in pairs}


def _schema(names: list[str], stored: pa.Schema) -> pa.Schema:
    fields = [stored.field(name) if name in stored.names else (name, pa.large_string()) for name in names]
    return pa.schema(fields, stored.metadata)


def _in_memory(source: Foreign, columns: list[str]) -> Iterator[pa.Table]:
    if isinstance(source, Mapping) and any(isinstance(part, _HuggingFaceDataset) for part in source.values()):
        raise ValueError(f"This holds several datasets. Choose one of {listed(source)}.")
    if isinstance(source, _HuggingFaceDataset):  # Its table alone would ignore its select, shuffle and filter.
        if getattr(source, "format", {}).get("type") == "custom":
            raise ValueError("This dataset has a transform, which its Arrow data lacks. Pass it to `from_rows`.")
        viewed = getattr(source, "_indices", True) is not None
        tables = source.with_format("arrow").iter(4096) if viewed else [source.data.table]  # type: ignore[attr-defined]
    else:
        try:
            tables = [source if isinstance(source, pa.Table) else pa.table(source)]
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise ValueError(f"Arrow cannot hold this ({error}). Pass its rows to `from_rows`, as dicts.") from None
    for table in tables:
        table = table.select(chosen(table.column_names, columns))
        rows = PIECE_BYTES * len(table) // (table.nbytes + 1) + 1
        yield from (table.slice(start, rows) for start in range(0, len(table), rows))
