"""Clips from a fairseq list: a root folder, and then a file and its count of samples on each line."""

import os
import re
from itertools import islice
from pathlib import Path

from lengthwise.base.aliases import PathLike
from lengthwise.formats import files
from lengthwise.formats.audio.clip import Clip
from lengthwise.formats.audio.locate import locator
from lengthwise.formats.lines import numbered_lines


def is_fairseq(path: Path, encoding: str) -> bool:
    if files.suffix(path) != ".tsv":
        return False
    start = "\n".join(line for _, line in islice(numbered_lines(path, encoding), 2))
    return bool(re.fullmatch(r"[^\t\n]+\n[^\t]+\.\w+\t\d+", start))


def fairseq_clips(path: Path, root: PathLike | None, encoding: str) -> list[Clip]:
    """The transcripts, if there are any, are the lines of the `.wrd` file beside it."""
    (_, top), *lines = numbered_lines(path, encoding)
    names = [line.partition("\t")[0] for _, line in lines]
    locate = locator([os.path.join(top, name) for name in names], path.parent, root)
    clips = [
        Clip(locate(os.path.join(top, name)), {"id": os.path.splitext(name)[0]}, where)
        for (where, _), name in zip(lines, names)
    ]
    if (words := path.with_suffix(".wrd")).is_file():
        texts = [line for _, line in numbered_lines(words, encoding)]
        if len(texts) != len(clips):
            raise ValueError(f"{words} has {len(texts)} transcripts for the {len(clips)} files in {path}.")
        for clip, text in zip(clips, texts):
            clip.fields["text"] = text
    return clips
