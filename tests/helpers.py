import importlib
import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tokenizers

import lengthwise as lw

ROOT = Path(__file__).parent.parent


def need(module):
    """Import a library of the `integration` extra, or skip; under LENGTHWISE_REQUIRE_ALL, its absence fails."""
    return importlib.import_module(module) if os.environ.get("LENGTHWISE_REQUIRE_ALL") else pytest.importorskip(module)


IDS = lw.Field("tokens", vocab=lw.Vocab.build("token", map(str, range(6000))))  # Its pad, BOS and EOS are 0, 1 and 2.


def numbered(lengths, second=None):
    """Rows whose tokens all say which row they are: row n holds n + 3."""
    rows = [{"x": np.full(length, n + 3), "row": n} for n, length in enumerate(lengths)]
    if second is not None:
        rows = [row | {"y": np.full(length, 5)} for row, length in zip(rows, second)]
    return lw.from_rows(rows)


def streamed(dataset, shard_bytes=300):
    """The same rows, streamed from a store of many small blocks."""
    path = Path(tempfile.mkdtemp(dir=os.environ["LENGTHWISE_CACHE"]))
    dataset.save(path, shard_bytes=shard_bytes)
    return lw.load(path, cache_bytes=10**9)


def word_tokenizer(words, **settings):
    """A Hugging Face tokenizer with one id for each word, in a form that every version of the library reads."""
    model = {"type": "WordLevel", "vocab": {word: id for id, word in enumerate(words)}, "unk_token": words[0]}
    parts = {"version": "1.0", "added_tokens": [], "model": model, "pre_tokenizer": {"type": "WhitespaceSplit"}}
    return tokenizers.Tokenizer.from_str(json.dumps(parts | settings))


def first_batch(dataset, layout=None, **options):
    """All rows, in their order, as Python values."""
    return plain(next(iter(lw.Loader(dataset, layout or lw.Padded(), batch_size=999, order="sequential", **options))))


def plain(batch):
    """A batch or a row, as Python values."""
    return {key: np.asarray(value).tolist() if hasattr(value, "shape") else value for key, value in batch.items()}


def contents(rows):
    return list(map(plain, rows))


def texts(dataset, column="text"):
    return [dataset.vocab(column).decode(row[column]) for row in dataset]


def python(code, *args, check=True, **options):
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, args)], capture_output=True, text=True, timeout=240, **options
    )
    assert not (check and done.returncode), done.stderr[-3000:]
    return done


def command(*words, **options):
    return python("from lengthwise.cli import main; main()", *words, check=False, **options)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run_ranks(processes, script, *args):
    words = ["--nproc-per-node", processes, "--master-addr", "127.0.0.1", "--master-port", free_port(), script, *args]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    words = [sys.executable, "-m", "torch.distributed.run", *map(str, words)]
    return subprocess.run(words, env=env, capture_output=True, text=True, timeout=400)


def private_bytes():
    return 1024 * int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0])


linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
