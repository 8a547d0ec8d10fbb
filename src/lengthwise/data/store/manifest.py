"""The manifest: what a store holds. Replacing this one file is what publishes a store."""

import hashlib
import json
import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

from lengthwise.base.aliases import Json
from lengthwise.base.checks import brief
from lengthwise.data.field import Field
from lengthwise.data.notes import Notes
from lengthwise.data.vocab import Vocab

NAME = "manifest.json"
VERSION = 2
SHARD_NAME = re.compile(r"\d{5,}-[0-9a-f]{16}\.arrow")


class Shard(NamedTuple):
    file: str
    rows: int
    bytes: int
    sha256: str


@dataclass
class Manifest:
    types: dict[str, str]  # Each column's, as pyarrow prints it.
    fields: dict[str, Field]
    shards: list[Shard]
    notes: Notes
    sha256: str = ""  # of the rest of the manifest, once it is encoded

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
            "shards": [shard._asdict() for shard in self.shards],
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
    def decode(cls, data: bytes, where: object) -> "Manifest":
        content = _parse(data)
        if content is None:
            raise ValueError(f"{where}: {NAME} is damaged, or is not that of a lengthwise store.")
        if content.get("version") not in range(1, VERSION + 1):
            raise ValueError(
                f"{where} has format version {brief(content.get('version'))}, and this release reads up to version "
                f"{VERSION}. Upgrade lengthwise."
            )
        try:
            shards = [Shard(**shard) for shard in content["shards"]]
            for shard in shards:
                if not SHARD_NAME.fullmatch(shard.file):
                    raise ValueError(f"{brief(shard.file)} is not the name of a shard inside the store's folder")
            if (stated := content.pop("sha256")) != _sum(content):
                raise ValueError("its checksum does not match")
            vocabs = dict(enumerate(map(Vocab.from_json, content["vocabs"])))
            types, fields = {}, {}
            for column in content["columns"]:
                name = column.pop("name")
                types[name] = column.pop("type")
                fields[name] = Field.from_json(column, vocabs.get(column["vocab"]))
            notes = Notes(Counter(content["left_out"]), content["skipped"], content.get("settled", {}))
            return cls(types, fields, shards, notes, stated)
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(
                f"{where}: {NAME} was edited or is damaged ({error}). Restore it, or prepare the store again."
            ) from None


def _sum(content: dict[str, Json]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _parse(data: bytes) -> dict[str, Json] | None:
    try:
        content = json.loads(data)
    except (ValueError, RecursionError):
        return None
    return content if isinstance(content, dict) and content.get("format") == "lengthwise" else None


def check_replaceable(where: object, names: list[str], manifest: bytes | None, overwrite: bool) -> None:
    """Raise unless a folder with these entries is empty, an unfinished store, or a store to overwrite."""
    if manifest is not None and _parse(manifest) is not None:
        if not overwrite:
            raise FileExistsError(f"{where} is a store already. To replace it, pass overwrite=True (--overwrite).")
    elif others := [name for name in names if not SHARD_NAME.fullmatch(name)]:
        raise FileExistsError(
            f"{where} is not a store and is not empty (it holds {brief(min(others))}), so it is never "
            "replaced. Choose a new folder."
        )
