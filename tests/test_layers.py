"""Imports run one way."""

import ast
import re
from pathlib import Path

import pytest

import ratioopt

ROOT = Path(ratioopt.__file__).parent
# A part may import from the layers before its own, and from itself.
LAYERS = [
    {"_core"},
    {"_numerics", "_conic", "registry"},
    {"_tape"},
    {"operators", "admm", "_rows", "links"},
    {"domains"},
    {"terms"},
    {"_model"},
    {"forms"},
    {"_problem"},
    {"_several"},
    {"_objectives", "solvers", "problems"},
    {"_search", "_batch"},
    {"_check"},
    {"_driver"},
    {"estimators", "plot", "testing", "datasets"},
    {"__init__"},
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}
ONLY_IN = {
    "clarabel": ("_conic/engines.py",),
    "highspy": ("_conic/engines.py", "_search/"),
    "pyscipopt": ("_search/scip",),
    "pymanopt": ("solvers/_pymanopt.py",),
    "sklearn": ("estimators/", "datasets.py"),
    "cvxpy": ("problems/_cvxpy/", "_conic/engines.py"),
    "matplotlib": ("plot.py",),
    "dask": ("_rows/dask_",),
    "distributed": ("_rows/dask_",),
}


def imports(node):
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    for child in ast.iter_child_nodes(node):
        yield from imports(child)


def faults(path):
    own = path.split("/")[0].removesuffix(".py")
    for name in imports(ast.parse((ROOT / path).read_text("utf-8"))):
        package, part, *_ = [*name.split("."), ""]
        if package == "ratioopt" and part != own and DEPTH.get(part, len(LAYERS)) >= DEPTH[own]:
            yield f"{path} imports {name}"
        if package in ONLY_IN and not path.startswith(ONLY_IN[package]):
            yield f"{path} imports {name}"


def test_the_package_keeps_to_its_layers():
    paths = [path.relative_to(ROOT).as_posix() for path in ROOT.rglob("*.py")]
    assert [fault for path in paths for fault in faults(path)] == []


def test_only_the_checker_grants_convergence_and_certificates():
    granted = re.compile(r"(?<!is )(?<!is not )(?<!in \()Status\.CONVERGED(?!:|`)|certified=True")
    sources = {
        path.relative_to(ROOT).as_posix(): path.read_text("utf-8") for path in ROOT.rglob("*.py")
    }
    assert [path for path, text in sources.items() if granted.search(text)] == ["_check/verdict.py"]


@pytest.mark.parametrize(
    "path",
    sorted((Path(__file__).parents[1] / "examples").glob("*.py")),
    ids=lambda path: path.name,
)
def test_examples_import_public_names_only(path):
    names = [
        name for name in imports(ast.parse(path.read_text("utf-8"))) if name.startswith("ratioopt")
    ]
    assert names
    assert not [name for name in names if "._" in name]
