"""Reading and aligning sensor traces."""

from functools import partial

import numpy as np
import polars as pl

import lengthwise as lw
from benchmarks import inputs
from benchmarks.harness import race, real_data
from benchmarks.with_pandas import with_pandas
from lengthwise.base.checks import cores


def write(folder, recordings, samples):
    random = inputs.rng()
    for number in range(recordings):
        place = folder / f"class{number % 4}"
        place.mkdir(parents=True, exist_ok=True)
        for sensor, step in [("accelerometer", 10), ("gyroscope", 20)]:
            count = samples * 10 // step
            times = 1_700_000_000_000 + step * np.arange(count) + random.integers(0, 3, count)
            values = dict(zip("xyz", random.standard_normal((3, count))))
            pl.DataFrame({"time_ms": times} | values).write_csv(place / f"{number}_{sensor}.csv", float_precision=6)
    return folder


def write_ts(path, count):
    random = inputs.rng()
    series = (random.standard_normal(size).round(5).tolist() for size in random.integers(100, 600, int(count)))
    return inputs.write_lines(
        path, ["@classLabel true a", "@data", *(f"{str(each)[1:-1]}:a".replace(" ", "") for each in series)]
    )


def run(scale, folder):
    for name, recordings, samples in [("many small", int(300 * scale), 400), ("a few large", 4, int(300_000 * scale))]:
        place = write(folder / name, recordings, samples)
        for rate in (100, 25):
            peers = {
                "pandas and np.interp": lambda place=place, rate=rate: with_pandas(place, rate, "c", 1),
                "the same, on threads or pyarrow": [
                    lambda place=place, rate=rate, how=how: with_pandas(place, rate, *how)
                    for how in [("c", cores()), ("pyarrow", 1), ("pyarrow", cores())]
                ],
            }
            if rate < 100:  # those two alias
                peers["the same, filtered"] = [partial(with_pandas, place, 100, "c", n, rate) for n in (1, cores())]
            title = f"Align {name} CSV files at {rate} Hz"
            race(
                title,
                lambda place=place, rate=rate: lw.read_traces(place, rate),
                peers,
                {"pandas and np.interp": 3} if rate == 100 else {},
            )
    path = (real_data("uea-ts/PLAID/PLAID_TRAIN.ts") if scale == 1 else None) or write_ts(folder / "a.ts", 500 * scale)

    def by_hand():
        lines = [line for line in path.read_text().splitlines() if line and line[0] not in "#@"]
        return [np.array(line.split(":")[0].split(","), np.float32) for line in lines]

    race("UEA .ts", lambda: lw.read_traces(path), {"NumPy by hand": by_hand})
    if scale == 1 and (walks := real_data("ubicomp13/train_data")):

        def aligned(file):
            records = np.fromfile(file, ">i8,u1,(3,)>f4")
            parts = [records[records["f1"] == sensor] for sensor in (1, 2, 3)]
            grid = np.arange(max(part["f0"][0] for part in parts), min(part["f0"][-1] for part in parts), 1e7)
            return np.stack(
                [np.interp(grid, part["f0"], part["f2"][:, axis]) for part in parts for axis in range(3)], 1
            )

        files = sorted(walks.rglob("*.out"))
        race("Cambridge .out", lambda: lw.read_traces(files, 100), {"NumPy by hand": lambda: list(map(aligned, files))})
