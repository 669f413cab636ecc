"""Install in fresh environments outside the checkout, and run the README's example and the demo.

The sdist's own tests are then run from it, which takes as long as `make test`.

Usage: check_install.py [wheel] [sdist] [git]
"""

import os
import re
import subprocess
import sys
import tarfile
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TYPED = "import importlib.resources as r; assert (r.files('ratioopt') / 'py.typed').is_file()"


def requirement(kind: str, folder: Path) -> str:
    if kind == "git":
        return f"git+{ROOT.as_uri()}"
    # By default the wheel is built from the sdist, so stale files in the checkout cannot leak in.
    build = [sys.executable, "-m", "build", "--outdir", folder, ROOT]
    subprocess.run(build, check=True, stdout=subprocess.DEVNULL)
    return str(next(folder.glob({"wheel": "*.whl", "sdist": "*.tar.gz"}[kind])))


def check(kind: str) -> None:
    example = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[0]
    demo = (ROOT / "examples" / "demo.py").read_text("utf-8")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        venv.create(folder / "env", with_pip=True, symlinks=os.name != "nt")
        python = folder / "env" / ("Scripts" if os.name == "nt" else "bin") / "python"
        source = requirement(kind, folder)
        subprocess.run([python, "-m", "pip", "install", "-q", source], check=True)
        for code in (example, demo, TYPED):
            subprocess.run([python, "-W", "error", "-c", code], check=True, cwd=folder)
        print(f"{kind}: installs, and runs the README's example and the demo")
        if kind == "sdist":
            run_tests(source, python, folder)
            print("sdist: passes its own tests")


def run_tests(sdist: str, python: Path, folder: Path) -> None:
    with tarfile.open(sdist) as archive:
        archive.extractall(folder / "unpacked", filter="data")
    (root,) = (folder / "unpacked").iterdir()
    subprocess.run([python, "-m", "pip", "install", "-q", f"{sdist}[dev]"], check=True)
    tests = [python, "-m", "pytest", "-q", "-n", "auto", "--maxprocesses", "4"]
    subprocess.run(tests, check=True, cwd=root, env={**os.environ, "OMP_NUM_THREADS": "1"})


if __name__ == "__main__":
    for kind in sys.argv[1:] or ["wheel", "sdist", "git"]:
        check(kind)
