"""Find the files that a manifest names, wherever its corpus takes them to be."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from lengthwise.formats import files
from lengthwise.formats.audio.clip import SUFFIXES, UNREADABLE

_FOLDERS = ("", "clips", "wavs", "wav", "audio")
_TRIED = 50


def locator(names: Sequence[str], home: Path, root: str | os.PathLike[str] | None) -> Callable[[str], str]:
    """From a name to its path. One rule serves the whole manifest, so a missing file is never taken for another."""
    home = home.absolute()
    top = home if root is None else Path(root).expanduser().absolute()
    bases = [top / folder for folder in _FOLDERS] + ([*home.parents, Path.cwd()] if root is None else [])
    endings = [*SUFFIXES, *map(str.upper, SUFFIXES)]

    def rule(base: str, ending: str, cut: int) -> Callable[[str], str]:
        def locate(name: str) -> str:
            name = name.replace("\\", "/")
            name = name.split("/", cut)[-1]
            bare = files.suffix(name) not in SUFFIXES + UNREADABLE
            return os.path.join(base, name + ending if bare else name)

        return locate

    for name in names[:: len(names) // _TRIED + 1]:
        # Under `root`, the folders that a path had on another machine are cut off until it is found.
        for cut in range(1 if root is None else name.replace("\\", "/").count("/") + 1):
            for base in bases:
                for ending in [endings[0]] if files.suffix(name) in SUFFIXES else ["", *endings]:
                    if os.path.isfile((locate := rule(str(base), ending, cut))(name)):
                        return locate
    return rule(str(top), "", 0)
