"""Each writer is killed at random moments, and runs out of disk."""

import pytest
from helpers import linux_only, python

pytestmark = linux_only

SETUP = """
import os, random, resource, signal, sys, time
import numpy as np, lengthwise as lw

folder, kind = sys.argv[1:]
path = folder + "/out"
versions = [lw.from_rows({"x": np.full(300, mark)} for _ in range(count)) for mark, count in [(1, 200), (2, 300)]]
for number in range(2):
    open(f"{folder}/{number}.txt", "w").write(f"{'ab'[number] * 300}\\n" * (4000 + 4000 * number))

def write(number):
    if kind == "save":
        versions[number].save(path, overwrite=True, shard_bytes=100_000)
    elif kind == "out":
        lw.read_text(f"{folder}/{number}.txt", out=path, overwrite=True, shard_bytes=1)
    else:
        versions[number].to_tfrecord(path, shards=3 if kind == "shards" else None)

def found():
    table = (lw.verify(path) if kind in ("save", "out") else lw.read_tfrecord(path)).to_arrow()
    return next(number for number, each in enumerate(whole + [table]) if each.equals(table))

whole = []
for number in range(2):
    start = time.perf_counter()
    write(number)
    seconds = time.perf_counter() - start
    whole.append((lw.load(path) if kind in ("save", "out") else lw.read_tfrecord(path)).to_arrow())
"""

KILL = """
random.seed(0)
seen = []
for _ in range(100):
    other = 1 - found()
    if not (child := os.fork()):
        while True:
            write(other)
            other = 1 - other
    time.sleep(random.uniform(0, 4 * seconds))
    os.kill(child, signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    seen.append(found())
write(0)
stages = [name for _, names, _ in os.walk(folder) for name in names if name.endswith(".partial")]
print(sorted(set(seen)), found(), stages)
"""

FULL = """
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
before = sorted(os.walk(folder))
for size in (0, 100, 10_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, -1))  # writes past this size fail, as on a full disk
    try:
        write(0)
    except OSError:
        print(found(), sorted(os.walk(folder)) == before)
"""

WRITERS = ["save", "out", "tfrecord", "shards"]


@pytest.mark.parametrize("kind", WRITERS)
def test_a_kill_leaves_the_old_or_the_new(tmp_path, kind):
    assert python(SETUP + KILL, tmp_path, kind).stdout.strip() == "[0, 1] 0 []"


@pytest.mark.parametrize("kind", WRITERS)
def test_a_full_disk_leaves_the_old(tmp_path, kind):
    assert python(SETUP + FULL, tmp_path, kind).stdout.splitlines() == ["1 True"] * 3
