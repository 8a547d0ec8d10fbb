"""Aligning traces by hand. It stands alone, so that a script that imports it pays for nothing else."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import soxr


def with_pandas(folder, rate, engine, threads, down=None):
    """`down` is a lower rate to filter the result to."""

    def read(path):
        tables = [
            pd.read_csv(each, engine=engine).to_numpy(np.float64)
            for each in (path, str(path).replace("accelerometer", "gyroscope"))
        ]
        grid = np.arange(max(table[0, 0] for table in tables), min(table[-1, 0] for table in tables), 1000 / rate)
        channels = [np.interp(grid, table[:, 0], table[:, at]) for table in tables for at in (1, 2, 3)]
        signal = np.stack(channels, 1, dtype=np.float32)
        return soxr.resample(signal, rate, down) if down else signal

    paths = sorted(folder.rglob("*accelerometer.csv"))
    with ThreadPoolExecutor(threads) as pool:
        return list((pool.map if threads > 1 else map)(read, paths))
