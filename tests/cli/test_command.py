import os
import re

import numpy as np
import pytest
import soundfile
from helpers import command, texts

import lengthwise as lw


def succeeds(*words, **options):
    done = command(*words, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_demo():
    shown = succeeds("demo")
    ours, shuffled = map(float, re.search(r"Padding: (.*)%, against (.*)%", shown).groups())
    assert ours < 5 < 40 < shuffled and "batches/s" in shown


def test_text_from_file_to_tfrecord_and_back(write, tmp_path):
    store, path = tmp_path / "s", write("a.csv", "id,name\n1,anna\n2,bo\n3,anna\n4,x\n")
    assert "Left out: 1 rows below min_length" in succeeds(
        "prepare", "text", path, store, "--column", 1, "--min-length", 2
    )
    shown = succeeds("info", store)
    assert all(part in shown for part in ("3 rows", "repeated rows: 1", "lengths 2 to 4", "'a', 'b'", "text='anna'"))
    assert "whole" in succeeds("verify", store)
    assert re.search(
        r"max_tokens=8 +length +2 +0.0%", succeeds("plan", store, "--max-tokens", 8, "--plot", tmp_path / "p.png")
    )
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    succeeds("export", store, tmp_path / "x", "--shards", 2)
    succeeds("prepare", "tfrecord", tmp_path / "x", tmp_path / "back")
    assert texts(lw.load(tmp_path / "back")) == ["anna", "bo", "anna"]
    succeeds("prepare", "text", write("b.txt", "on"), tmp_path / "val", "--vocab", store)
    assert lw.load(tmp_path / "val").vocab() == lw.load(store).vocab()


def test_audio_and_traces(write, tmp_path):
    soundfile.write(write("in/yes/a.wav", b""), np.zeros(8000), 8000)
    write("in/no/b.wav", "junk"), write("in/walk/a.csv", "t,x\n0,1\n0.1,2\n0.2,3\n")
    assert "Skipped: " in succeeds("prepare", "audio", tmp_path / "in", tmp_path / "a", "--n-mels", 20, "--skip-bad")
    assert lw.load(tmp_path / "a")[0]["audio"].shape == (101, 20)
    succeeds("prepare", "traces", tmp_path / "in", tmp_path / "t", "--rate", 20, "--time", 0)
    assert "1 samples after the last window" in succeeds(
        "export", tmp_path / "t", tmp_path / "w", "--window", 2, "--one-hot", "label"
    )
    assert [row["signal"].ravel().tolist() for row in lw.read_tfrecord(tmp_path / "w")] == [[1, 1.5], [2, 2.5]]
    assert "writes TFRecord" in command("export", tmp_path / "t", tmp_path / "w.jsonl").stderr


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (None, [], "There is no file"),
        ("", [], "no rows"),
        (b"caf\xe9", [], "--encoding"),
        ("a,b\n1,2\n", ["--column", "c"], "no column 'c'"),
    ],
)
def test_one_message_and_no_traceback(write, tmp_path, content, options, message):
    done = command(
        "prepare", "text", tmp_path / "a.txt" if content is None else write("a.txt", content), tmp_path / "s", *options
    )
    assert done.returncode == 1 and message in done.stderr and done.stderr.count("\n") == 1
    assert not (tmp_path / "s").exists()


def test_escapes_and_markup_print_as_text(tmp_path):
    nasty = "\x1b[31m[bold]$\\x$[/]\u202eé"
    lw.from_rows([{nasty: nasty, "id": nasty}], text=nasty, out=tmp_path / "s")
    shown = succeeds("info", tmp_path / "s", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    shown += succeeds("plan", tmp_path / "s", "--plot", tmp_path / "p.svg") + command("info", tmp_path / nasty).stderr
    assert "\x1b" not in shown and "\u202e" not in shown and shown.count("\\x1b[31m[bold]") >= 4
