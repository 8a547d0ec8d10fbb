"""Run every example of the README and the manual, page by page, beside small files of the names that they use."""

import inspect
import json
import os
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import soundfile
from helpers import ROOT, need, python

import lengthwise as lw

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LIBRARIES = {
    "README": "torch transformers accelerate",
    "fine-tuning": "torch transformers accelerate",
    "batching": "torch",
    "tutorial": "torch",
    "migrating": "torch transformers datasets lhotse torchaudio",
    "frameworks": "torch lightning accelerate jax keras",
    "speech": "torch transformers",
    "scale": "ray fsspec",
}
RUN = """
import shlex, sys
from lengthwise.cli.commands import app

def sh(line):
    assert not app(shlex.split(line)[1:], standalone_mode=False)
"""


@pytest.fixture
def samples(write, tmp_path):
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("abcdeé"), random.integers(2, 12))) for _ in range(300)]
    for name in ("names.txt", "train.en", "train.de"):
        write(name, "\n".join(words))
    write("more_names.txt", "zoë\nada\n"), write("reviews.csv", "review,stars\ngood,5\nbad,1\nfine,5\n")
    turns = [[{"role": "user", "content": word}, {"role": "assistant", "content": word * 3}] for word in words[:40]]
    write("chats.jsonl", "\n".join(json.dumps({"messages": each}) for each in turns))
    write("pairs.jsonl", '{"prompt": "2+2?", "answer": "4"}\n')
    pyarrow.parquet.write_table(pa.table({"review": ["good"], "stars": [5]}), tmp_path / "reviews.parquet")
    soundfile.write(tmp_path / "a.wav", random.uniform(-0.1, 0.1, 16000), 16000)
    soundfile.write(write("noises/hum.flac", b""), random.uniform(-0.1, 0.1, 8000), 8000)
    write(
        "train.jsonl", "\n".join(json.dumps({"audio_filepath": "a.wav", "text": "hi", "speaker": n}) for n in range(5))
    )
    for name in [
        f"{side}_data/{label}/s{n}_1.csv" for side in ("train", "test") for label in ("run", "walk") for n in range(3)
    ]:
        write(name, "time,x\n" + "".join(f"{n / 100},{random.random()}\n" for n in range(900)))
    lines = [f"{n % 3},{('walk', 'sit')[n // 1200]},{random.normal():.3f},{random.normal():.3f}\n" for n in range(1800)]
    write("activities.csv", "subject,activity,x,y\n" + "".join(lines))
    hours = np.datetime64("2024-01-01T00:00") + np.arange(1000) * 60
    write("power.csv", "date,load,temperature\n" + "".join(f"{hour},{random.random()},7.5\n" for hour in hours))
    write("shapes.tsv", "".join("\t".join(map(str, [label, *random.normal(size=150)])) + "\n" for label in (1, 2)))
    write("ratings.csv", "user,item,rating,timestamp\n7,31,2.5,1260\n9,10,4.0,835\n7,12,3.0,1100\n")
    lw.from_rows([{"signal": np.ones((200, 3), np.float32), "label": "run"}] * 2, label="label").save(
        tmp_path / "traces"
    )
    lw.from_rows([{"image_raw": bytes(80)}]).to_tfrecord(tmp_path / "theirs.tfrecord")
    return tmp_path


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text(encoding="utf-8")], ids=lambda page: page.stem
)
def test_examples_run(page, samples):
    for library in LIBRARIES.get(page.stem, "").split():
        need(library)
    code, text = RUN, page.read_text(encoding="utf-8")
    for kind, block in re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL):
        commands = [f"sh({line!r})\n" for line in block.splitlines() if line.startswith("lengthwise")]
        code += block if kind == "python" else "".join(commands)
    env = os.environ | {"LENGTHWISE_CACHE": str(samples / "cache")}
    printed = python(code + "print('ran to the end')", cwd=samples, env=env).stdout
    assert printed.endswith("the end\n")
    for shown in re.findall(r"```\n\n```text\n(.*?)```", text, re.DOTALL):
        assert shown in printed


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            path = page.parent / (target or page.name)
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE) if anchor else []
            assert path.exists() and (
                not anchor or anchor in [re.sub(r"[^\w-]", "", each.lower().replace(" ", "-")) for each in headings]
            )


def test_every_public_name_is_in_the_api_page():
    text = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in lw.__all__ if not re.search(rf"\b{name}\b", text)] == []


def test_every_option_is_described():
    """In its own docstring, in one that this points to, or in the page's table of those that layouts share."""
    shared = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/api.md").read_text(encoding="utf-8"), re.MULTILINE)

    def described(name, seen=()):
        text = getattr(lw, name).__doc__
        others = set(re.findall(r"`(Loader|read_text|read_traces|read_with|from_rows)`", text)) - {name, *seen}
        return text + "".join(described(other, (name, *seen)) for other in others)

    missing = [
        (name, option)
        for name in set(lw.__all__) - {"Column", "Dataset", "Step", "Vocab"}  # Users do not make these.
        for option in set(inspect.signature(getattr(lw, name)).parameters) - {"path", "dataset"}
        if not re.search(rf"\b{option}\b", described(name) + "".join(shared))
    ]
    assert missing == []
