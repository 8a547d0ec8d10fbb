"""Find the files that a manifest names, wherever its corpus takes them to be."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from lengthwise.base.checks import brief, listed
from lengthwise.formats import files
from lengthwise.formats.audio.clip import SUFFIXES
from lengthwise.formats.faults import Ambiguous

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
            bare = files.suffix(name) not in SUFFIXES
            return os.path.join(base, name + ending if bare else name)

        return locate

    for name in names[:: len(names) // _TRIED + 1]:
        # Under `root`, the folders that a path had on another machine are cut off until it is found.
        for cut in range(1 if root is None else name.replace("\\", "/").count("/") + 1):
            tried = [endings[0]] if files.suffix(name) in SUFFIXES else ["", *endings]
            found = {}
            for base in bases:
                rules = (rule(str(base), ending, cut) for ending in tried)
                if locate := next((each for each in rules if os.path.isfile(each(name))), None):
                    found[os.path.realpath(locate(name))] = locate
                    if base == top:
                        break
            if len(found) > 1:
                raise Ambiguous(
                    f"{brief(name)} may be any of {listed(found, 3)}. Pass their folder as `root` (--root)."
                )
            for locate in found.values():
                return _one_to_one(locate, names) if cut else locate
    return rule(str(top), "", 0)


def _one_to_one(locate: Callable[[str], str], names: Sequence[str]) -> Callable[[str], str]:
    """The folders that were cut off must not be all that tells two files apart."""
    owners: dict[str, str] = {}
    for name in names:
        if (other := owners.setdefault(locate(name), name)) != name:
            raise Ambiguous(f"{brief(other)} and {brief(name)} would both be {locate(name)}. Pass a `root` above both.")
    return locate
