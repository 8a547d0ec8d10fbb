"""Clips from tables that hold their audio: Parquet files, Hugging Face datasets and Arrow tables."""

import io
import json
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from lengthwise.base.aliases import Foreign, Json
from lengthwise.base.checks import listed, optional
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.formats.audio.clip import Clip, is_audio
from lengthwise.formats.audio.keeping import Keep, first_rate
from lengthwise.formats.audio.manifest import ManifestReader
from lengthwise.formats.faults import Ambiguous, Faults
from lengthwise.formats.objects import arrow
from lengthwise.formats.table.jsonl import flat


def features_in(schema: pa.Schema) -> dict[str, Json]:
    """What Hugging Face says of each column."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", b"{}")).get("info", {}).get("features", {})
    return {name: feature for name, feature in features.items() if isinstance(feature, dict)}


def audio_columns(table: pa.Table) -> list[str]:
    """Images are stored in the same way, so a column's feature, its name or its first file must tell."""
    features, found = features_in(table.schema), []
    for column in table.schema if len(table) else ():
        parts = {part.name for part in column.type} if pa.types.is_struct(column.type) else set()
        if {"anchor", "recording"} <= parts:  # Its rows may be segments, which only a store's own reader cuts.
            raise ValueError(f"Column {column.name!r} is the encoded audio of a store. Open the store with `load`.")
        if "bytes" in parts or {"array", "sampling_rate"} <= parts:
            path = table[column.name][0]["path"].as_py() if "path" in parts and table[column.name][0].is_valid else None
            is_named = column.name == "audio" or "array" in parts or is_audio(path or "")
            if features.get(column.name, {}).get("_type") == "Audio" or is_named:
                found.append(column.name)
    return found


def _audio_column(table: pa.Table, chosen: object, source: object) -> str:
    binaries = [column.name for column in table.schema if "binary" in str(column.type) and not column.type.num_fields]
    found = audio_columns(table) or binaries
    found = [name for name in table.column_names if name == chosen] if isinstance(chosen, str) else found
    if len(found) > 1:
        raise Ambiguous(f"{source} has the audio {listed(found)}. Choose one, as in columns={ {'audio': found[0]} }.")
    if not found:
        raise ValueError(f"{source} has no column that holds audio. Its columns are {listed(table.column_names)}.")
    return found[0]


def _source(value: Json, where: str, home: Path) -> Clip:
    """Without bytes, the path is that of a file."""
    value = value if isinstance(value, dict) else {"path" if isinstance(value, str) else "bytes": value}
    data, path = value.get("bytes"), value.get("path")
    if value.get("array") is not None:
        samples, file = np.array(value["array"], np.float32), io.BytesIO()
        optional("soundfile", "audio").write(file, samples.T, value["sampling_rate"], "FLOAT", format="WAV")
        data = file.getvalue()
    if data is None and path:
        return Clip(os.path.join(home, path), {}, where)
    return Clip(path or where, {}, where, data=data or b"")


def first_table(source: Path | Foreign) -> pa.Table | None:
    return next((table.slice(0, 1) for table in arrow.tables_of(source, []) if len(table)), None)


def stated(source: Path | Foreign, manifests: ManifestReader) -> tuple[int | None, list[str] | None]:
    """The rate that a dataset asks for, and the names of its classes."""
    table = first_table(source)
    if table is None:
        return None, None
    features = features_in(table.schema)
    audio = features.get(_audio_column(table, manifests.columns.get("audio"), "The table"), {})
    return audio.get("sampling_rate"), features.get(str(manifests.columns.get("label", "label")), {}).get("names")


def table_chunks(source: Path | Foreign, manifests: ManifestReader, faults: Faults) -> Iterator[list[Clip]]:
    is_file = isinstance(source, Path)
    name, home = (source, source.absolute().parent) if is_file else (Path("The table"), Path.cwd())
    home = home if manifests.root is None else Path(manifests.root).expanduser().absolute()
    first = 0
    for table in _tables(source, faults):
        audio = _audio_column(table, manifests.columns.get("audio"), name)
        places = [f"{name}, row {first + row}" for row in range(len(table))]
        sources = [_source(*each, home) for each in zip(table[audio].to_pylist(), places)]
        rows = [flat(row) for row in table.drop_columns([audio]).to_pylist()]
        for column, feature in features_in(table.schema).items():
            names = dict(enumerate(feature["names"])) if feature.get("_type") == "ClassLabel" else None
            for row in rows if names and column in table.column_names else ():
                row[column] = names.get(row[column])  # type: ignore[union-attr]
        for number, (row, clip) in enumerate(zip(rows, sources), first):
            has_name = clip.path != clip.where
            row.setdefault(
                "id", Path(clip.path).stem if has_name else f"{name.stem}-{number}" if is_file else str(number)
            )
        yield manifests.embedded(name, rows, sources, faults)
        first += len(table)


def _tables(source: Path | Foreign, faults: Faults) -> Iterator[pa.Table]:
    try:
        yield from filter(len, arrow.tables_of(source, []))
    except ValueError as error:
        if not isinstance(source, Path):
            raise
        faults.add(error)


def encoded_column(table: pa.Table, name: str, first_row: int) -> ArrowColumn:
    """One of the `audio_columns` of a table, for `from_arrow`."""
    places = (f"Row {first_row + row}" for row in range(len(table)))
    clips = [_source(value, where, Path.cwd()) for value, where in zip(table[name].to_pylist(), places)]
    rate = features_in(table.schema).get(name, {}).get("sampling_rate")
    try:
        return Keep("encoded", rate or first_rate(clips), rate is not None).column(clips, Faults("raise", "clips"))[0]
    except ValueError as error:
        raise ValueError(f"{error} That option is one of `read_audio`, which takes this table too.") from None
