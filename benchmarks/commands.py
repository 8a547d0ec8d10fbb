"""Start-up and every subcommand, each in a new process. Peak memory is that of the process."""

import os
import subprocess
import sys
from functools import partial
from time import perf_counter

import numpy as np
import soundfile

import lengthwise as lw
from benchmarks import inputs, sensors
from benchmarks.harness import figure, medians, python, race, wanted

# The system's own figure for a child would include the memory of this process.
PEAK = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))\n"


def script(code, *words, **env):
    """Its seconds and peak megabytes."""
    start = perf_counter()
    words = [sys.executable, "-c", PEAK + code, *map(str, words)]
    done = subprocess.run(words, check=True, capture_output=True, text=True, env=os.environ | env)
    return perf_counter() - start, int(done.stdout.split("VmHWM:")[1].split()[0]) / 1e3


def command(*words, **env):
    return script("import lengthwise.cli; lengthwise.cli.main()", *words, **env)


# What one would write instead of each command. `source` and `out` are its paths.
PEERS = {
    "prepare text": {
        "datasets": """
import os; os.environ["HF_HUB_OFFLINE"] = "1"
import datasets
rows = datasets.Dataset.from_text(source, cache_dir=out + ".cache")
ids = {char: id for id, char in enumerate(sorted(set("".join(rows["text"][:]))), 3)}
encode = lambda batch: {"text": [[ids[char] for char in text] for text in batch["text"]]}
rows.map(encode, batched=True, keep_in_memory=True).save_to_disk(out)
""",
        "NumPy by hand": """
import numpy as np
words = open(source).read().split("\\n")
points = np.frombuffer("".join(words).encode("utf-32-le"), np.uint32)
np.savez(out, np.cumsum(np.bincount(points) > 0).astype(np.uint8)[points], np.cumsum(list(map(len, words))))
""",
    },
    "prepare audio": {
        "Lhotse": """
import lhotse, torch
torch.set_num_threads(1)
cuts = lhotse.CutSet.from_manifests(lhotse.RecordingSet.from_dir(source, "*.flac"))
cuts.compute_and_store_features(lhotse.Fbank(), out, storage_type=lhotse.NumpyFilesWriter)
"""
    },
    "prepare traces": {
        "pandas": """
import pathlib, numpy as np
from benchmarks.with_pandas import with_pandas
np.save(out, np.concatenate(with_pandas(pathlib.Path(source), 100, "c", 1)))
"""
    },
    "export": {
        "TensorFlow": """
import glob, pyarrow as pa, tensorflow as tf
with tf.io.TFRecordWriter(out) as writer:
    for file in glob.glob(source + "/*.arrow"):
        for ids in pa.ipc.open_file(file).read_all()["text"].to_pylist():
            example = tf.train.Example()
            example.features.feature["text"].int64_list.value.extend(ids)
            writer.write(example.SerializeToString())
"""
    },
    "prepare tfrecord": {
        "tf.data": """
import tensorflow as tf
features = {"text": tf.io.RaggedFeature(tf.int64)}
list(tf.data.TFRecordDataset(source).batch(4096).map(lambda batch: tf.io.parse_example(batch, features)))
"""
    },
    "info": {
        "Polars": """
import polars as pl
text = pl.read_ipc(source + "/*.arrow")["text"]
print(text.list.len().describe(), text.n_unique(), text.head(3))
"""
    },
    "verify": {
        "hashlib": """
import glob, hashlib
[hashlib.file_digest(open(file, "rb"), "sha256") for file in glob.glob(source + "/*.arrow")]
"""
    },
}


def run(scale, folder):
    text = inputs.write_lines(folder / "names.txt", inputs.names(100_000 * scale))
    (folder / "audio").mkdir()
    for number in range(int(100 * scale)):
        soundfile.write(folder / "audio" / f"{number}.flac", inputs.voice(3), 16000)
    traces, store = sensors.write(folder / "traces", int(100 * scale), 2000), folder / "store"
    records = lw.read_text(text, out=store).to_tfrecord(folder / "x.tfrecord")[0]
    for name, (source, *rest) in {
        "prepare text": (text, store, "--overwrite"),
        "prepare audio": (folder / "audio", folder / "a", "--features", "kaldi", "--overwrite"),
        "prepare traces": (traces, folder / "t", "--overwrite"),
        "export": (store, records),
        "prepare tfrecord": (records, folder / "r", "--overwrite"),
        "info": (store,),
        "plan": (store,),
        "verify": (store,),
        "demo": (text,),
    }.items():
        if wanted(name):
            ways = {"": partial(command, *name.split(), source, *rest)}
            for peer, code in PEERS.get(name, {}).items():
                ways[peer] = partial(script, f"source, out = {str(source)!r}, {str(folder / peer)!r}" + code)
            runs = np.median([[way() for way in ways.values()] for _ in range(3)], axis=0)
            print(f"lengthwise {name}: {runs[0, 0]:.2f} s, peak {runs[0, 1]:.0f} MB")
            for peer, (theirs, megabytes) in list(zip(ways, runs))[1:]:
                print(f"    {theirs / runs[0, 0]:7.2f}x  {peer}: {theirs:.2f} s, peak {megabytes:.0f} MB", flush=True)
    if wanted("start-up"):
        starts = {"--help": [], "verify": [store], "info": [store]}
        ways = [partial(command, name, *words) for name, words in starts.items()]
        *ours, imports = medians([*ways, partial(script, "import numpy, pyarrow")])
        for name, seconds in zip(starts, ours):
            figure(f"Start-up: {name} over importing NumPy and pyarrow", seconds / imports, at_most=3, form=".1f")
    first = f"import lengthwise as lw; next(iter(lw.Loader(lw.load({str(store)!r}), lw.NextToken(), max_tokens=4096)))"
    race(
        "First batch in a new process",
        lambda: python(first),
        {"import torch": lambda: python("import torch")},
        {"import torch": 1},
    )
    if scale == 1 and wanted("demo"):
        figure(
            "The demo with no compiled kernels, seconds",
            command("demo", NUMBA_CACHE_DIR=str(folder / "cache"))[0],
            at_most=15,
            form=".1f",
        )
