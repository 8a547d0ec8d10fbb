"""Memory as the input grows, and an epoch from a cold disk."""

import gc
import os
from pathlib import Path
from time import perf_counter

import numpy as np
import soundfile

import lengthwise as lw
from benchmarks import inputs
from benchmarks.commands import command
from benchmarks.harness import figure, status, wanted


def growth(folder):
    lines = ("\n".join(inputs.names(10**6, 3.6)) + "\n").encode()
    for millions in (1, 10):
        (folder / "lines.txt").write_bytes(lines * millions)
        runs = [command("prepare", "text", folder / "lines.txt", folder / "text", "--overwrite") for _ in range(3)]
        seconds, megabytes = np.median(runs, axis=0)
        print(
            f"prepare text, {millions}M lines of {len(lines) // 10**6} bytes: {seconds:.2f} s, peak {megabytes:.0f} MB"
        )
    soundfile.write(folder / "clip.flac", inputs.voice(15), 16000)
    for hours in (2, 20):
        (folder / "clips.csv").write_text("path,text\n" + "clip.flac,some words\n" * 240 * hours)
        seconds, megabytes = command(
            "prepare", "audio", folder / "clips.csv", folder / "audio", "--features", "kaldi", "--overwrite"
        )
        print(f"prepare audio, {hours} hours: {seconds:.2f} s, peak {megabytes:.0f} MB")


def evict(files):
    gc.collect()  # pages that are still mapped would stay
    for file in files:
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def sequential(files):
    evict(files)
    start, buffer = perf_counter(), bytearray(4 << 20)
    for file in files:
        with file.open("rb", buffering=0) as opened:
            while opened.readinto(buffer):
                pass
    return perf_counter() - start


def cold_epoch(store, files, order):
    """Its seconds, and how far private memory rose after the first tenth."""
    evict(files)
    start = perf_counter()
    loader = lw.Loader(lw.load(store), lw.Padded("audio"), max_tokens=30_000, order=order)
    private = [status("RssAnon") for _ in loader]
    return perf_counter() - start, max(private) - max(private[: len(private) // 10])


def cold(folder, gigabytes, orders, free=None):
    """With `free`, ballast leaves only so many gigabytes of memory, and pages are evicted during the epoch."""
    for name, lengths in {"speech rows of 270 kB": (200, 1500), "rows of 3 kB": (4, 16)}.items():
        lengths = inputs.rng().integers(*lengths, int(4e8 / 320 / np.mean(lengths)))
        lw.concat([inputs.features(lengths, 80, None)[0]] * int(gigabytes / 0.4)).save(folder / "cold", overwrite=True)
        files = sorted((folder / "cold").glob("*.arrow"))
        size = sum(file.stat().st_size for file in files)
        evict(files)
        available = 1024 * int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0])
        ballast = np.ones(max(available - int(free * 1e9), 0) if free else 0, np.uint8)
        for order in orders:
            pairs = [(sequential(files), *cold_epoch(folder / "cold", files, order)) for _ in range(5)]
            disk, ours, grown = np.median(pairs, axis=0)
            title = f"Cold epoch, {size / 1e9:.1f} GB in {(available - ballast.nbytes) / 1e9:.0f} GB of memory, {name}"
            title += f", order={order}, share of {size / disk / 1e6:.0f} MB/s"
            figure(title, disk / ours, at_least=0.7 if order == "blocks" else None)
            figure("    private memory grew, MB", grown / 1e6, form=".0f")
        del ballast


def run(scale, folder):
    if wanted("growth"):
        growth(folder)
    if wanted("cold, in memory"):
        cold(folder, 4, ["blocks", "length"])
    if wanted("cold, beyond memory"):
        cold(folder, 12, ["blocks"], free=6)
