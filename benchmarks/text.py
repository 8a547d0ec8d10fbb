"""Reading text."""

import gzip
import hashlib
import json
import os
import unicodedata
from functools import partial
from itertools import chain

import numpy as np
import polars as pl
import tokenizers
import torch

import lengthwise as lw
from benchmarks import inputs
from benchmarks.harness import race, real_data


def python_loop(path):
    """As in makemore: a vocabulary, then a padded tensor filled row by row."""
    words = path.read_text(encoding="utf-8").split("\n")
    ids = {char: id for id, char in enumerate(sorted(set("".join(words))), 3)}
    out = torch.zeros(len(words), max(map(len, words)), dtype=torch.long)
    for row, word in enumerate(words):
        out[row, : len(word)] = torch.tensor([ids[char] for char in word], dtype=torch.long)


def with_numpy(words):
    """The quickest that we could write by hand; it neither normalises nor checks anything."""
    points = np.frombuffer("".join(words).encode("utf-32-le"), np.uint32)
    return np.cumsum(np.bincount(points) > 0).astype(np.uint16)[points], np.cumsum(list(map(len, words)))


def with_nfc(path):
    """The same, with the Unicode form that we give."""
    return with_numpy(unicodedata.normalize("NFC", path.read_text()).split("\n"))


def stored(path, out):
    """The same, into a file that is summed and on the disk, as our stores are."""
    with out.open("wb") as file:
        for part in with_nfc(path):
            hashlib.sha256(part).digest()
            np.save(file, part)
        file.flush()
        os.fsync(file.fileno())


def with_dict(path, sort):
    ids = {}
    rows = [[ids.setdefault(word, len(ids)) for word in line.split()] for line in path.read_text().split("\n")]
    if sort:  # ids that do not depend on the order of the lines, in an array
        ranks = np.argsort([ids[word] for word in sorted(ids)])
        return ranks[np.fromiter(chain.from_iterable(rows), np.int32)], np.cumsum(list(map(len, rows)))
    return rows


def run(scale, folder):
    path = (real_data("villes/villes.txt") if scale == 1 else None) or inputs.write_lines(
        folder / "n.txt", inputs.names(36_000 * scale)
    )
    peers = {
        "a Python loop": lambda: python_loop(path),
        "NumPy by hand": lambda: with_numpy(path.read_text().split("\n")),
    }
    race("Read names", lambda: lw.read_text(path), peers, {"a Python loop": 20})
    race(
        "Read names into a store",
        lambda: lw.read_text(path, out=folder / "s", overwrite=True),
        peers | {"the same, summed and synced": lambda: stored(path, folder / "theirs.npy")},
        {"a Python loop": 20},
    )
    tiny = inputs.write_lines(folder / "tiny.txt", inputs.names(20))
    race("Read 20 names", lambda: lw.read_text(tiny), {"a Python loop": lambda: python_loop(tiny)})

    (folder / "many").mkdir()
    for number, line in enumerate(inputs.names(2000 * scale, 4)):
        (folder / f"many/{number}.txt").write_text(line)
    peer = {"NumPy by hand": lambda: with_numpy([file.read_text() for file in sorted((folder / "many").iterdir())])}
    race("Files of one line", lambda: lw.read_text(folder / "many"), peer)

    lines = inputs.names(50_000 * scale, 4)
    path = inputs.write_lines(folder / "lines.txt", lines)
    (folder / "lines.txt.gz").write_bytes(gzip.compress(path.read_bytes(), 1))
    race(
        "gzip",
        lambda: lw.read_text(folder / "lines.txt.gz"),
        {
            "NumPy by hand": lambda: with_numpy(
                gzip.decompress((folder / "lines.txt.gz").read_bytes()).decode().split("\n")
            )
        },
    )
    race(
        "bytes",
        lambda: lw.read_text(path, tokenizer="byte"),
        {"NumPy per line": lambda: [np.frombuffer(line, np.uint8) for line in path.read_bytes().split(b"\n")]},
    )
    frame = pl.DataFrame({"id": range(len(lines)), "text": [line.replace("w", ",") for line in lines]})
    frame.write_csv(folder / "t.csv")
    frame.write_csv(folder / "t.tsv", separator="\t")
    inputs.write_lines(folder / "t.jsonl", [json.dumps(row) for row in frame.to_dicts()])
    for name, read in {
        "t.csv": pl.read_csv,
        "t.tsv": lambda file: pl.read_csv(file, separator="\t"),
        "t.jsonl": pl.read_ndjson,
    }.items():
        race(
            f"A column of {name}",
            lambda name=name: lw.read_text(folder / name, "text"),
            {"Polars and NumPy": lambda name=name, read=read: with_numpy(read(folder / name)["text"].to_list())},
        )

    prose = real_data("multi30k/train.en.gz") if scale == 1 else None
    sources = {"nearly unique words": path}
    if prose:
        sources["English"] = inputs.write_lines(
            folder / "en.txt", gzip.decompress(prose.read_bytes()).decode().split("\n")
        )
    for name, file in sources.items():
        peers = {
            "a dict": partial(with_dict, file, False),
            "the same, sorted into arrays": partial(with_dict, file, True),
        }
        race(f"A function, {name}", partial(lw.read_text, file, tokenizer=str.split), peers)
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(lines[:5000], 2000, show_progress=False)
    peer = {"encode_batch": lambda: [each.ids for each in tokenizer.encode_batch(path.read_text().split("\n"))]}
    race("A Hugging Face tokenizer", lambda: lw.read_text(path, tokenizer=tokenizer), peer)
    hangul = [
        "".join(map(chr, row)) for row in inputs.rng().integers(0xAC00, 0xD7A4, (int(30_000 * scale), 20)).tolist()
    ]
    korean = inputs.write_lines(folder / "ko.txt", hangul)
    race(
        "11,172 characters",
        lambda: lw.read_text(korean),
        {
            "NumPy by hand": lambda: with_numpy(korean.read_text().split("\n")),
            "the same, with NFC": lambda: with_nfc(korean),
        },
    )
    race(
        "NFD",
        lambda: lw.read_text(korean, normalize="NFD"),
        {
            "Polars and NumPy": lambda: with_numpy(
                pl.Series(korean.read_text().split("\n")).str.normalize("NFD").to_list()
            )
        },
    )
