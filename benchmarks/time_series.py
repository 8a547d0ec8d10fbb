"""Long tables, forecasts, labels of windows, and the transforms of signals."""

from itertools import islice

import numpy as np
import pandas as pd
import polars as pl
import torch
from torch.utils.data import DataLoader

import lengthwise as lw
from benchmarks import inputs
from benchmarks.harness import drain, figure, python, race, wanted

PEAK = """
import lengthwise as lw
from benchmarks.harness import status
lw.read_traces({path!r}, 20, group="subject", label="activity", out={out!r}, overwrite=True)
print(status("VmHWM"))
"""


def write_long(path, lines, subjects):
    random = inputs.rng()
    activities = pl.Series(["walk", "run", "sit", "stand"]).gather(np.arange(lines) // (subjects * 200) % 4)
    columns = {"subject": random.integers(0, subjects, lines), "activity": activities}
    pl.DataFrame(columns | dict(zip("xyz", random.standard_normal((3, lines))))).write_csv(path, float_precision=4)
    return path


def grouping(path, name):
    def with_pandas(engine):
        types = {"activity": "category"} | dict.fromkeys("xyz", np.float32)
        frame = pd.read_csv(path, engine=engine, dtype=types)
        values, labels = frame[list("xyz")].to_numpy(), frame["activity"].cat.codes.to_numpy()
        return [(values[rows], labels[rows]) for rows in frame.groupby("subject").indices.values()]

    def with_polars():
        frame = pl.read_csv(path, schema_overrides={"activity": pl.Categorical} | dict.fromkeys("xyz", pl.Float32))
        parts = frame.partition_by("subject")
        return [(part["x", "y", "z"].to_numpy(order="c"), part["activity"].to_physical().to_numpy()) for part in parts]

    peers = {"pandas": [lambda: with_pandas("c"), lambda: with_pandas("pyarrow")], "Polars": with_polars}
    options = {"group": "subject", "label": "activity"}
    race(f"Group {name}", lambda: lw.read_traces(path, 20, **options), peers, {"pandas": 1})
    if wanted(title := f"Group {name} into a store"):
        out = path.with_suffix("")
        race(title, lambda: lw.read_traces(path, 20, out=out, overwrite=True, **options), peers)
        figure(
            "    MB at the peak of a new process",
            int(python(PEAK.format(path=str(path), out=str(out)))) / 1e6,
            form=".0f",
        )


class Pairs(torch.utils.data.Dataset):
    def __init__(self, values):
        self.values = values

    def __len__(self):
        return len(self.values) - 119

    def __getitem__(self, at):
        return {"past": self.values[at : at + 96], "future": self.values[at + 96 : at + 120]}


def forecasts(scale):
    values = inputs.rng().standard_normal((int(17_420 * scale), 7), np.float32)
    train, _ = lw.from_rows([{"signal": values}]).split_time(0.8)
    tensor = torch.from_numpy(train[0]["signal"])
    windows = tensor.unfold(0, 120, 1).mT

    def indexed(size):
        for rows in torch.randperm(len(windows)).split(size):
            yield windows[:, :96].index_select(0, rows), windows[:, 96:].index_select(0, rows)

    for size in 32, 256:
        ours = lw.Loader(train, lw.Forecast("signal", 96, 24), batch_size=size, output="torch")
        theirs = DataLoader(Pairs(tensor), size, shuffle=True)
        peers = {
            "DataLoader": lambda theirs=theirs: drain(theirs),
            "index_select": lambda size=size: drain(indexed(size)),
        }
        race(f"Forecast, {size} a batch", lambda ours=ours: drain(ours), peers, {"DataLoader": 5}, per=len(ours))


def windows(scale):
    random, count = inputs.rng(), int(500_000 * scale)
    values, labels = random.standard_normal((count, 3), np.float32), np.arange(count) // 700 % 6
    dataset = lw.from_rows([{"signal": values, "tags": labels}])
    views = [np.lib.stride_tricks.sliding_window_view(each, 100, 0)[::50] for each in (values, labels)]

    def by_hand():
        for rows in np.array_split(random.permutation(len(views[0])), len(loader)):
            votes = views[1][rows] + 6 * np.arange(len(rows))[:, None]
            yield (
                views[0][rows].swapaxes(1, 2),
                np.bincount(votes.ravel(), minlength=6 * len(rows)).reshape(-1, 6).argmax(1),
            )

    loader = lw.Loader(dataset, lw.Windows("signal", 100, 50, label="majority"), batch_size=256)
    race("Windows with labels", lambda: drain(loader), {"NumPy by hand": lambda: drain(by_hand())}, per=len(loader))
    (batch,) = islice(loader, 1)
    signal, steps = batch["signal"], np.arange(100)

    def warped():
        for row in signal:
            places = np.interp(steps, np.linspace(0, 99, 6), np.exp(random.normal(0, 0.2, 6))).cumsum()
            yield np.stack([np.interp(places * 99 / places[-1], steps, channel) for channel in row.T], 1)

    for transform, peer in [
        (lw.Jitter(), lambda: signal + 0.03 * random.standard_normal(signal.shape, np.float32)),
        (lw.Scale(), lambda: signal * random.normal(1, 0.1, (len(signal), 1, 3)).astype(np.float32)),
        (lw.TimeWarp(), lambda: np.stack(list(warped()))),
    ]:
        race(
            type(transform).__name__,
            lambda each=transform: each({"signal": signal.copy()}, random),
            {"NumPy by hand": peer},
        )


def run(scale, folder):
    lines = min(int(10_000_000 * scale), 40_000_000)
    for subjects in 1000, 30_000:
        grouping(write_long(folder / "long.csv", lines, subjects), f"{lines:,} lines of {subjects:,} subjects")
    forecasts(scale)
    windows(scale)
