"""The manifest: what a store holds. Replacing this one file is what publishes a store."""

import base64
import hashlib
import json
import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa

from lengthwise.base.aliases import Json
from lengthwise.base.checks import brief
from lengthwise.data.field import Field
from lengthwise.data.notes import Notes
from lengthwise.data.vocab import Vocab

NAME = "manifest.json"
VERSION = 3
FILE_NAME = re.compile(r"\d{5,}-[0-9a-f]{16}\.(?:arrow|outline|index)")


class File(NamedTuple):
    file: str
    bytes: int
    sha256: str

    @classmethod
    def of(cls, number: int, ending: str, size: int, sha256: str) -> File:
        """A file is named by its content, so a name never comes to mean other bytes."""
        return cls(f"{number:05}-{sha256[:16]}.{ending}", size, sha256)


class Shard(NamedTuple):
    file: str
    rows: int
    bytes: int
    sha256: str
    outline: File | None = None
    largest_block: int | None = None  # In bytes.
    with_missing: list[str] | None = None  # The columns that lack a value in some row. Before version 3, any may.

    @property
    def data(self) -> File:
        return File(self.file, self.bytes, self.sha256)

    @property
    def files(self) -> list[File]:
        return [self.data, self.outline] if self.outline else [self.data]

    def to_json(self) -> dict[str, Json]:
        return self._asdict() | {"outline": self.outline and self.outline._asdict()}

    @classmethod
    def from_json(cls, saved: dict[str, Json]) -> Shard:
        shard = cls(**saved)
        return shard._replace(outline=saved.get("outline") and File(**saved["outline"]))


@dataclass
class Manifest:
    types: dict[str, str]  # Each column's, as pyarrow prints it.
    fields: dict[str, Field]
    shards: list[Shard]
    notes: Notes
    schema: pa.Schema | None = None  # Before version 3, only the shards have it.
    index: File | None = None
    sha256: str = ""  # of the rest of the manifest, once it is encoded

    @property
    def files(self) -> list[File]:
        """All of the store but this."""
        return [file for shard in self.shards for file in shard.files] + ([self.index] if self.index else [])

    def encode(self) -> bytes:
        vocabs = list(dict.fromkeys(each.vocab for each in self.fields.values() if each.vocab is not None))
        columns = []
        for name, each in self.fields.items():  # Columns often share a large vocabulary, so each is written once.
            vocab = None if each.vocab is None else vocabs.index(each.vocab)
            columns.append(
                {"name": name, "type": self.types[name], **replace(each, vocab=None).to_json(), "vocab": vocab}
            )
        content = {
            "format": "lengthwise",
            "version": VERSION,
            "columns": columns,
            "shards": [shard.to_json() for shard in self.shards],
            "index": self.index and self.index._asdict(),
            "schema": None if self.schema is None else base64.b64encode(self.schema.serialize()).decode(),
            "left_out": self.notes.left_out,
            "skipped": self.notes.skipped,
            "settled": self.notes.settled,
            "vocabs": [vocab.to_json() for vocab in vocabs],
        }
        content["sha256"] = self.sha256 = _sum(content)
        # A line for each key: `indent` would take every token through Python's slow encoder.
        lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
        return f"{{\n{lines}\n}}\n".encode()

    @classmethod
    def decode(cls, data: bytes, where: object) -> Manifest:
        content = _parse(data)
        if content is None:
            raise ValueError(f"{where}: {NAME} is damaged, or is not that of a lengthwise store.")
        if content.get("version") not in range(1, VERSION + 1):
            raise ValueError(
                f"{where} has format version {brief(content.get('version'))}, and this release reads up to version "
                f"{VERSION}. Upgrade lengthwise."
            )
        try:
            shards = list(map(Shard.from_json, content["shards"]))
            index = File(**content["index"]) if content.get("index") else None
            for name, _, _ in cls({}, {}, shards, Notes(), index=index).files:
                if not FILE_NAME.fullmatch(name):
                    raise ValueError(f"{brief(name)} is not the name of a shard inside the store's folder")
            if (stated := content.pop("sha256")) != _sum(content):
                raise ValueError("its checksum does not match")
            vocabs = dict(enumerate(map(Vocab.from_json, content["vocabs"])))
            types, fields = {}, {}
            for column in content["columns"]:
                name = column.pop("name")
                types[name] = column.pop("type")
                fields[name] = Field.from_json(column, vocabs.get(column["vocab"]))
            notes = Notes(Counter(content["left_out"]), content["skipped"], content.get("settled", {}))
            if not shards:
                raise ValueError("it lists no shard")
            encoded = content.get("schema")
            schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded))) if encoded else None
            return cls(types, fields, shards, notes, schema, index, stated)
        except (KeyError, TypeError, ValueError, OSError) as error:
            raise ValueError(
                f"{where}: {NAME} was edited or is damaged ({error}). Restore it, or prepare the store again."
            ) from None


def _sum(content: dict[str, Json]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _parse(data: bytes) -> dict[str, Json] | None:
    try:
        content = json.loads(data)
    except ValueError, RecursionError:
        return None
    return content if isinstance(content, dict) and content.get("format") == "lengthwise" else None


def check_replaceable(where: object, names: list[str], manifest: bytes | None, overwrite: bool) -> None:
    """Raise unless a folder with these entries is empty, an unfinished store, or a store to overwrite."""
    if manifest is not None and _parse(manifest) is not None:
        if not overwrite:
            raise FileExistsError(f"{where} is a store already. To replace it, pass overwrite=True (--overwrite).")
    elif others := [name for name in names if not FILE_NAME.fullmatch(name)]:
        raise FileExistsError(
            f"{where} is not a store and is not empty (it holds {brief(min(others))}), so it is never "
            "replaced. Choose a new folder."
        )
