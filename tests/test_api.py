"""Released names and signatures still work. Run this file to print today's, for a release."""

import ast
import dataclasses
import hashlib
import inspect
import re
from enum import Enum
from importlib import import_module
from importlib.metadata import version
from itertools import repeat
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_iris

import ratioopt
from ratioopt.domains import Affine, Product, Sphere
from ratioopt.estimators import (
    KernelMetricLearner,
    OrthogonalKernelKMeans,
    PairClassifier,
    RobustMetricLearner,
    TraceRatioLDA,
)
from ratioopt.terms import L1

FOLDER = Path(__file__).parent / "fixtures"
RELEASED = {
    "0.1.0-api.txt": "a15d42352488591d",
    "0.1.0-manual.zip": "9385a297f88ecec4",
    "0.2.0-api.txt": "06ce9c170fa3f59d",
    "0.2.0-manual.zip": "68793f7d734e1ec0",
    "0.3.0-api.txt": "4549ae6ca7122151",
    "0.3.0-manual.zip": "5232204fd6a49af8",
    "format-1-solvers.pickle": "0ba834f17995a64e",
    "format-1.pickle": "14d189c2b0affb36",
    "format-2.pickle": "527ff5ca36783870",
    "format-3.pickle": "41b58eee543e6f13",
}
# The lists hold every member that looked public. These are in no release's README, manual, examples
# or API reference, under their own class or a base of it, so they are not promised.
UNDOCUMENTED = {
    "ratioopt.Status.RUNNING",
    "ratioopt.problems.RayleighQuotient.rank",
    "ratioopt.problems.RayleighQuotient.span_dimension",
    "ratioopt.terms.Sum.gradient",
    "ratioopt.terms.Sum.value",
    *(
        f"ratioopt.terms.{kind}.rows"
        for kind in ("Constant", "Identity", "Linear", "Map", "Residual", "Stack")
    ),
}
MODULES = [
    "",
    *(
        f".{path.stem}"
        for path in sorted(Path(ratioopt.__file__).parent.iterdir())
        if path.stem[0] != "_" and path.suffix in ("", ".py")
    ),
]


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    plain = [
        p.replace(annotation=p.empty) for p in parameters if p.name != "self" and p.name[0] != "_"
    ]
    return str(inspect.Signature(plain))


def members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("ratioopt")]
    names = {name for base in ours for name in vars(base)}
    names |= (
        {field.name for field in dataclasses.fields(kind)}
        if dataclasses.is_dataclass(kind)
        else set()
    )
    for name in sorted(names):
        if name[0] != "_" and not (name.startswith("set_") and name.endswith("_request")):
            member = getattr(kind, name, None)
            is_method = callable(member) and not inspect.isclass(member)
            yield name + (signature(member) if is_method else "")


def surface():
    for suffix in MODULES:
        module = import_module(f"ratioopt{suffix}")
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            has_signature = callable(value) and not (
                inspect.isclass(value) and issubclass(value, Exception | Enum)
            )
            yield path + (signature(value) if has_signature else "")
            if inspect.isclass(value):
                yield from (f"{path}.{member}" for member in members(value))


def parameters(line):
    """The parameters of one line of `surface`, as a mapping from name to (kind, default)."""
    arguments = ast.parse(f"def f({line.partition('(')[2] or ')'}: pass").body[0].args
    defaults = [None] * (len(arguments.args) - len(arguments.defaults)) + arguments.defaults
    found = [
        *zip(arguments.args, range(len(defaults)), defaults, strict=True),
        *zip(arguments.kwonlyargs, repeat("keyword"), arguments.kw_defaults, strict=False),
        *((star, "star", ast.Constant(0)) for star in (arguments.vararg, arguments.kwarg) if star),
    ]
    return {name.arg: (kind, default and ast.unparse(default)) for name, kind, default in found}


def breaks(released, today):
    """How calls that `released` allowed would fail or change under `today`."""
    old, new = (parameters(re.sub("<[^>]*>", "...", line)) for line in (released, today))
    for name, (kind, default) in old.items():
        if name not in new or kind not in ("keyword", new[name][0]):
            yield f"{name} is gone or has moved"
        elif default not in (None, new[name][1]):
            yield f"the default of {name} has changed"
    yield from (f"{name} is required" for name in new.keys() - old.keys() if not new[name][1])


@pytest.mark.parametrize("release", [name for name in RELEASED if name.endswith("-api.txt")])
def test_what_a_release_documented_is_a_subset_of_todays(release):
    today = {line.partition("(")[0]: line for line in surface()}
    for line in (FOLDER / release).read_text().splitlines():
        name = line.partition("(")[0]
        if name not in UNDOCUMENTED:
            assert name in today
            assert list(breaks(line, today[name])) == [], line


def test_the_documented_attributes_of_instances_remain():
    """The lists are read from classes, and so lack these."""
    X, y = load_iris(return_X_y=True)
    links = np.random.default_rng(0).integers(len(X), size=(60, 2))
    same = np.where(y[links[:, 0]] == y[links[:, 1]], 1, -1)
    fitted = "result_ n_features_in_"
    learned = f"{fitted} shrinkage_ n_iter_"
    robust = f"{learned} outliers_ must_link_weights_ cannot_link_weights_"
    for instance, names in [
        (Affine([[1, 1]], [1]), "shape normals nearest"),
        (Product(Sphere(2), Sphere(2)), "shape factors"),
        (L1() + 1, "terms constant"),
        (TraceRatioLDA().fit(X, y), f"{learned} components_"),
        (RobustMetricLearner(n_links=50).fit(X, y), f"{robust} components_"),
        (KernelMetricLearner(n_links=50).fit(X, y), f"{robust} gamma_"),
        (PairClassifier(TraceRatioLDA()).fit(X[links], same), "learners_ threshold_ classes_"),
        (
            OrthogonalKernelKMeans(3, kernel="linear").fit(X, must_link=links[same == 1]),
            f"{fitted} labels_ inertia_ gamma_ cluster_centers_ link_penalties_",
        ),
    ]:
        assert [name for name in names.split() if not hasattr(instance, name)] == [], instance


@pytest.mark.parametrize(
    "today", ["f(b, a, *, c=1)", "f(a, b)", "f(a, b, *, c=2)", "f(a, b, d, c=1)"]
)
def test_a_break_is_seen(today):
    assert list(breaks("f(a, b, *, c=1)", today))
    assert not list(breaks("f(a, b, *, c=1)", "f(a, b=0, c=1, *, d=2)"))


@pytest.mark.parametrize(("name", "digest"), RELEASED.items())
def test_what_a_release_left_is_never_rewritten(name, digest):
    assert hashlib.sha256((FOLDER / name).read_bytes()).hexdigest()[:16] == digest


def test_the_version_is_the_distribution_s():
    assert ratioopt.__version__ == version("ratioopt")


if __name__ == "__main__":
    print(*surface(), sep="\n")
