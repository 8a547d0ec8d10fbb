"""python -m benchmarks [GROUP ...] [--size small usual large] [--only TEXT]"""

import argparse
import importlib
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import harness

GROUPS = [
    "batches",
    "options",
    "planner",
    "text",
    "datasets",
    "feeding",
    "speech",
    "effects",
    "sensors",
    "time_series",
    "frames",
    "tfrecord",
    "commands",
    "gpu",
]
SLOW = [
    "fine_tuning",
    "gpu_steps",
    "augmenting",
    "streaming",
    "scale",
    "quality",
]  # these take one size, and run only when named
SIZES = {"small": 0.1, "usual": 1, "large": 10}

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("groups", nargs="*", help=f"of {GROUPS + SLOW}; by default all but {SLOW}")
parser.add_argument("--size", nargs="+", choices=SIZES, default=list(SIZES))
parser.add_argument("--only", default="", help="run only the cases with this text in their name")
parser.add_argument("--plain-malloc", action="store_true", help="leave the allocator as it is (one group)")
args = parser.parse_args()

if len(args.groups) != 1:  # each group gets a fresh process, so that no library's threads slow the next
    runs = [
        subprocess.run([sys.executable, "-m", "benchmarks", group, "--only", args.only, "--size", *args.size])
        for group in args.groups or GROUPS
    ]
    sys.exit(max(run.returncode for run in runs))

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
if sys.platform == "linux":
    multiprocessing.set_start_method("fork")  # By default, each worker of a peer would get its rows as a pickled copy.
harness.only = args.only
harness.plain_malloc = args.plain_malloc
module = importlib.import_module(f"benchmarks.{args.groups[0]}")
for size in args.size if args.groups[0] in GROUPS else ["usual"]:
    print(f"\n## {args.groups[0]}, {size}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        module.run(SIZES[size], Path(folder))
