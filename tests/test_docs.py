"""Every example, and every Python block of the README and the manual, runs without a warning."""

import doctest
import os
import pkgutil
import re
import subprocess
import sys
from importlib import import_module
from io import BytesIO
from pathlib import Path
from zipfile import Path as ZipPath
from zipfile import ZipFile

import pytest

import ratioopt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = sorted((ROOT / "examples").glob("*.py"))


def code_of(path):
    """An example, or the Python blocks of a page apart from those that include an example."""
    text = path.read_text(encoding="utf-8")
    if path.name.endswith(".py"):
        return text
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.S | re.M)
    return "\n".join(block for block in blocks if not block.startswith("--8<--"))


def released_code():
    """The programs of past releases, each once, apart from those that today's manual still has."""
    seen = {"", *map(code_of, PAGES + EXAMPLES)}
    for path in sorted((ROOT / "tests/fixtures").glob("*-manual.zip")):
        manual = ZipFile(BytesIO(path.read_bytes()))
        for name in manual.namelist():
            if (
                name.endswith((".py", ".md"))
                and (code := code_of(ZipPath(manual, name))) not in seen
            ):
                seen.add(code)
                yield pytest.param(code, id=f"{path.stem}/{name}")


def run(code, folder):
    (script := folder / "program.py").write_text(code, "utf-8")
    environment = os.environ | {"MPLBACKEND": "Agg"}
    command = [sys.executable, "-W", "error::UserWarning", "-W", "error::RuntimeWarning", script]
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.manual
@pytest.mark.parametrize("path", [*filter(code_of, EXAMPLES + PAGES)], ids=lambda path: path.name)
def test_the_manual_and_the_examples_run(path, tmp_path):
    run(code_of(path), tmp_path)


@pytest.mark.released
@pytest.mark.parametrize("code", [*released_code()])
def test_the_released_manual_and_examples_run_unchanged(code, tmp_path):
    run(code, tmp_path)


def test_docstrings():
    names = [module.name for module in pkgutil.walk_packages(ratioopt.__path__, "ratioopt.")]
    outcomes = [doctest.testmod(import_module(name)) for name in names]
    assert (
        sum(outcome.failed for outcome in outcomes)
        == 0
        < sum(outcome.attempted for outcome in outcomes)
    )
