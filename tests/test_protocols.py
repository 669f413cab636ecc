"""An outsider's term, map or solver can do what ours do, and mypy holds subclasses to the types."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from support import blobs, declare, spd

from ratioopt import ProblemError, admm, explain, registry, solve
from ratioopt.domains import Box, Euclidean, Simplex, Sphere
from ratioopt.forms import Majoriser, Smooth
from ratioopt.problems import L21Metric
from ratioopt.solvers import InnerResult, Solver
from ratioopt.terms import L1, L2, Dot, Linear, Map, Quadratic, Term

A, B = (spd(np.random.default_rng(seed), 4) for seed in (0, 1))


class Energy(Term):
    def value_at(self, x):
        return x @ A @ x

    def gradient_at(self, x):
        return 2 * A @ x

    def majoriser_at(self, x, weight, smoothing):
        return weight * A, None


@pytest.mark.parametrize("inner", ["reweighted", "projected_gradient", "admm", "manifold"])
def test_an_outside_term_works_with_every_solver_that_ours_do(inner):
    problem = declare(Sphere(4), 2 * Energy() + Quadratic(B), Quadratic(B))
    assert solve(problem, inner=inner).ratio == pytest.approx(1 + 2 * scipy.linalg.eigh(A, B)[0][0])


def test_an_incomplete_or_mistaken_term_is_named():
    with pytest.raises(ProblemError, match="Blank is a Term without value_at"):
        solve(declare(Sphere(4), type("Blank", (Term,), {"__call__": lambda self, x: 1.0})(), 1))
    halved = type("Halved", (Energy,), {"gradient_at": lambda self, x: A @ x})()
    with pytest.raises(ProblemError, match=r"gradient of .*Halved.* is wrong"):
        solve(declare(Sphere(4), halved, 1))


class Differences(Map):
    affine = True

    def __call__(self, x):
        return np.diff(x) - 1

    def pullback(self, x, Z):
        return -np.diff(Z, prepend=0, append=0)


def test_an_outside_map_is_certified():
    result = solve(declare(Box(0, 1, shape=4), 1 + L1(Differences()), 1))
    assert (result.ratio, result.certified) == (pytest.approx(3), True)


class Vertices(Solver):
    """Reads the terms, and proves its answer."""

    def obstacle(self, subproblem):
        return None if subproblem.terms.curvature == "affine" else "a term is not affine"

    def minimise(self, subproblem):
        slope = sum(weight * term.c for weight, term in subproblem.terms.terms)
        x = subproblem.domain.minimise_linear(slope)
        return InnerResult(x, lower_bound=subproblem.value(x))


def test_an_outside_solver_reads_the_terms_and_certifies():
    # A domain that is not declared convex gets no certificate from the curvatures.
    domain = type("Corners", (Simplex,), {"convex": False})(3)
    result = solve(declare(domain, Dot([3, 1, 2]), Dot([1, 2, 8])), inner=Vertices())
    assert (result.ratio, result.certified) == (0.25, True)


@pytest.mark.parametrize(("table", "name"), [("proximal", "l21"), ("projections", "stiefel")])
def test_the_metric_goes_through_the_registries(table, name, monkeypatch):
    table, calls = getattr(registry, table), []
    original = table[name]
    monkeypatch.setitem(table._entries, name, lambda *a, **k: calls.append(1) or original(*a, **k))
    solve(L21Metric.from_links(*blobs(), 2), inner="admm", tol=1e-2)
    assert calls


def splitting(self, subproblem):
    return admm.Splitting(
        blocks={
            "x": lambda x, u, mu: mu * (x["z"] - u["c"]) / (2 * np.arange(1, 4) + mu),
            "z": lambda x, u, mu: self.domain.project(x["x"] + u["c"]),
        },
        constraints={"c": admm.Constraint(lambda x: x["x"], lambda x: x["z"])},
        start={"x": subproblem.x, "z": subproblem.x},
        answer="z",
    )


def smooth(self, subproblem, smoothing):
    weights = np.arange(1, 4)
    return Smooth(
        value=lambda x: weights @ x**2, gradient=lambda x: 2 * weights * x, domain=self.domain
    )


@pytest.mark.parametrize(
    ("domain", "form", "solver", "optimum"),
    [
        (Simplex(3), {"split_form": splitting}, "admm", 6 / 11),
        (Simplex(3), {"smooth_form": smooth}, "projected_gradient", 6 / 11),
        (
            Sphere(3),
            {"majoriser_form": lambda *_: Majoriser(quadratic=np.diag([1, 2, 3]))},
            "reweighted",
            1,
        ),
    ],
)
def test_a_hand_written_form_needs_no_traceable_method(domain, form, solver, optimum):
    problem = declare(
        domain, lambda x: sum(k * float(v) ** 2 for k, v in enumerate(x, 1)), 1, **form
    )
    assert explain(problem).default == solver
    assert solve(problem).ratio == pytest.approx(optimum)


def test_the_units_follow_the_variables():
    units = np.array([1e-6, 1.0, 1e6])
    found = []

    class Spy(Solver):
        def minimise(self, subproblem):
            found.append(subproblem.units())
            return InnerResult(subproblem.x)

    solve(declare(Euclidean(3), 1 + Quadratic(np.diag(units**-2)), 1), inner=Spy(), x0=[0, 0, 0])
    assert np.abs(np.log10(found[0] / units)).max() < 1.5


SUBCLASSES = """
import numpy as np
from ratioopt import RatioProblem, SumOfRatios
from ratioopt.domains import Sphere
from ratioopt.terms import L1

class Methods(RatioProblem):
    domain = Sphere(2)
    def numerator(self, x: np.ndarray) -> float: return float(x @ x)
    denominator = 1
class Terms(RatioProblem):
    def __init__(self) -> None: self.domain, self.numerator = Sphere(2), L1() + 1
class Several(SumOfRatios):
    def numerator(self, x: np.ndarray) -> np.ndarray: return x
    denominator = [L1(), L1() + 1]
class Nonsense(RatioProblem):
    domain = "sphere"  # wrong
    numerator = "x squared"  # wrong
    def denominator(self, x: np.ndarray, y: int) -> str: return ""  # wrong
"""


def test_mypy_rejects_a_nonsensical_subclass_and_no_other(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "user.py").write_text(SUBCLASSES)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "user.py"]
    report = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    faulted = set(map(int, re.findall(r"user\.py:(\d+): error", report.stdout)))
    assert faulted == {i for i, line in enumerate(SUBCLASSES.split("\n"), 1) if "# wrong" in line}


def test_terms_with_labels_in_different_orders_are_aligned():
    frame = pd.DataFrame(np.diag([1.0, 2.0, 3.0]), columns=list("abc"))
    mean = pd.Series([3.0, 2.0, 1.0], index=list("cba"))
    result = solve(declare(Simplex(3), Dot(mean), L2(Linear(frame)), "max"))
    assert result.ratio == pytest.approx(3**0.5)
    np.testing.assert_allclose(result.x, np.array([2, 3, 6]) / 11, atol=1e-6)
