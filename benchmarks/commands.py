"""Start-up and every subcommand, each in a new process. Peak memory is that of the process."""

import os
import subprocess
import sys
from time import perf_counter

import soundfile

from benchmarks import inputs, sensors
from benchmarks.harness import figure, python, race, wanted

# The system's own figure for a child would include the memory of this process.
MAIN = """
import atexit, lengthwise.cli
atexit.register(lambda: print(open("/proc/self/status").read()))
lengthwise.cli.main()
"""


def command(*words, **env):
    """Its seconds and peak megabytes."""
    start = perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", MAIN, *map(str, words)], check=True, capture_output=True, text=True, env=os.environ | env
    )
    return perf_counter() - start, int(done.stdout.split("VmHWM:")[1].split()[0]) / 1e3


def run(scale, folder):
    text = inputs.write_lines(folder / "names.txt", inputs.names(100_000 * scale))
    (folder / "audio").mkdir()
    for number in range(int(100 * scale)):
        soundfile.write(folder / "audio" / f"{number}.flac", inputs.voice(3), 16000)
    traces, store = sensors.write(folder / "traces", int(100 * scale), 2000), folder / "store"
    for words in [
        ("prepare", "text", text, store, "--overwrite"),
        ("prepare", "audio", folder / "audio", folder / "a", "--features", "kaldi", "--overwrite"),
        ("prepare", "traces", traces, folder / "t", "--overwrite"),
        ("export", store, folder / "x.tfrecord"),
        ("prepare", "tfrecord", folder / "x.tfrecord", folder / "r", "--overwrite"),
        ("info", store),
        ("plan", store),
        ("verify", store),
        ("demo", text),
    ]:
        seconds, megabytes = min(command(*words) for _ in range(3))
        print(f"lengthwise {' '.join(words[: 1 + (words[0] == 'prepare')])}: {seconds:.2f} s, peak {megabytes:.0f} MB")
    first = f"import lengthwise as lw; next(iter(lw.Loader(lw.load({str(store)!r}), lw.NextToken(), max_tokens=4096)))"
    race(
        "First batch in a new process",
        lambda: python(first),
        {"import torch": lambda: python("import torch")},
        {"import torch": 1},
    )
    if scale == 1 and wanted("demo"):
        figure(
            "The demo with no compiled kernels, seconds",
            command("demo", NUMBA_CACHE_DIR=str(folder / "cache"))[0],
            at_most=15,
            form=".1f",
        )
