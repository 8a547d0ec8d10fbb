"""Take labels and other fields from the paths of files."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lengthwise.formats import files
from lengthwise.formats.faults import Ambiguous

# Folders of these names hold a split or a kind of file, and not a class.
_NO_CLASS = re.compile(
    r"(train(ing)?|test(ing)?|val(id|idation)?|dev|eval|raw|all)?[-_ ]?"
    r"(data(set)?|set|files|audios?|wavs?|flac|mp3|clips|recordings|sounds|csvs?|traces|(inertial )?signals)?",
    re.IGNORECASE,
)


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


def class_folders(found: list[Found], is_needed: bool, way_out: str) -> list[str | None]:
    """The class of each file: its folder, on the one level whose names are not mostly `train`, `data` and the like."""
    for names in ([file.inner for file in found], [file.name for file in found]):
        folders = [name.split("/")[:-1] for name in names]
        levels = []
        for level in range(max(map(len, folders), default=0)):
            labels = [each[level] if level < len(each) else None for each in folders]
            are_general = [bool(_NO_CLASS.fullmatch(label)) for label in set(labels) if label]
            if 2 * sum(are_general) <= len(are_general):
                levels.append(labels)
        if len(levels) == 1:
            return levels[0]
        if levels and is_needed:
            file, outer, inner = next(each for each in zip(found, *levels[:2]) if each[2])
            raise Ambiguous(
                f"The label of {file.path} may be {outer!r} or {inner!r}. Pass pattern='{{label}}/*/*' or "
                f"pattern='{{label}}/*' (--pattern), or {way_out} for none."
            )
        if levels:
            break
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
