"""Loaders whose orders and states are pinned. With a release installed, `jobs.py FOLDER` writes what it stores."""

import hashlib
import json
import sys
from itertools import islice, product
from pathlib import Path

import numpy as np

import lengthwise as lw


def _rows():
    for row in range(400):
        length = 1 + row * 7919 % 61 * (row * 104729 % 13) // 12
        yield {
            "audio": np.full((length, 2), row, np.float32),
            "text": "".join(chr(97 + (row + at) % 26) for at in range(1 + length // 3)),
            "label": "ab"[row % 7 == 0],
        }


DATASET = lw.from_rows(_rows(), text="text", label="label")
LAYOUTS = {
    "padded": lw.Padded("audio", "label"),
    "two columns": lw.Padded("audio", "text"),
    "next token": lw.NextToken("text"),
    "transducer": lw.Transducer(max_lattice=3000),
    "context": lw.Context("text", 4),
    "windows": lw.Windows("audio", 8, 4, drop_short=True, random_offset=True),
    "packed": lw.Packed("text", 16, bos=True, eos=True, split=True),
}
OPTIONS = {
    "rows": {"batch_size": 9},
    "tokens": {"max_tokens": 256},
    "attention": {"max_attention": 9000, "seed": 3},
    "shuffle": {"max_tokens": 256, "order": "shuffle"},
    "sequential": {"max_tokens": 256, "order": "sequential"},
    "drop_last": {"batch_size": 9, "order": "length", "drop_last": True},
    "blocks": {"max_tokens": 256, "order": lw.Blocks(128, 2048)},
    "ranks": {"max_tokens": 256, "rank": 1, "world_size": 3},
    "shapes": {"max_tokens": 256, "max_shapes": 3},
    "multiple": {"max_tokens": 256, "pad_to_multiple": 4},
}
JOBS = {
    f"{layout}, {options}": (DATASET, LAYOUTS[layout], OPTIONS[options])
    for layout, options in product(LAYOUTS, OPTIONS)
    if layout != "transducer" or options not in ("shapes", "multiple")
}
DISTINCT = lw.from_rows({"x": np.full(1 + row * 37 % 101, row)} for row in range(101))
JOBS["nearby"] = DISTINCT, lw.Padded(), {"max_tokens": 300, "order": lw.Nearby(2)}

PAIRS = lw.from_rows(({"a": "x" * (1 + row % 5), "b": "y" * (1 + row % 17)} for row in range(200)), text=["a", "b"])
# The orders of these changed after version 1 of the states.
CHANGED = {
    "weights": (DATASET, lw.Padded("audio"), {"max_tokens": 256, "weights": lw.Balance("label")}),
    "epoch_size": (DATASET, lw.Padded("audio"), {"batch_size": 9, "epoch_size": 100}),
    "nearby with ties": (DATASET, lw.Padded("audio"), {"batch_size": 9, "order": lw.Nearby(2)}),
    "longer second column": (PAIRS, lw.Padded("a", "b"), {"max_tokens": 64}),
    "long prompts": (PAIRS, lw.Packed("a", 8, prompt="b", split=True), {"batch_size": 2}),
}


def loader(job):
    dataset, layout, options = (JOBS | CHANGED)[job]
    return lw.Loader(dataset, layout, **options)


def digest(batches):
    found = hashlib.sha256()
    for batch in batches:
        for key, value in sorted(batch.items()):
            value = np.asarray(value)
            found.update(f"{key} {value.dtype} {value.shape}".encode() + value.tobytes())
    return found.hexdigest()[:16]


def record(job):
    """Two whole epochs; a state from mid-epoch, with the rest of that epoch; and a state from between epochs."""
    each = loader(job)
    found = {"epochs": digest([*each, *each]), "between": each.state_dict()}
    batches = iter(each)
    list(islice(batches, 3))
    return found | {"mid-epoch": each.state_dict(), "rest": digest(batches)}


def write(folder):
    import soundfile
    import tokenizers

    lines = ",\n".join(f"{json.dumps(job)}: {json.dumps(record(job))}" for job in JOBS | CHANGED)
    (folder / "jobs.json").write_text(f"{{\n{lines}\n}}\n")

    words = ["[PAD]", "[CLS]", "[SEP]", "to", "be", "or"]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: id for id, word in enumerate(words)}, "[PAD]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    tokenized = [{"input_ids": [1, 3, 4, 2], "attention_mask": [1] * 4, "labels": [-100, -100, 4, 2]}]
    tokenized += [{"input_ids": [1, 5], "attention_mask": [1] * 2, "labels": [-100, 5]}]
    tagged = [{"words": ["Ada", "wrote"], "tags": ["PER", "O"]}, {"words": ["Ada"], "tags": ["PER"]}]
    soundfile.write(folder / "a.wav", np.arange(400) / 1024, 8000)
    (folder / "a.csv").write_text("time,x,y\n0,1,2\n0.5,3,4\n1.0,5,6\n")
    datasets = {
        "subwords": lw.from_rows([{"text": "to be"}, {"text": "or"}], text="text", tokenizer=tokenizer),
        "tokenized": lw.from_rows(tokenized),
        "tagged": lw.from_rows(tagged, text="words", label="tags"),
        "features": lw.read_audio(folder / "a.wav", lw.LogMel(n_mels=4, sample_rate=8000)).map(dict, drop="id"),
        "traces": lw.read_traces(folder / "a.csv"),
    }
    (folder / "a.wav").unlink(), (folder / "a.csv").unlink()
    for name, dataset in datasets.items():
        dataset.save(folder / name)
        (folder / name / ".lock").unlink(missing_ok=True)
        dataset.to_tfrecord(folder / f"{name}.tfrecord")
    datasets["subwords"].vocab().save(folder / "subwords.vocab")
    datasets["tagged"].vocab("words").save(folder / "words.vocab")
    datasets["tagged"].vocab("tags").save(folder / "tags.vocab")
    states = {
        "subwords": lw.Loader(datasets["subwords"], batch_size=1),
        "tokenized": lw.Loader(datasets["tokenized"], lw.NextToken("input_ids"), batch_size=1, order="sequential"),
    }
    for each in states.values():
        next(iter(each))
    (folder / "states.json").write_text(json.dumps({name: each.state_dict() for name, each in states.items()}))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
