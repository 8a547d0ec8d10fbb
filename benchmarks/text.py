"""Reading text."""

import gzip
import json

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
        peers,
        {"a Python loop": 20},
    )
    tiny = inputs.write_lines(folder / "tiny.txt", inputs.names(20))
    race("Read 20 names", lambda: lw.read_text(tiny), {"a Python loop": lambda: python_loop(tiny)})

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

    def words():
        ids = {}
        return [[ids.setdefault(word, len(ids)) for word in line.split()] for line in path.read_text().split("\n")]

    race("A function, wide vocabulary", lambda: lw.read_text(path, tokenizer=str.split), {"a dict": words})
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
        {"NumPy by hand": lambda: with_numpy(korean.read_text().split("\n"))},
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
