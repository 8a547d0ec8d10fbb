"""Datasets and stores, beside Hugging Face `datasets`."""

import hashlib
import os
import pickle
import shutil

import datasets
import numpy as np
import pyarrow.parquet
from sklearn.model_selection import GroupShuffleSplit, train_test_split

import lengthwise as lw
from benchmarks import inputs
from benchmarks.harness import drain, race


def run(scale, folder):
    datasets.disable_progress_bars()
    datasets.disable_caching()
    words = inputs.names(50_000 * scale, 3)
    text = lw.read_text(inputs.write_lines(folder / "n.txt", words))
    rows = [{"text": row["text"], "label": number % 7} for number, row in enumerate(text)]
    lists = [row | {"text": row["text"].tolist()} for row in rows]
    ours, theirs = lw.from_rows(rows, vocab=text.vocab(), out=folder / "store"), datasets.Dataset.from_list(rows)
    theirs.save_to_disk(folder / "theirs")
    table, labels = ours.to_arrow(), [row["label"] for row in rows]
    pyarrow.parquet.write_table(table, folder / "t.parquet")
    some, vocab = inputs.rng().integers(0, len(rows), 1000).tolist(), text.vocab()
    formatted, tokens = theirs.with_format("numpy"), vocab.tokens

    def fresh(save):
        return lambda: shutil.rmtree(folder / "copy", ignore_errors=True) or save(folder / "copy")

    def change(row):
        return {"text": row["text"][::-1]}

    def hf(function):
        return {"datasets": function}

    race("from_rows, arrays", lambda: lw.from_rows(rows), hf(lambda: datasets.Dataset.from_list(rows)))
    race("from_rows, lists", lambda: lw.from_rows(lists), hf(lambda: datasets.Dataset.from_list(lists)))
    race("from_arrow", lambda: lw.from_arrow(table), hf(lambda: datasets.Dataset(table)))
    race(
        "from_arrow, Parquet",
        lambda: lw.from_arrow(folder / "t.parquet"),
        {"pyarrow": lambda: pyarrow.parquet.read_table(folder / "t.parquet")},
    )
    synced = {"the same, synced": fresh(lambda path: theirs.save_to_disk(path) or os.sync())}
    race("save", fresh(ours.save), hf(fresh(theirs.save_to_disk)) | synced)
    part, their_part = ours.split(0.9)[0], theirs.train_test_split(0.1)["train"]
    race("save a split", fresh(part.save), hf(fresh(their_part.save_to_disk)))
    race("to_arrow of a split", part.to_arrow, hf(lambda: their_part.with_format("arrow")[:]))
    race("load", lambda: lw.load(folder / "store"), hf(lambda: datasets.load_from_disk(folder / "theirs")))
    summed = {"hashlib": lambda: [hashlib.sha256(file.read_bytes()) for file in (folder / "store").glob("*.arrow")]}
    race("verify", lambda: lw.verify(folder / "store"), summed)
    race("pickle", lambda: pickle.loads(pickle.dumps(ours)), hf(lambda: pickle.loads(pickle.dumps(theirs))))
    race("split", lambda: ours.split(0.9), hf(lambda: theirs.train_test_split(0.1)))
    race(
        "split, groups",
        lambda: ours.split(0.9, group="text"),
        {"scikit-learn": lambda: next(GroupShuffleSplit(1, test_size=0.1).split(words, groups=words))},
    )
    race(
        "split, stratified",
        lambda: ours.split(0.9, stratify="label"),
        {"scikit-learn": lambda: train_test_split(range(len(labels)), stratify=labels)},
    )
    race("select", lambda: ours.select(some), hf(lambda: theirs.select(some)))
    race("concat", lambda: lw.concat(ours, part), hf(lambda: datasets.concatenate_datasets([theirs, their_part])))
    race(
        "lengths",
        lambda: lw.load(folder / "store").lengths(),
        {"pyarrow": lambda: pyarrow.compute.list_value_length(datasets.load_from_disk(folder / "theirs").data["text"])},
    )
    race("map", lambda: ours.map(change), hf(lambda: theirs.map(change)))
    race("iterate", lambda: drain(ours), hf(lambda: drain(theirs)))
    race("1,000 rows by number", lambda: [ours[row] for row in some], hf(lambda: [formatted[row] for row in some]))
    ids = {token: id for id, token in enumerate(tokens)}
    race(
        "encode 1,000",
        lambda: [vocab.encode(words[row]) for row in some],
        {"a dict": lambda: [np.array([ids[c] for c in words[row]]) for row in some]},
    )
    race(
        "decode 1,000",
        lambda: [vocab.decode(rows[row]["text"]) for row in some],
        {"a list": lambda: ["".join([tokens[id] for id in rows[row]["text"].tolist() if id > 2]) for row in some]},
    )
