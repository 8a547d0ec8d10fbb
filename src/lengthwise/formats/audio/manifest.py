"""Clips from a table: NeMo, Common Voice, LJSpeech, or columns that the user names."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import pairwise
from pathlib import Path

from lengthwise.base.aliases import Json, PathLike
from lengthwise.base.checks import brief, one_of
from lengthwise.formats import files
from lengthwise.formats.audio.clip import SUFFIXES, Clip, seconds
from lengthwise.formats.audio.locate import locator
from lengthwise.formats.faults import Faults
from lengthwise.formats.table.dialect import is_number, plain
from lengthwise.formats.table.table import NameOrPosition, Table, TableOptions

# The names that each role goes by, the likeliest first.
ROLES = {
    "audio": "audio_filepath audio_file audio_path wav_filename wav_path path file_name file_path audio wav file",
    "text": "text sentence transcript transcription normalized_text wrd",
    "id": "id utt_id utterance_id",
    "speaker": "speaker speaker_id speaker_name client_id spk_id",
    "label": "label class",
    "start": "",
    "end": "",
    "duration": "duration",
    "channel": "channel",
}
_UNIT = r"(?:time)?(?:s|secs?|seconds|(?P<milli>ms|msec|millis|milliseconds)|(?P<other>samples?|frames?))?"
_BOUNDS = {"start": "start|begin|onset|offset", "end": "end|stop|offset"}  # after an onset, an offset is the end
_SIDES = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}
_CODE = re.compile(r"[A-Za-z_-]*\d[\w-]*", re.ASCII)  # such as a speaker's
_Row = dict[Json, Json]  # Its keys are names in JSON Lines, and positions in any other table.
_COUNT = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")


def open_manifest(path: Path, columns: Mapping[str, str | int], options: TableOptions) -> tuple[Table, dict[str, int]]:
    """The table, and the position of each role that it has a column for."""
    for role in columns:
        one_of("A key of `columns`", role, ROLES)
    told = [name for name in columns.values() if isinstance(name, str)]
    table = Table(path, told or [*ROLES["audio"].split(), *ROLES["text"].split()[:4]], options=options)
    roles = {role: table.find(column) for role, column in columns.items()}
    for role, names in ROLES.items():
        found = [at for name in names.split() for at in table.matches(name) if at not in roles.values()]
        if found:
            roles.setdefault(role, found[0])
    for role, words in _BOUNDS.items():
        for word in words.split("|"):
            for at, name in enumerate(table.names):
                if re.fullmatch(f"(?:seg|segment|t|time)?{word}{_UNIT}", plain(name)) and at not in roles.values():
                    roles.setdefault(role, at)
    return table, roles


def _seconds_in(name: str, path: Path) -> float:
    """The unit that a column's name ends in."""
    unit = re.search(f"(?:start|begin|onset|offset|end|stop|duration){_UNIT}$", plain(name))
    if unit and unit["other"]:
        raise ValueError(f"{path}: column {name!r} counts samples or frames. Give segments in seconds.")
    return 0.001 if unit and unit["milli"] else 1


def manifest_clips(
    path: Path, columns: Mapping[str, str | int], root: PathLike | None, options: TableOptions, faults: Faults
) -> Iterator[Clip]:
    table, roles = open_manifest(path, columns, options)
    faults.left_out.update(table.left_out)
    rows: list[tuple[str, _Row]] = []
    for block in table.blocks():
        values: Iterable[_Row] = block.values()
        rows += zip(block.places(), values)
    if not rows:
        return
    is_json = table.dialect is None
    if not table.names:
        roles = _guess_roles([row for _, row in rows], table.width) | roles
    if "audio" not in roles and "id" in roles and not is_json:
        roles["audio"] = roles["id"]
    if "audio" not in roles:
        raise ValueError(f"{path} has no column of audio files. {table.describe()} Name it in `columns` (--column).")
    keys: dict[str, NameOrPosition] = {role: table.names[at] if is_json else at for role, at in roles.items()}
    if not is_json:
        named = {at for role, at in roles.items() if role not in ("duration", "channel")}
        _read_numbers([row for _, row in rows], set(range(table.width)) - named)
    if "start" not in roles and "text" in roles:
        _refuse_unnamed_segments(path, [row for _, row in rows], keys, table.names)
    channels = _channels({str(row.get(keys["channel"])) for _, row in rows} if "channel" in keys else set())
    locate = locator([name for _, row in rows if isinstance(name := row.get(keys["audio"]), str)], path.parent, root)
    units = {role: _seconds_in(table.names[at], path) for role, at in roles.items() if role in _BOUNDS and table.names}
    for where, row in rows:
        try:
            clip = _clip(where, row, keys, table.names, locate, units)
            yield clip._replace(channel=channels.get(str(row.get(keys["channel"])))) if channels else clip
        except ValueError as error:
            faults.add(error)


def _guess_roles(rows: list[_Row], width: int) -> dict[str, int]:
    """With no header, the text is the wordier of the first two columns that read as prose (LJSpeech's normalised)."""
    audio = next((at for at in range(width) if files.suffix(rows[0][at]) in SUFFIXES), 0)
    texts = {at: [row[at] for row in rows if not is_number(row[at])] for at in range(width) if at != audio}
    words = [at for at, each in texts.items() if not all(map(_CODE.fullmatch, each))]
    prose = [at for at in words if not all(text.isascii() and text.isalpha() for text in texts[at])]
    chosen = (prose or words or list(texts))[:2]
    sizes = {at: (sum(" " in text for text in texts[at]), sum(map(len, texts[at]))) for at in reversed(chosen)}
    return {"audio": audio} | ({"text": max(sizes, key=sizes.__getitem__)} if sizes else {})


def _refuse_unnamed_segments(
    path: Path, rows: list[_Row], keys: dict[str, NameOrPosition], names: tuple[str, ...]
) -> None:
    """A file that comes again with another text, and with two rising numbers, is cut by columns that we don't know."""
    for row, after in pairwise(rows):
        if row.get(keys["audio"]) == after.get(keys["audio"]) and row.get(keys["text"]) != after.get(keys["text"]):
            numbers = [key for key in row if {type(row[key]), type(after.get(key))} <= {int, float}]
            for start, end in pairwise(key for key in numbers if key not in keys.values()):
                if row[start] < row[end] <= after[start] < after[end]:
                    start, end = (_column_name(key, names) if names else key for key in (start, end))
                    raise ValueError(
                        f"{path}: the columns {start!r} and {end!r} seem to cut segments. Name them, as in "
                        f"columns={ {'start': start, 'end': end} } (--column start={start} --column end={end})."
                    )
            return


def _channels(values: set[str]) -> dict[str, int]:
    """What a column of channels means. One number throughout, but for 0, only describes the files."""
    values = values - {"", "None"}
    if all(value.lower() in _SIDES for value in values):
        return {value: _SIDES[value.lower()] for value in values}
    if all(re.fullmatch(r"\d\d?", value) for value in values) and (len(values) > 1 or "0" in values):
        return {value: int(value) - ("0" not in values) for value in values}
    return {}


def _read_numbers(rows: list[_Row], columns: set[int]) -> None:
    for at in columns:
        if all(_COUNT.fullmatch(row[at]) for row in rows):
            for row in rows:
                row[at] = float(row[at]) if "." in row[at] else int(row[at])


def _column_name(key: NameOrPosition, names: tuple[str, ...]) -> str:
    if isinstance(key, str):
        return key
    return names[key] if names else f"column_{key}"


def _clip(
    where: str,
    row: _Row,
    keys: dict[str, NameOrPosition],
    names: tuple[str, ...],
    locate: Callable[[str], str],
    units: dict[str, float],
) -> Clip:
    given: dict[str, Json] = {role: row.get(key) for role, key in keys.items()}
    for role in ("audio", "text"):
        if role in given and (not isinstance(given[role], str) or (role == "audio" and not given[role])):
            raise ValueError(f"{where}: its {role} is {brief(given[role])}, where text was expected.")
    file = given["audio"].replace("\\", "/").rpartition("/")[2]
    fields = {"id": file.rpartition(".")[0] if files.suffix(file) in SUFFIXES else given["audio"]}
    for key, value in row.items():
        name = _column_name(key, names)
        if name and key not in (keys["audio"], keys.get("text"), keys.get("id"), keys.get("label")):
            fields[f"manifest_{name}" if name in ("audio", "text", "id", "label") else name] = value
    if "label" in given:
        fields["label"] = given["label"]
    if "text" in given:
        fields["text"] = given["text"].strip()
    fields |= {role: str(given[role]) for role in ("id", "speaker") if given.get(role) is not None}
    times = {role: given.get(role) for role in ("start", "end", "duration") if given.get(role) not in (None, "")}
    # A duration alone only describes the file, and is often wrong.
    start = seconds(times["start"], "the start", where) * units.get("start", 1) if "start" in times else 0.0
    end = seconds(times["end"], "the end", where) * units.get("end", 1) if "end" in times else None
    if end is None and times.keys() >= {"start", "duration"}:
        end = start + seconds(times["duration"], "the duration", where)
    return Clip(locate(given["audio"]), fields, where, start, end)
