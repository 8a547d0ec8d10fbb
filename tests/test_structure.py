import ast
import os
import shutil
import subprocess
import sys

from helpers import ROOT, linux_only, python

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
print(lw.__file__, copy_rows.stats.cache_path, next(iter(lw.Loader(lw.from_rows([{"x": [4]}]), batch_size=1)))["x"])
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
    run_again(paths, tmp_path, NUMBA_BOUNDSCHECK="1")


def test_a_processor_without_crc_or_float16_instructions(tmp_path):
    paths = ["batch/test_layouts.py::test_float16_matches_numpy_bit_for_bit", "formats/test_tfrecord.py"]
    run_again(paths, tmp_path, NUMBA_CPU_NAME="generic")
