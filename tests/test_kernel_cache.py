"""Jobs that share a home folder share the cache of compiled kernels."""

import os
from concurrent.futures import ThreadPoolExecutor

from helpers import linux_only, python

PRELUDE = """
import sys, numpy as np
from lengthwise.formats.tokenize import _take as kernel

def run(dtype):
    return kernel(np.array([40000]).astype(dtype), np.zeros(1, np.int32)).tolist()
"""


def test_two_jobs_that_finish_compiling_at_once_keep_their_own_code(tmp_path):
    # Each waits, with its file written, until the other has come as far.
    racing = """
import os, pathlib, time
rename = os.replace
def together(*paths):
    pathlib.Path(sys.argv[2], sys.argv[1]).touch()
    while len(os.listdir(sys.argv[2])) < 2:
        time.sleep(0.01)
    rename(*paths)
os.replace = together
run(sys.argv[1])
"""
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    (tmp_path / "met").mkdir()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda dtype: python(PRELUDE + racing, dtype, tmp_path / "met", env=env), ["int16", "uint16"]))
    check = PRELUDE + "print(run('int16'), run('uint16'), sum(kernel.real().stats.cache_hits.values()))"
    assert python(check, env=env).stdout.strip() == "[-25536] [40000] 2"
    for file in (tmp_path / "cache").rglob("*.nbc"):
        file.write_bytes(file.read_bytes()[:999])
    assert python(check, env=env).stdout.strip() == "[-25536] [40000] 0"


@linux_only
def test_a_full_disk_stops_nothing(tmp_path):
    full = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (10, -1))
print(run("uint16"))
"""
    assert python(PRELUDE + full, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}).stdout.strip() == "[40000]"
    assert not list(tmp_path.rglob("*.nbc*"))
