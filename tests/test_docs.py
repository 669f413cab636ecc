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
RELEASED = {
    release: ZipFile(BytesIO((ROOT / f"tests/fixtures/{release}-manual.zip").read_bytes()))
    for release in ("0.1.0", "0.2.0")
}


def blocks(page):
    found = re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)
    return [block for block in found if not block.startswith("--8<--")]  # those are the examples


def run(script, folder):
    environment = os.environ | {"MPLBACKEND": "Agg"}
    command = [sys.executable, "-W", "error::UserWarning", "-W", "error::RuntimeWarning", script]
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.manual
@pytest.mark.parametrize(
    "script", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name
)
def test_example(script, tmp_path):
    run(script, tmp_path)


@pytest.mark.manual
@pytest.mark.parametrize(
    "page",
    [page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))] if blocks(page)],
    ids=lambda path: path.name,
)
def test_page(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(blocks(page)), "utf-8")
    run("page.py", tmp_path)


@pytest.mark.released
@pytest.mark.parametrize(
    ("release", "name"),
    [
        (release, name)
        for release, manual in RELEASED.items()
        for name in manual.namelist()
        if name.endswith(".py") or (name.endswith(".md") and blocks(ZipPath(manual, name)))
    ],
)
def test_the_released_manual_and_examples_run_unchanged(release, name, tmp_path):
    path = Path(RELEASED[release].extract(name, tmp_path))
    code = "\n".join(blocks(path)) if path.suffix == ".md" else path.read_text("utf-8")
    (tmp_path / "page.py").write_text(code, "utf-8")
    run("page.py", tmp_path)


def test_docstrings():
    names = [module.name for module in pkgutil.walk_packages(ratioopt.__path__, "ratioopt.")]
    outcomes = [doctest.testmod(import_module(name)) for name in names]
    assert (
        sum(outcome.failed for outcome in outcomes)
        == 0
        < sum(outcome.attempted for outcome in outcomes)
    )
