"""Take labels and other fields from the paths of files."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lengthwise.formats import files

_SPLIT_FOLDER = re.compile(r"(train(ing)?|test(ing)?|val(id|idation)?|dev|eval)([-_ ]?(data|set))?", re.IGNORECASE)


class Found(NamedTuple):
    path: str
    name: str  # below the folder that all inputs share, with forward slashes
    inner: str = ""  # below the folder that it was found in, if that was given


def found_in(roots: list[Path]) -> Iterator[Found]:
    """The files among `roots`, and those below the folders among them."""
    places = {str(root.absolute()): root.is_dir() for root in roots}
    shared = os.path.commonpath([path if is_dir else os.path.dirname(path) for path, is_dir in places.items()] or ["."])
    seen: set[str] = set()
    for root, is_dir in places.items():
        for path in files.unseen(files.walk(Path(root)) if is_dir else [root], seen):
            if not path.rpartition(os.sep)[2].startswith("._"):
                yield Found(path, *(path[len(top) :].replace(os.sep, "/").lstrip("/") for top in (shared, root)))


def class_folders(found: list[Found]) -> list[str | None]:
    """The class of each file: its first folder, below any level that is mostly `train`, `test` and the like."""
    for names in ([file.inner for file in found], [file.name for file in found]):
        folders = [name.split("/")[:-1] for name in names]
        for level in range(max(map(len, folders), default=0)):
            labels = [each[level] if level < len(each) else None for each in folders]
            kinds = [bool(_SPLIT_FOLDER.fullmatch(label)) for label in set(labels) if label]
            if 2 * sum(kinds) <= len(kinds):
                return labels
    return [None] * len(found)


def beside_classes(file: Found) -> str:
    return f"{file.path} lies beside the class folders, so it has no label. Move it, or give 'FOLDER/*/*' as the path."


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
