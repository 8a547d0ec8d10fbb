import json
import math
import re
import subprocess
import sys

import pytest
from helpers import ROOT, need

need("torch")


def example(name, *args):
    done = subprocess.run([sys.executable, ROOT / "examples" / name, *map(str, args)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", ["char_model.py", "bengio_mlp.py"])
def test_the_name_models_learn(write, name):
    names = [
        a + b + c
        for a in ("saint-", "mont", "val", "la ")
        for b in ("ro", "mi", "bel", "car")
        for c in ("ville", "sac", "y")
    ]
    shown = example(name, write("names.txt", "\n".join(names * 40)), 8)
    assert float(re.findall(r"loss (\S+)", shown)[-1]) < math.log(3) and sum(repr(name) in shown for name in names) > 2


def test_the_fine_tune_lowers_the_loss(write, pretrained):
    need("transformers"), pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    records = [{"instruction": f"Count to {n}.", "output": f"Arr, {n} it be, matey!"} for n in range(40)]
    shown = example("fine_tune.py", write("chats.json", json.dumps(records)), 2)
    before, after = map(float, re.search(r"loss: (\S+) before, (\S+) after", shown).groups())
    assert after < 0.7 * before


def test_the_transducer_learns(data):
    need("torchaudio")
    assert float(re.search(r"clips: (.*)%", example("transducer.py", data / "fsdd"))[1]) >= 80


def test_the_activity_classifier_beats_chance(data):
    assert float(re.search(r"subject: (.*)%", example("activities.py", data / "wisdm-watch"))[1]) > 2 * 100 / 6


def test_the_forecast_beats_repeating_the_last_day(data):
    model, repeated = re.findall(r": ([\d.]+)$", example("forecast.py", data / "ett/ETTh1.csv"), re.MULTILINE)[-2:]
    assert float(model) < 0.9 * float(repeated)


def test_the_placement_classifier_beats_chance(data):
    assert float(re.search(r"participants: (.*)%", example("phone_placement.py", data / "ubicomp13"))[1]) > 2 * 100 / 6
