"""Take labels and other fields from the paths of files."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lengthwise.read import files

_SPLIT_FOLDER = re.compile(r"(train(ing)?|test(ing)?|val(id|idation)?|dev|eval)([-_ ]?(data|set))?", re.IGNORECASE)


class Found(NamedTuple):
    path: str
    name: str  # below the folder that was given, with forward slashes


def found_in(roots: list[Path]) -> Iterator[Found]:
    """The files below the folders among `roots`, and the others as seen from the folder that they share."""
    loose = [str(root.absolute()) for root in roots if not root.is_dir()]
    shared = os.path.commonpath([os.path.dirname(path) for path in loose]) if loose else ""
    for root in roots:
        top = str(root.absolute()) if root.is_dir() else shared
        for path in files.walk(root.absolute()) if root.is_dir() else [str(root.absolute())]:
            if not path.rpartition(os.sep)[2].startswith("._"):
                yield Found(path, path[len(top) :].replace(os.sep, "/").lstrip("/"))


def class_folder(name: str) -> str | None:
    """The first folder of a relative path, but for those such as `train`."""
    return next((folder for folder in name.split("/")[:-1] if not _SPLIT_FOLDER.fullmatch(folder)), None)


class Pattern:
    """Such as "{label}/{subject}_*": fields and `*` match within one name. Or a regex with named groups."""

    def __init__(self, text: str) -> None:
        self._text, source = text, text
        if "(?P<" not in text:
            parts = re.split(r"(\{\w+\}|\*)", text)
            marks = ("[^/]*?" if mark == "*" else f"(?P<{mark[1:-1]}>[^/]+?)" for mark in parts[1::2])
            body = "".join(re.escape(plain) + mark for plain, mark in zip(parts[::2], [*marks, ""]))
            source = rf"(?i)(?:^|/){body}(?:\.[a-z]\w*(?:\.gz)?)?$"
        try:
            self._regex = re.compile(source)
        except re.error as error:
            raise ValueError(f"The pattern {text!r} is not valid: {error}") from None
        if not self._regex.groupindex:
            raise ValueError(f"The pattern {text!r} has no field. Write one as in '{{label}}_{{speaker}}_*'.")

    def fields(self, file: Found) -> dict[str, str]:
        match = self._regex.search(file.name) or self._regex.search(file.path.replace(os.sep, "/"))
        if match is None:
            raise ValueError(f"{file.path}: the path does not match the pattern {self._text!r}. Use * for what varies.")
        return match.groupdict("")
