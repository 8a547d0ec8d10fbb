"""Tell where a walker carries the phone: python phone_placement.py TRACES [EPOCHS]

TRACES holds the Cambridge walk traces (Brajdic and Harle, UbiComp 2013), in one folder per class.
"""

import sys

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import lengthwise as lw

if not sys.argv[1:]:
    sys.exit(__doc__)

epochs = int(sys.argv[2]) if sys.argv[2:] else 8
channels = [f"{sensor}.{axis}" for sensor in ("accelerometer", "gyroscope") for axis in "xyz"]
traces = lw.read_traces(f"{sys.argv[1]}/**/p*_*", rate=50, pattern="{label}/{subject}.*", channels=channels)
traces = traces.map(lambda row: {"signal": np.array_split(row["signal"], 3)[1]})  # the walk, without the wait around it
train, test = traces.split(0.7, seed=0, group="subject")  # no participant is on both sides
options = {"keep": ["label"], "transform": lw.Normalize(train, "signal"), "batch_size": 64, "output": "torch"}
loader = lw.Loader(train, lw.Windows("signal", 128, 16, random_offset=True), weights=lw.Balance("label"), **options)

torch.manual_seed(0)
model = nn.Sequential(
    *(layer for width in (len(channels), 32, 32) for layer in (nn.Conv1d(width, 32, 5, stride=2), nn.ReLU())),
    nn.AdaptiveAvgPool1d(1),
    nn.Flatten(),
    nn.Linear(32, len(traces.vocab("label"))),
)
optimizer = torch.optim.AdamW(model.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.005, total_steps=epochs * len(loader))

for _ in range(epochs):
    for batch in loader:
        optimizer.zero_grad()
        F.cross_entropy(model(batch["signal"].mT), batch["label"]).backward()
        optimizer.step()
        schedule.step()

with torch.no_grad():
    held_out = lw.Loader(test, lw.Windows("signal", 128, 16), **options)
    right = torch.cat([model(batch["signal"].mT).argmax(1) == batch["label"] for batch in held_out])
people = len({row["subject"] for row in test})
print(f"accuracy on {len(right)} windows of {people} held-out participants: {right.float().mean():.1%}")
