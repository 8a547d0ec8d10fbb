"""Which column of a manifest holds the audio, the transcript, the bounds of a segment and so on."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

from lengthwise.base.aliases import Json
from lengthwise.base.checks import brief
from lengthwise.formats import files
from lengthwise.formats.audio.clip import SUFFIXES
from lengthwise.formats.faults import Ambiguous
from lengthwise.formats.table.dialect import is_number, plain
from lengthwise.formats.table.table import Header, NameOrPosition

# The names that each role goes by, the likeliest first.
ROLES = {
    "audio": "audio_filepath audio_file audio_path wav_filename wav_path path file_name file_path audio wav file",
    "text": "text sentence transcript transcription normalized_text wrd txt words",
    "id": "id utt_id utterance_id",
    "speaker": "speaker speaker_id speaker_name client_id spk_id",
    "label": "label class",
    "start": "",
    "end": "",
    "duration": "duration",
    "channel": "channel",
}
Columns = Mapping[str, NameOrPosition | None]  # By role. With None, no column has that role.
Row = dict[Json, Json]  # Its keys are names in JSON Lines, and positions in any other table.
_UNIT = r"(?:time)?(?:s|secs?|seconds|(?P<milli>ms|msec|millis|milliseconds)|(?P<other>samples?|frames?))?"
_BOUNDS = {"start": "start|begin|onset|offset", "end": "end|stop|offset"}  # After an onset, an offset is the end.
_CODE = re.compile(r"[A-Za-z_-]*\d[\w-]*", re.ASCII)  # Such as a speaker's.
_PATH = re.compile(r"\S+\.(txt|lab|wrd|json|textgrid|npy|pt|wav|flac|mp3)", re.IGNORECASE)


def header_words(columns: Columns) -> list[str]:
    told = [name for name in columns.values() if isinstance(name, str)]
    return [*told, *ROLES["audio"].split(), *ROLES["text"].split()[:4]]


def named_roles(table: Header, columns: Columns) -> dict[str, int]:
    """The position of each role that the user or the header names."""
    roles = {role: table.find(column) for role, column in columns.items() if column is not None}
    absent = {role for role, column in columns.items() if column is None}
    if "start" in absent and "end" not in roles:
        absent.add("end")
    for role, names in ROLES.items():
        taken = [at for other, at in roles.items() if (role, other) != ("speaker", "label")]
        found = [at for name in names.split() for at in table.matches(name) if at not in taken]
        if found and role not in absent:
            roles.setdefault(role, found[0])
    for role, words in _BOUNDS.items():
        for word in words.split("|") if role not in absent else ():
            for at, name in enumerate(table.names):
                if re.fullmatch(f"(?:seg|segment|t|time)?{word}{_UNIT}", plain(name)) and at not in roles.values():
                    roles.setdefault(role, at)
    return roles


def seconds_in(table: Header, at: int) -> float:
    """The unit that a column's name ends in."""
    name = table.names[at] if table.names else ""
    unit = re.search(f"(?:start|begin|onset|offset|end|stop|duration){_UNIT}$", plain(name))
    if unit and unit["other"]:
        raise ValueError(f"{table.path}: column {name!r} counts samples or frames. Give segments in seconds.")
    return 0.001 if unit and unit["milli"] else 1


def audio_column(cells: Sequence[str]) -> int | None:
    return next((at for at, cell in enumerate(cells) if files.suffix(cell) in SUFFIXES), None)


def unnamed_text(table: Header, rows: list[Row], taken: set[int]) -> int | None:
    """The transcript in a table without a header, if only one column can be it."""
    columns = {at: [row[at] for row in rows] for at in range(table.width) if at not in taken}
    words = {at: cells for at, cells in columns.items() if any(map(_has_words, cells))}
    if not words:
        return None
    for at, cells in words.items():
        if all(map(_PATH.fullmatch, cells)):
            raise Ambiguous(
                f"{table.path}: column {at} holds paths, such as {brief(cells[0])}, and no transcripts. Pass "
                f"text=a function that reads the file in fields['column_{at}'], or text=False (--no-text)."
            )
    (first, cells), *others = words.items()
    if not others and len(set(cells)) <= len(cells) / 2 and all(cell.isascii() and cell.isalpha() for cell in cells):
        raise Ambiguous(
            f"{table.path}: column {first}, with words such as {brief(cells[0])}, may be the transcript or a class. "
            f"Pass columns={ {'text': first} } (--column text={first}) or columns={ {'label': first} }."
        )
    if not others:
        return first
    spelt_out = [after for at, after in pairwise(words) if _is_spelt_out(words[at], words[after])]
    sentences = [at for at, cells in words.items() if _mostly([cell.endswith(tuple(".?!。")) for cell in cells])]
    if spelt_out or len(sentences) == 1:
        return (spelt_out or sentences)[0]
    second, other_cells = others[0]
    raise Ambiguous(
        f"{table.path}: the transcript may be {brief(cells[0])} or {brief(other_cells[0])}. Pass "
        f"columns={ {'text': first} } (--column text={first}) or columns={ {'text': second} }."
    )


def _has_words(cell: str) -> bool:
    return any(map(str.isalpha, cell)) and not _CODE.fullmatch(cell) and not is_number(cell)


def _mostly(flags: list[bool]) -> bool:
    return 2 * sum(flags) > len(flags)


def _is_spelt_out(texts: list[str], after: list[str]) -> bool:
    """As in LJSpeech, where a transcript comes again with its numbers as words."""
    pairs = list(zip(texts, after))
    return _mostly([text == other or bool(set(text.split()) & set(other.split())) for text, other in pairs])


def refuse_unnamed_text(table: Header, rows: list[Row], keys: Mapping[str, NameOrPosition]) -> None:
    """Sentences under a name that we do not know may well be the transcripts."""
    for key in rows[0]:
        cells = [row.get(key) for row in rows]
        if key not in keys.values() and _mostly([isinstance(cell, str) and cell.count(" ") > 1 for cell in cells]):
            name = column_name(key, table.names)
            raise Ambiguous(
                f"{table.path}: column {name!r} may hold the transcripts. Pass columns={ {'text': name} } "
                f"(--column text={name}) if it does, or text=False (--no-text)."
            )


def refuse_unnamed_segments(table: Header, rows: list[Row], keys: Mapping[str, NameOrPosition]) -> None:
    """A file that comes again with another text, and with two rising numbers, is cut by columns that we don't know."""
    for row, after in pairwise(rows):
        if row.get(keys["audio"]) == after.get(keys["audio"]) and row.get(keys["text"]) != after.get(keys["text"]):
            numbers = [key for key in row if {type(row[key]), type(after.get(key))} <= {int, float}]
            for start, end in pairwise(key for key in numbers if key not in keys.values()):
                if row[start] < row[end] <= after[start] < after[end]:
                    start, end = (column_name(key, table.names) if table.names else key for key in (start, end))
                    raise Ambiguous(
                        f"{table.path}: the columns {start!r} and {end!r} seem to cut segments. Name them, as in "
                        f"columns={ {'start': start, 'end': end} } (--column start={start} --column end={end})."
                    )
            return


def column_name(key: NameOrPosition, names: tuple[str, ...]) -> str:
    if isinstance(key, str):
        return key
    return names[key] if names else f"column_{key}"
