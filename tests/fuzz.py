"""Feed our parsers damaged copies of good files: python tests/fuzz.py SECONDS [KIND ...]

A reader may give rows, or raise an error of ours. Any other end is a fault, and its input is kept in `fuzz-found`.
With NUMBA_BOUNDSCHECK=1 and LENGTHWISE_FENCE=1, a kernel that strays is one too. This is not a part of the tests.
"""

import faulthandler
import gzip
import json
import os
import random
import re
import shutil
import struct
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from time import monotonic
from unittest import mock

import numba
import numpy as np
from helpers import word_tokenizer
from speech.sounds import chirp, encoded, tar

import lengthwise as lw
from lengthwise.data.store import reader
from lengthwise.formats.tfrecord import framing

FOUND = Path("fuzz-found")
SLOW_SECONDS = 20
inlined_crc = framing._masked_crc.real()  # Only a kernel can call it.
BITS = [
    b"\0",
    b"\xff" * 9,
    b'"',
    b"\n",
    b"\r",
    b",",
    b";",
    b"\t",
    b"|",
    b":",
    b"-",
    b"1e999",
    b"nan",
    b"9" * 20,
    b"[",
    b"{",
]
BITS += [b"null", b"[]", b"{}", b'""', b"true", b"-1", b"0", b"1.5", b"\xef\xbb\xbf", "é".encode(), b" ", b"?", b"@"]


def changed(data, rng):
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, size = rng.randrange(len(data) + 1), rng.choice([0, 1, 1, 2, 8, 60])
        values = list(re.finditer(rb'"[^"]*"|[\w.]+', data[:4000]))
        if values and rng.random() < 0.4:  # A whole value, so that the file often still parses.
            at, size = (value := rng.choice(values)).start(), len(value[0])
        other = rng.randrange(len(data) + 1)
        new = rng.choice([rng.choice(BITS), rng.choice(BITS), rng.randbytes(size), b"", data[other : other + 30]])
        data = data[:at] + new + data[at + size :]
    return data


masked_crc = numba.njit(lambda data, start, stop: inlined_crc(data, start, stop))


def framed(record):
    """With right CRCs, so that the damage reaches the parser of messages."""

    def crc(data):
        return struct.pack("<I", masked_crc(np.frombuffer(data, np.uint8), 0, len(data)))

    length = struct.pack("<Q", len(record))
    return length + crc(length) + record + crc(record)


def cases(folder):
    """For each kind: a file name, good contents, a reader, and what to do to the contents once they are damaged."""
    wav = encoded(chirp(1), "wav")
    (folder / "a.wav").write_bytes(wav)
    rows = lw.from_rows([{"x": [1, -2], "f": np.ones((2, 3)), "s": "ab"}])
    records = [Path(rows.to_tfrecord(folder / f"{n}.tfrecord", sequence_example=n)[0]).read_bytes() for n in (0, 1)]
    source = {"type": "file", "channels": [0], "source": "a.wav"}
    recording = {"id": "a", "sources": [source], "sampling_rate": 16000, "num_samples": 16000, "duration": 1}
    part = {"id": "s", "recording_id": "a", "start": 0, "duration": 0.5, "channel": 0, "text": "hi"}
    cut = {"id": "c", "start": 0, "duration": 1, "channel": 0, "supervisions": [part], "recording": recording}
    manifests = [cut | {"type": "MonoCut"}, {"audio_filepath": "a.wav", "offset": 0.1, "duration": 0.5, "text": "a"}]
    timed = "".join(f"2024-01-01 00:00:{n:02},{n % 2},walk,{n / 7:.2f}\n" for n in range(20))
    series = "@problemName a\n@timeStamps false\n@univariate false\n@classLabel true a b\n@data\n1,2,?:3,4,5:a\n1:2:b\n"
    walk = b"".join(struct.pack(">qb3f", n * 10**7, 1 + n % 3, n, 1, 2) for n in range(30))
    archive = tar([("a.wav", encoded(chirp(0.01), "wav")), ("a.txt", "hi"), ("a.json", '{"speaker": 1}')])

    def column(path):
        return lw.read_text(path, "text", label="label")

    def grouped(path):
        return lw.read_traces(path, group="subject", label="activity")

    def in_rows(path):
        return lw.read_traces(path, series="rows", label=1)

    def events(path):
        return lw.from_arrow(path).group_by("user", order="time")

    def speech(path):
        return lw.read_audio(path, sample_rate=16000)

    return {
        "lines": ("a.txt", ["ab\r\né c\n\nd".encode()], lw.read_text, bytes),
        "table": ("a.csv", [b'text,label\n"a, ""b""",x\nc,y\n', b"Title\nid;text;label\n1;a;2\n"], column, bytes),
        "json": (
            "a.jsonl.gz",
            [b'{"text": "a", "label": 1}\n' * 3, b'[{"text": "a", "label": "b"}]'],
            column,
            gzip.compress,
        ),
        "traces": ("a.csv", [f"time,subject,activity,x\n{timed}".encode()], grouped, bytes),
        "numbers": ("a.csv", [b"t;x;y\n0;1,5;2\n0,1;1 200,5;\n0,2;3;4\n"], lw.read_traces, bytes),
        "series": ("a.csv", [b'Title\n1,0.5,2\n"b",,1.5,NA\n', b";y;0;1\n0;a;1,5;2\n"], in_rows, bytes),
        "events": ("a.csv", [b'user,time,note\n1,2.5," a"\n1,1 200,b\n2,3,\n'], events, bytes),
        "uea": ("a.ts", [series.encode()], lw.read_traces, bytes),
        "cambridge": ("a.out", [walk], lw.read_traces, bytes),
        "framing": ("a.tfrecord", records, lw.read_tfrecord, bytes),
        "protobuf": ("a.tfrecord", [each[12:-4] for each in records], lw.read_tfrecord, framed),
        "manifest": ("a.jsonl", [json.dumps(each).encode() for each in manifests], speech, bytes),
        "segments": ("a.csv", [b"path,start,end,text\na.wav,0:00.1,0.5,a b\na.wav,0.5,0.9,c\n"], speech, bytes),
        "mp3": ("clips/a.mp3", [encoded(chirp(0.5), "mp3")], lambda path: speech(path.parent), bytes),
        "wav": ("waves/a.wav", [encoded(chirp(0.002), "wav")], lambda path: speech(path.parent), bytes),
        "tar": ("a.tar", [archive[:3584]], speech, bytes),
    }


def corpora(folder):
    """Speech corpora of several files, of which one is damaged."""

    def among(corpus, files, name, opened=""):
        for other, text in files.items():
            (folder / corpus / other).parent.mkdir(parents=True, exist_ok=True)
            (folder / corpus / other).write_text(text)
        return f"{corpus}/{name}", [files[name].encode()], lambda _: lw.read_audio(folder / corpus / opened), bytes

    kaldi = {"wav.scp": "a ../a.wav\n", "segments": "u a 0.1 0.5\nv a 0.5 -1 0\n", "text": "u hi\nv ho hum\n"}
    fairseq = {"a.tsv": "..\na.wav\t16000\n", "a.wrd": "hi\n"}
    entry = {"wav": {"file": "{root}/../a.wav", "start": 10, "stop": 900}, "words": "hi there", "duration": 0.1}
    libri = {"1/2/1-2.trans.txt": "1-2-0 HI THERE\n"}
    (folder / "libri/1/2").mkdir(parents=True)
    (folder / "libri/1/2/1-2-0.flac").write_bytes(encoded(chirp(0.01), "flac"))
    return {f"kaldi-{name}": among(name, kaldi, name) for name in kaldi} | {
        "fairseq": among("fairseq", fairseq, "a.tsv", "a.tsv"),
        "speechbrain": among("speechbrain", {"a.json": json.dumps({"u": entry, "v": entry})}, "a.json", "a.json"),
        "librispeech": among("libri", libri, *libri),
    }


def chats(folder):
    """It needs the `transformers` extra."""
    import transformers

    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=word_tokenizer(["a", "hi", "ho"]))
    turn = "{{ turn.role }}: {{ turn.content }} {{ turn.tool_calls | default([]) | tojson }} end "
    plain = f"{{{{ tools | tojson }}}}{{% for turn in messages %}}{turn}{{% endfor %}}"
    templates = cycle([plain, plain.replace("tool_calls", "other")])  # With and without a place for calls.
    call = {"type": "function", "function": {"name": "f", "arguments": {"a": 1}}}
    asked = {"role": "user", "content": [{"type": "text", "text": "hi"}]}
    answer = {"role": "assistant", "content": "ho", "weight": 1}
    records = [
        {"messages": [asked, {"role": "assistant", "tool_calls": [call]}, asked, answer], "tools": [call]},
        {"conversations": [{"from": "human", "value": "a"}, {"from": "function_call", "value": "{}"}], "tools": "[]"},
        {"instruction": "a", "input": "b", "output": "c", "history": [["d", "e"]], "system": "f"},
        {"chosen": [asked, answer], "rejected": [asked, answer | {"content": "no"}]},
    ]
    seeds = [json.dumps(each).encode() for each in records]
    return {"chat": ("chat.jsonl", seeds, lambda path: lw.read_chat(path, tokenizer, template=next(templates)), bytes)}


def saved(folder):
    """What lengthwise wrote itself. A store that is read at all must give the batches that it gave before."""
    rows = [{"x": np.arange(1 + n % 40), "label": n % 3, "name": str(n)} for n in range(300)]
    dataset = lw.from_rows(rows)
    os.environ["LENGTHWISE_CACHE"] = str(folder / "cache")

    def batches(dataset):
        loader = lw.Loader(dataset, lw.Padded("x"), max_tokens=999, keep="name")
        return [dataset.lengths().tolist(), *(batch["x"].tolist() for batch in loader)]

    def of_store(kind, pattern, **options):
        dataset.save(folder / kind, shard_bytes=20_000)
        path, expected = min((folder / kind).glob(pattern)), batches(lw.load(folder / kind, **options))

        def read(_):
            shutil.rmtree(folder / "cache", ignore_errors=True)
            assert batches(lw.load(folder / kind, **options)) == expected
            return []

        return path, [path.read_bytes()], read, bytes

    def unchecked(path):
        """As a large local store is opened: its values may be wrong, but no kernel may stray."""
        with mock.patch.object(reader, "_SUMMED_ON_OPEN", 0), suppress(UnicodeDecodeError):
            batches(lw.load(path.parent))
        return []

    def resumed(path):
        loader = lw.Loader(dataset, lw.Padded("x"), max_tokens=999)
        loader.load_state_dict(json.loads(path.read_text("latin-1")))
        return loader

    loader = lw.Loader(dataset, lw.Padded("x"), max_tokens=999)
    next(iter(loader))
    lw.Vocab.build("char", "abé").save(folder / "vocab.json")
    shard, seeds, _, _ = of_store("large", "*.arrow")
    vocab = (folder / "vocab.json").read_bytes()
    streamed = {name: of_store(name, f"*.{name}", cache_bytes=10**8) for name in ("arrow", "outline", "index")}
    return streamed | {
        "store": of_store("store", "manifest.json"),
        "large": (shard, seeds, unchecked, lambda data: data.ljust(len(seeds[0]), b"\0")[: len(seeds[0])]),
        "vocab": ("vocab.json", [vocab], lambda path: lw.from_rows([{"a": "ab"}], text="a", vocab=path), bytes),
        "state": ("state.json", [json.dumps(loader.state_dict()).encode()], resumed, bytes),
    }


def is_refusal(error):
    """Whether we raised it on purpose. A ValueError of NumPy's or Python's own names no file and no way out."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    is_ours = "lengthwise" in last.filename and last.line.startswith("raise")
    return isinstance(error, OSError | json.JSONDecodeError) or (isinstance(error, ValueError) and is_ours)


def fuzz(kind, case, folder, seconds):
    name, seeds, read, finish = case
    rng, ends, path, deadline = random.Random(), Counter(), folder / name, monotonic() + seconds
    path.parent.mkdir(exist_ok=True)
    while monotonic() < deadline:
        data = finish(changed(rng.choice(seeds), rng))
        path.unlink(missing_ok=True)  # A store's old file may still be mapped.
        path.write_bytes(data)
        faulthandler.dump_traceback_later(SLOW_SECONDS * (1 if ends.total() > 50 else 5), exit=True)
        try:
            list(read(path))
            ends["read"] += 1
        except Exception as error:
            if is_refusal(error):
                ends["refused"] += 1
                continue
            frames = traceback.extract_tb(error.__traceback__)
            frames = [each for each in frames if "lengthwise" in each.filename] or frames
            fault = f"{type(error).__name__} at {Path(frames[-1].filename).name}:{frames[-1].lineno}"
            ends[fault] += 1
            if ends[fault] == 1:
                (FOUND / f"{kind} {fault}").write_bytes(data)
                (FOUND / f"{kind} {fault}.log").write_text(traceback.format_exc(), errors="replace")
    faulthandler.cancel_dump_traceback_later()
    print(kind, dict(ends), flush=True)


if __name__ == "__main__":
    faulthandler.enable()
    warnings.simplefilter("ignore")
    if os.environ.get("LENGTHWISE_FENCE"):
        import fence

        fence.put_up()
    FOUND.mkdir(exist_ok=True)
    work = Path(tempfile.mkdtemp(dir=FOUND)).absolute()  # After a crash, its last input is still there.
    known = cases(work) | corpora(work) | chats(work) | saved(work)
    for kind in sys.argv[2:] or known:
        fuzz(kind, known[kind], work, float(sys.argv[1]))
