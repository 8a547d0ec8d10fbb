import ast
import os
import shutil
import signal
import subprocess
import sys

import pytest
from helpers import ROOT, linux_only, python

import lengthwise as lw

SOURCE = ROOT / "src" / "lengthwise"
MAY_IMPORT = {
    "base": set(),
    "data": {"base"},
    "signal": {"base", "data"},
    "formats": {"base", "data", "signal"},
    "plan": {"base"},
    "batch": {"base", "data", "signal", "plan"},
    "feed": {"base", "data", "plan", "batch"},
    "hf": {"base", "data", "plan", "batch", "feed"},
    "cli": {"base", "data", "signal", "formats", "plan", "batch", "feed"},
}
SHORTHAND = "dataset.py", "lengthwise.formats.tfrecord"  # `Dataset.to_tfrecord` calls the format's writer.


def test_data_flows_one_way():
    assert {path.parent.name for path in SOURCE.glob("*/__init__.py")} == MAY_IMPORT.keys()
    for path in SOURCE.glob("*/**/*.py"):
        stage = path.relative_to(SOURCE).parts[0]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{path} has a relative import"
                for module in [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]:
                    package, other, *_ = *module.split("."), "the top file"
                    if (path.name, module) == SHORTHAND:
                        continue
                    assert package != "lengthwise" or other in MAY_IMPORT[stage] | {stage}, f"{path} imports {module}"


def test_a_first_batch_loads_no_framework(write):
    code = """
import sys, lengthwise as lw
next(iter(lw.Loader(lw.read_text(sys.argv[1], out=sys.argv[1] + ".store"), lw.NextToken(), max_tokens=64)))
print(*{"torch", "jax", "tensorflow", "pandas", "ray", "matplotlib", "soundfile", "rich"} & sys.modules.keys())
"""
    assert python(code, write("a.txt", "ab\nc\n")).stdout.strip() == ""


def test_looking_at_a_store_loads_no_numba(write, tmp_path):
    lw.read_text(write("a.txt", "ab\nc\nab\n"), out=tmp_path / "s", shard_bytes=1)
    code = "import atexit, sys; atexit.register(lambda: print('numba' in sys.modules)); import lengthwise.cli"
    code += "; lengthwise.cli.main()"
    for words in (["--help"], ["verify", tmp_path / "s"], ["info", tmp_path / "s"]):
        assert python(code, *words).stdout.endswith("False\n")


def test_every_public_name_is_there():
    assert [getattr(lw, name).__name__ for name in lw.__all__] == lw.__all__ == dir(lw)


@linux_only
def test_an_install_with_nowhere_to_cache_kernels(tmp_path):
    shutil.copytree(SOURCE, tmp_path / "lengthwise", ignore=shutil.ignore_patterns("__pycache__"))
    for folder in list((tmp_path / "lengthwise").rglob("__init__.py")):
        (folder.parent / "__pycache__").touch()  # a file in the way stops even root
    env = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}
    env |= {"PYTHONPATH": str(tmp_path), "HOME": "/dev/null", "XDG_CACHE_HOME": "/dev/null"}
    code = """
import lengthwise as lw
from lengthwise.batch.copy import copy_rows
batch = next(iter(lw.Loader(lw.from_rows([{"x": [4]}]), batch_size=1)))
print(lw.__file__, copy_rows.real().stats.cache_path, batch["x"])
"""
    assert python(code, env=env).stdout.split() == [str(tmp_path / "lengthwise" / "__init__.py"), "None", "[[4]]"]


def run_again(paths, cache, **env):
    words = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", *(f"tests/{path}" for path in paths)]
    env = os.environ | env | {"NUMBA_CACHE_DIR": str(cache)}
    done = subprocess.run(words, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]


def test_kernels_stay_in_bounds(tmp_path):
    readers = [f"formats/test_{name}.py" for name in ("text", "tfrecord", "traces")]
    paths = ["batch", "plan/test_promises.py", "plan/test_kernels.py", "features", *readers]
    run_again(paths, tmp_path, NUMBA_BOUNDSCHECK="1", LENGTHWISE_FENCE="1")


@linux_only
@pytest.mark.parametrize(("length", "width", "is_bad"), [(300, 300, False), (301, 301, True), (300, 299, True)])
def test_the_fence_catches_a_bad_copy_between_addresses(length, width, is_bad):
    code = """
import sys, fence, numpy as np
from lengthwise.data.column import _copy_end_to_end
fence.put_up()
row, out = np.ones(300, np.uint8), np.empty(int(sys.argv[2]), np.uint8)
_copy_end_to_end(np.array([row.ctypes.data]), np.array([0, int(sys.argv[1])]), out.ctypes.data)
"""
    assert python(code, length, width, check=False, cwd=ROOT / "tests").returncode == -signal.SIGSEGV * is_bad


def test_a_processor_without_crc_or_float16_instructions(tmp_path):
    paths = ["batch/test_layouts.py::test_float16_matches_numpy_bit_for_bit", "formats/test_tfrecord.py"]
    run_again(paths, tmp_path, NUMBA_CPU_NAME="generic")
