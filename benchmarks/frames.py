"""Time series from frames, Parquet and arrays; event logs; and cuts in time."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl

import lengthwise as lw
from benchmarks import inputs
from benchmarks.harness import race


def long_tables(lines, folder):
    random = inputs.rng()
    activities = pl.Series(["walk", "run", "sit", "stand"]).gather(np.arange(lines) // 5000 % 4)
    columns = {"subject": random.integers(0, 50, lines), "activity": activities}
    frame = pl.DataFrame(columns | dict(zip("xyz", random.standard_normal((3, lines), np.float32))))
    frame.write_parquet(folder / "long.parquet")
    in_pandas = frame.to_pandas()

    def with_pandas(frame):
        values, labels = frame[list("xyz")].to_numpy(), pd.factorize(frame["activity"])[0]
        return [(values[rows], labels[rows]) for rows in frame.groupby("subject").indices.values()]

    def with_polars(frame):
        parts = frame.with_columns(pl.col("activity").cast(pl.Categorical).to_physical()).partition_by("subject")
        return [(part["x", "y", "z"].to_numpy(order="c"), part["activity"].to_numpy()) for part in parts]

    read = partial(lw.read_traces, rate=20, group="subject", label="activity")
    race(f"A pandas frame of {lines:,} lines", partial(read, in_pandas), {"pandas": partial(with_pandas, in_pandas)})
    race(f"A Polars frame of {lines:,} lines", partial(read, frame), {"Polars": partial(with_polars, frame)})
    peers = {
        "pandas": lambda: with_pandas(pd.read_parquet(folder / "long.parquet")),
        "Polars": lambda: with_polars(pl.read_parquet(folder / "long.parquet")),
    }
    race(f"Parquet of {lines:,} lines", partial(read, folder / "long.parquet"), peers)

    traces = read(frame)
    rows = [(row["signal"], row["label"]) for row in traces]
    peers = {"slices": lambda: [np.split(each, [len(each) * 4 // 5]) for row in rows for each in row]}
    race("split_time", partial(traces.split_time, 0.8), peers)


def series(count, folder):
    values = inputs.rng().standard_normal((count, 150), np.float32)
    table = pl.DataFrame({"label": np.arange(count) % 5}).hstack(pl.DataFrame(values))
    table.write_csv(folder / "series.tsv", separator="\t", include_header=False, float_precision=5)
    peers = {
        "np.loadtxt": partial(np.loadtxt, folder / "series.tsv", np.float32),
        "Polars": lambda: pl.read_csv(folder / "series.tsv", separator="\t", has_header=False).to_numpy(order="c"),
    }
    race(f"{count:,} series, one a line", partial(lw.read_traces, folder / "series.tsv", series="rows", label=0), peers)
    np.savez(folder / "series.npz", x=np.stack([values] * 3, 1), y=np.arange(count) % 5)
    peers = {"NumPy by hand": lambda: np.load(folder / "series.npz")["x"].swapaxes(1, 2).copy()}
    race(f"{count:,} series in an array", partial(lw.read_traces, folder / "series.npz", time=2, label="y"), peers)


def events(count, folder):
    random = inputs.rng()
    columns = {"user": random.zipf(1.2, count) % (count // 50), "item": random.integers(0, 10**5, count)}
    frame = pl.DataFrame(columns | {"rating": random.random(count), "time": random.integers(0, 10**9, count)})
    frame.write_csv(folder / "events.csv")
    read = partial(lw.from_arrow, folder / "events.csv")
    race(f"from_arrow, a CSV file of {count:,} events", read, {"Polars": partial(pl.read_csv, folder / "events.csv")})
    peers = {
        "Polars": [
            lambda: frame.sort("time", maintain_order=True).group_by("user", maintain_order=True).agg(pl.all()),
            lambda: frame.group_by("user", maintain_order=True).agg(pl.all().sort_by("time", maintain_order=True)),
        ]
    }
    race("group_by", partial(read().group_by, "user", order="time"), peers)


def run(scale, folder):
    long_tables(int(1_000_000 * scale), folder)
    series(int(5000 * scale), folder)
    events(int(500_000 * scale), folder)
