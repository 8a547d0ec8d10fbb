"""Clips from a table: NeMo, Common Voice, LJSpeech, or columns that the user names."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from lengthwise.base.aliases import Json, PathLike
from lengthwise.base.checks import brief
from lengthwise.formats import files
from lengthwise.formats.audio import roles as finding
from lengthwise.formats.audio.clip import SUFFIXES, Clip, seconds
from lengthwise.formats.audio.locate import locator
from lengthwise.formats.audio.roles import Columns, Row, column_name
from lengthwise.formats.faults import Faults
from lengthwise.formats.table.dialect import Dialect, TableOptions, plain
from lengthwise.formats.table.table import Header, NameOrPosition, Table

CHUNK_BYTES, CHUNK_CLIPS = 16 << 20, 4096  # An archive is read so much at a time.
_FOUND = "\0found"  # This key stands in for the audio of a clip that a container has found.
_SIDES = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}
_LEAST_RATE = 4000  # No unit of time is so small, and no audio is sampled more slowly.
_TIMES = ("start", "end", "duration")
_COUNT = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")


@dataclass(frozen=True)
class ManifestReader:
    columns: Columns
    root: PathLike | None
    first_channel: int | None
    wants_text: bool  # The user has neither turned transcripts off nor given a function for them.
    options: TableOptions

    def open(self, path: Path) -> Table:
        return Table(path, self.options, finding.header_words(self.columns))

    def clips(self, path: Path, faults: Faults, locate: Callable[[str], str] | None = None) -> list[Clip]:
        table = self.open(path)
        places: list[str] = []
        rows: list[Row] = []
        for block in table.blocks():
            values: Iterable[Row] = block.values()
            rows += values
            places += block.places()
        faults.update(table.notes)
        return self._clips(table, rows, places, faults, locate)

    def embedded(self, path: Path, rows: list[Row], sources: list[Clip], faults: Faults) -> list[Clip]:
        """From the fields of clips whose audio is found already. A time in those describes a clip, and cuts nothing."""
        header = Header(path, Dialect((), 0, ()))
        header.is_json = True
        told = dict.fromkeys(("start", "end", "channel")) | dict(self.columns) | {"audio": _FOUND}
        for number, row in enumerate(rows):
            row[_FOUND] = str(number)
        clips = replace(self, columns=told)._clips(header, rows, [each.where for each in sources], faults, str)
        found = [(clip, sources[int(clip.path)]) for clip in clips]
        if self.columns.get("start") is None:
            return [source._replace(fields=clip.fields, channel=clip.channel) for clip, source in found]
        return [clip._replace(path=source.path, member=source.member, data=source.data) for clip, source in found]

    def _clips(
        self, table: Header, rows: list[Row], places: list[str], faults: Faults, locate: Callable[[str], str] | None
    ) -> list[Clip]:
        if not rows:
            return []
        if table.is_json:  # A key such as "offset" may first come far down.
            table.names = tuple({key: None for row in rows for key in row})
            if not table.names:
                raise ValueError(f"{places[0]}: the record is empty. Give each the path of its audio file.")
        roles = self._roles(table, rows)
        named = {role: table.names[at] if table.names else at for role, at in roles.items()}
        faults.settle(columns={role: name for role, name in named.items() if name != _FOUND})
        keys: dict[str, NameOrPosition] = {role: table.names[at] if table.is_json else at for role, at in roles.items()}
        if not table.is_json:
            texts = {at for role, at in roles.items() if role not in ("duration", "channel")}
            _read_numbers(rows, set(range(table.width)) - texts)
        if "text" in roles and "start" not in roles and "start" not in self.columns:
            finding.refuse_unnamed_segments(table, rows, keys)
        if self.wants_text and table.names and not {"text", "label"} & {*roles, *self.columns}:
            finding.refuse_unnamed_text(table, rows, keys)
        names = [name for row in rows if isinstance(name := row.get(keys["audio"]), str)]
        units = {role: finding.seconds_in(table, at) for role, at in roles.items() if role in _TIMES}
        channels = self._channels({str(row.get(keys["channel"])) for row in rows} if "channel" in keys else set())
        make = _ClipMaker(
            keys, table.names, locate or locator(names, Path(table.path).parent, self.root), units, channels
        )
        clips = []
        for where, row in zip(places, rows):
            try:
                clips.append(make(where, row))
            except ValueError as error:
                faults.add(error)
        return clips if "id" in roles else list(_with_distinct_ids(clips))

    def _roles(self, table: Header, rows: list[Row]) -> dict[str, int]:
        roles = finding.named_roles(table, self.columns)
        if not table.names:
            roles.setdefault("audio", finding.audio_column(list(rows[0].values())) or 0)
            if self.wants_text and not {"text", "label"} & self.columns.keys():
                text = finding.unnamed_text(table, rows, set(roles.values()))
                roles |= {} if text is None else {"text": text}
        if "audio" not in roles and "id" in roles and not table.is_json:
            roles["audio"] = roles["id"]
        if "audio" not in roles:
            raise ValueError(
                f"{table.path} has no column of audio files. {table.describe()} Name it in `columns` (--column)."
            )
        return roles

    def _channels(self, values: set[str]) -> dict[str, int | str]:
        """The channel that each cell picks. A number stays text while it is not known what the numbers start from."""
        first = 0 if self.first_channel is None and "0" in values else self.first_channel
        channels: dict[str, int | str] = {value: _SIDES[value.lower()] for value in values if value.lower() in _SIDES}
        for value in filter(str.isdecimal, values):
            channels[value] = value if first is None else int(value) - first
        return channels


def _read_numbers(rows: list[Row], columns: set[int]) -> None:
    for at in columns:
        if all(_COUNT.fullmatch(row[at]) for row in rows):
            for row in rows:
                row[at] = float(row[at]) if "." in row[at] else int(row[at])


def _with_distinct_ids(clips: list[Clip]) -> Iterator[Clip]:
    """Clips that share a file, or a file's name, are numbered."""
    totals, seen = Counter(clip.fields["id"] for clip in clips), Counter[str]()
    for clip in clips:
        id = clip.fields["id"]
        if totals[id] > 1:
            clip.fields["id"] = f"{id}#{seen[id]}"
            seen[id] += 1
        yield clip


@dataclass(frozen=True)
class _ClipMaker:
    keys: dict[str, NameOrPosition]
    names: tuple[str, ...]
    locate: Callable[[str], str]
    units: dict[str, float]
    channels: dict[str, int | str]

    def __call__(self, where: str, row: Row) -> Clip:
        given: dict[str, Json] = {role: row.get(key) for role, key in self.keys.items()}
        for role in ("audio", "text"):
            if role in given and (not isinstance(given[role], str) or (role == "audio" and not given[role])):
                raise ValueError(f"{where}: its {role} is {brief(given[role])}, where text was expected.")
        channel = self.channels.get(str(given.get("channel")))
        start, end = self._span(where, given)
        # SpeechBrain's tables count samples, and have a duration in seconds beside those.
        duration = given.get("duration")
        in_samples = end is not None and isinstance(duration, int | float) and end - start > _LEAST_RATE * duration > 0
        return Clip(self.locate(given["audio"]), self._fields(row, given), where, start, end, channel, in_samples)

    def _fields(self, row: Row, given: dict[str, Json]) -> dict[str, Json]:
        file = given["audio"].replace("\\", "/").rpartition("/")[2]
        fields = {"id": file.rpartition(".")[0] if files.suffix(file) in SUFFIXES else given["audio"]}
        renamed = [self.keys.get(role) for role in ("audio", "text", "id", "label")]
        for key, value in row.items():
            name = column_name(key, self.names)
            if name and key not in renamed and not (key == self.keys.get("speaker") and plain(name) == "speaker"):
                fields[f"manifest_{name}" if name in ("audio", "text", "id", "label") else name] = value
        if "label" in given:
            fields["label"] = given["label"]
        if "text" in given:
            fields["text"] = given["text"].strip()
        return fields | {role: str(given[role]) for role in ("id", "speaker") if given.get(role) is not None}

    def _span(self, where: str, given: dict[str, Json]) -> tuple[float, float | None]:
        def time(role: str) -> float | None:
            if given.get(role) in (None, ""):
                return None
            return seconds(given[role], f"the {role}", where) * self.units[role]

        start, end = time("start") or 0.0, time("end")
        # In a manifest without segments, a duration only describes the file, and is often wrong.
        if end is None and "start" in self.keys and (duration := time("duration")) is not None:
            end = start + duration
        return start, end
