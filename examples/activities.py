"""Tell what a person is doing from a watch: python activities.py FOLDER [EPOCHS]

FOLDER holds WISDM watch accelerometer files (Weiss, 2019), whose lines are subject, activity, x, y and z at 20 Hz.
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

import lengthwise as lw

if not sys.argv[1:]:
    sys.exit(__doc__)

epochs = int(sys.argv[2]) if sys.argv[2:] else 10
traces = lw.read_traces(sys.argv[1], rate=20, group=0, label=1)  # There is one row for each subject.
train, test = traces.select(slice(-1)), traces.select([-1])
normalize = lw.Normalize(train, "signal")
loader = lw.Loader(
    train,
    lw.Windows("signal", 100, 10, label="pure"),
    batch_size=64,
    weights=lw.Balance("label"),
    transform=[lw.TimeWarp(), lw.Scale(), normalize, lw.Jitter()],
    output="torch",
)

torch.manual_seed(0)
model = nn.Sequential(
    *(layer for width in (3, 32, 32) for layer in (nn.Conv1d(width, 32, 5, stride=2), nn.ReLU())),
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

windows = lw.Windows("signal", 100, 50, label="majority")
with torch.no_grad():
    held_out = lw.Loader(test, windows, batch_size=64, transform=normalize, output="torch")
    right = torch.cat([model(batch["signal"].mT).argmax(1) == batch["label"] for batch in held_out])
print(f"accuracy on {len(right)} windows of the held-out subject: {right.float().mean():.1%}")
