"""Race some functions against each other, and print times, ratios and peak memory. Memory needs Linux."""

import ctypes
import gc
import os
import subprocess
import sys
from collections import deque
from pathlib import Path
from statistics import median
from time import perf_counter, sleep

import pyarrow as pa

only, plain_malloc = "", False
_SECONDS = 0.3  # For each contestant. The slowest sets the number of trials, which is the same for all.
_TURNS = 3


def keep_freed_memory():
    """By default glibc gives large blocks back at once, and peers that allocate each batch lose 5x to page faults."""
    trim_threshold, mmap_threshold = -1, -3
    ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
    ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


def wanted(name):
    return only.lower() in name.lower()


def real_data(name):
    """A public data set under LENGTHWISE_DATA, or None."""
    path = Path(os.environ.get("LENGTHWISE_DATA", "data"), name)
    if not path.exists():
        print(f"(no {name} under LENGTHWISE_DATA: its cases are left out)")
    return path if path.exists() else None


def drain(batches):
    deque(batches, maxlen=0)


def status(field):
    return 1024 * int(
        next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field)).split()[1]
    )


def peak_bytes(function):
    """How far the resident memory rises, mapped files included."""
    gc.collect()
    pa.default_memory_pool().release_unused()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    function()
    return max(status("VmHWM") - before, 0)


def python(code):
    """Run code in a new process, and give what it printed."""
    return subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout


def _settle():
    """Wait for what the last contestant left behind: unwritten files, and worker processes that are still exiting."""
    os.sync()
    for _ in range(150):
        if Path("/proc/loadavg").read_text().split()[3].startswith("1/"):  # nothing but this is running
            return
        sleep(0.02)


def _timed(function):
    start = perf_counter()
    function()
    return perf_counter() - start


def _shown(seconds):
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.3g} {unit}"


def medians(functions):
    """The median time of each, after one call to warm up. They take turns, so that a slow spell hits all alike."""
    firsts = [_timed(function) for function in functions]
    slowest = max(_timed(function) if first < 1 else first for function, first in zip(functions, firsts))
    trials = min(max(round(_SECONDS / _TURNS / slowest), 1), 100)
    times = [[] for _ in functions]
    for _ in range(_TURNS):
        for found, function in zip(times, functions):
            _settle()
            found += [_timed(function) for _ in range(trials)]
    return [median(found) for found in times]


def race(name, ours, peers=None, targets=None, per=1):
    """Print the median time of each, over `per`, and return ours. `targets` maps a peer to the ratio that we aim for.

    A peer may be a list of settings, of which the fastest counts, or (function, per) if it does less work.
    """
    if not wanted(name):
        return None
    if not plain_malloc:
        keep_freed_memory()  # for each race, since a library may have set it otherwise
    entries = [("", ours, per)]
    for peer, settings in (peers or {}).items():
        for each in settings if isinstance(settings, list) else [settings]:
            entries.append((peer, *each) if isinstance(each, tuple) else (peer, each, per))
    times = medians([function for _, function, _ in entries])
    seconds = [time / count for time, (*_, count) in zip(times, entries)]
    print(f"{name}: {_shown(seconds[0])}, peak {peak_bytes(ours) / 1e6:.0f} MB")
    for peer in peers or {}:
        best = min((at for at, entry in enumerate(entries) if entry[0] == peer), key=seconds.__getitem__)
        ratio, target = seconds[best] / seconds[0], (targets or {}).get(peer)
        verdict = (
            f"  target {target:.3g}x {'met' if ratio >= target else 'MISSED'}"
            if target
            else "  SLOWER" * (ratio < 0.95)
        )
        memory = f", peak {peak_bytes(entries[best][1]) / 1e6:.0f} MB" if times[best] < 2 else ""
        print(f"    {ratio:7.2f}x  {peer}: {_shown(seconds[best])}{memory}{verdict}", flush=True)
    return seconds[0]


def figure(name, value, at_most=None, at_least=None, form=".1%"):
    """Print a figure that is not a time."""
    bound = at_least if at_most is None else at_most
    met = bound is None or (value >= at_least if at_most is None else value <= at_most)
    verdict = "" if bound is None else f"  target {bound:{form}} {'met' if met else 'MISSED'}"
    print(f"{name}: {value:{form}}{verdict}", flush=True)
