"""Forecast a day of hourly readings from the four days before it: python forecast.py TABLE [EPOCHS]

TABLE has a date and some channels on each line, as the electricity transformer data (Zhou et al., 2021) does.
"""

import sys

import torch
import torch.nn.functional as F

import lengthwise as lw

if not sys.argv[1:]:
    sys.exit(__doc__)

PAST, FUTURE = 96, 24
epochs = int(sys.argv[2]) if sys.argv[2:] else 5
train, test = lw.read_traces(sys.argv[1]).split_time(0.8, context=PAST)
layout = lw.Forecast("signal", PAST, FUTURE)
options = {"batch_size": 64, "transform": lw.Normalize(train, "signal"), "output": "torch"}
loader = lw.Loader(train, layout, **options)

torch.manual_seed(0)
linear = torch.nn.Linear(PAST, FUTURE)
optimizer = torch.optim.AdamW(linear.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.005, total_steps=epochs * len(loader))


def model(past):
    """One linear map serves every channel, around the level that the channel had."""
    level = past.mean(1, keepdim=True)
    return linear((past - level).mT).mT + level


def last_day(past):
    return past[:, -FUTURE:]


for _ in range(epochs):
    for batch in loader:
        optimizer.zero_grad()
        F.mse_loss(model(batch["past"]), batch["future"]).backward()
        optimizer.step()
        schedule.step()

with torch.no_grad():
    for name, predict in ("the model", model), ("repeating the last day", last_day):
        errors = [predict(batch["past"]) - batch["future"] for batch in lw.Loader(test, layout, **options)]
        print(f"mean squared error of {name}: {torch.cat(errors).square().mean():.3f}")
