"""Group the files of a folder into recordings, and take their labels from their paths."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lengthwise.formats import files, kinds
from lengthwise.formats.faults import Ambiguous, Faults
from lengthwise.formats.paths import Found, Pattern, beside_classes, class_folders, found_in
from lengthwise.formats.traces import sheets

SUFFIXES = (".csv", ".tsv", ".psv", ".txt", ".dat", ".out", ".ts", *sheets.SUFFIXES)
_NOTES = re.compile(r"(metadata|annotations?|labels?|notes?|info)\.\w+", re.IGNORECASE)
_SENSORS = (
    r"(?:(?:total|linear)[ _]?)?acc(?:el(?:erometer|eration)?)?|gyr(?:o(?:scope)?)?"
    r"|mag(?:n|netometer|netic(?:[ _]?field)?)?"
    r"|gravity|orientation|baro(?:meter)?|compass|quaternion|heart[ _]?rate|ppg|ecg|emg|eda|bvp"
)
_SENSOR = re.compile(rf"(?<![a-z])(?:{_SENSORS})(?:uncalibrated)?(?![a-z])", re.IGNORECASE)
_NO_TRACES = "files that are not traces"
_RATE = re.compile(r"[\d.]+ ?hz", re.IGNORECASE)


class Recording(NamedTuple):
    name: str
    fields: dict[str, str]
    parts: list[tuple[str, sheets.Source]]  # The sensor, or "", and the path of each file.

    @property
    def where(self) -> str:
        return sheets.name_of(self.parts[0][1])


def recordings_in(
    roots: list[Path], pattern: Pattern | None, by_folder: bool, in_rows: bool, faults: Faults
) -> list[Recording]:
    """`by_folder` takes labels from folders. Files that have their series `in_rows` are joined only by a pattern."""
    groups: dict[object, list[tuple[Found, str, dict[str, str]]]] = {}
    for file, fields in _described(roots, pattern, by_folder, faults):
        sensor, key = _sensor_and_key(file, fields)
        groups.setdefault(key, []).append((file, sensor, fields))
    recordings = []
    joined = any(len(group) > 1 for group in groups.values())
    for group in groups.values():
        file, _, fields = group[0]
        if in_rows and len(group) > 1 and "sensor" not in fields:
            raise Ambiguous(
                f"{file.path} and {group[1][0].path} may hold two channels of the same series, or different series. "
                "Pass a pattern such as '{sensor}_train.txt' (--pattern) for the first, or read them one by one."
            )
        parts = [(sensor if joined else "", each.path) for each, sensor, _ in group]
        recordings.append(Recording(file.name, {name: fields[name] for name in fields if name != "sensor"}, parts))
    return recordings


def _described(
    roots: list[Path], pattern: Pattern | None, by_folder: bool, faults: Faults
) -> Iterator[tuple[Found, dict[str, str]]]:
    """The files that hold traces, and their fields."""
    found = list(found_in(roots))
    data = [file for file in found if not file.inner or _is_data(file.name.rpartition("/")[2])]
    if not data:
        other = kinds.among([file.path for file in found])
        raise ValueError(f"There are no trace files ({', '.join(SUFFIXES)}) in {files.named(roots)}. {other}".strip())
    files.refuse_twins([file.path for file in data if file.inner])
    faults.left_out[_NO_TRACES] += len(found) - len(data)
    labels = class_folders(data, pattern is None, "label=False") if by_folder else [None] * len(data)
    labelled = any(labels)
    for file, label in zip(data, labels):
        if labelled and not label and files.suffix(file.name) == ".txt":  # notes on the classes
            faults.left_out[_NO_TRACES] += 1
            continue
        try:
            fields = ({"label": label} if label else {}) | (pattern.fields(file) if pattern else {})
            if "label" in fields and not by_folder:
                raise Ambiguous(
                    "Both `pattern` and `label` say what the label is. Give the pattern's field another name."
                )
            if labelled and "label" not in fields:
                raise ValueError(beside_classes(file))
        except ValueError as error:
            faults.add(error)
        else:
            yield file, fields


def _is_data(name: str) -> bool:
    return files.suffix(name) in SUFFIXES and not _NOTES.fullmatch(name)


def _sensor_and_key(file: Found, fields: dict[str, str]) -> tuple[str, object]:
    """The sensor that a file holds, and what it shares with the other files of its recording."""
    found = _SENSOR.search(file.name.rpartition("/")[2])
    sensor = fields.get("sensor") or (found[0] if found else "")
    if "recording" in fields:
        return sensor.lower(), tuple(value for field, value in fields.items() if field != "sensor")
    if not sensor:
        return "", file.path
    before, _, after = file.path.rpartition(sensor)
    return sensor.lower(), (before, _RATE.sub("", after).lower())
