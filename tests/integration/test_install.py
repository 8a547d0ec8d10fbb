import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, linux_only, need


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@linux_only
@pytest.mark.parametrize("how", ["wheel", "git"])
def test_the_demo_runs_in_an_empty_environment(tmp_path, how):
    need("build")
    source = tmp_path / "source"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    if how == "wheel":
        run(sys.executable, "-m", "build", "--wheel", source)
    else:
        for words in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "Test"],
        ):
            run("git", *words, cwd=source)
    run(sys.executable, "-m", "venv", tmp_path / "env")
    run(
        tmp_path / "env/bin/pip",
        "install",
        next(source.glob("dist/*.whl")) if how == "wheel" else f"git+{source.as_uri()}",
    )
    shutil.rmtree(source)
    assert "Padding saved" in run(tmp_path / "env/bin/lengthwise", "demo", cwd=tmp_path)


def test_a_notebook(tmp_path):
    nbformat = need("nbformat")
    code = """
import lengthwise as lw
rows = lw.from_rows(({"x": [n] * n} for n in range(1, 9)), out="store", progress=True)
print(sum(batch["x_lengths"].sum() for batch in lw.Loader(rows, max_tokens=16, threads=2, transform=lambda b, _: b)))
"""
    book = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    need("nbclient").NotebookClient(book, resources={"metadata": {"path": str(tmp_path)}}).execute()
    assert "".join(output.get("text", "") for output in book.cells[0].outputs).strip() == "36"
