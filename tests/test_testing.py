"""The authors' kit passes every built-in, and catches planted mistakes."""

import numpy as np
import pytest
from catalogue import case
from scipy.optimize import Bounds
from support import Rayleigh, declare, spd

from ratioopt import admm, domains, operators, registry, terms
from ratioopt.forms import Majoriser, Smooth
from ratioopt.solvers import InnerResult, ProjectedGradient, Solver
from ratioopt.testing import CheckError, check_operator, check_problem, check_solver

RNG = np.random.default_rng(0)
A, B = spd(RNG, 4), spd(RNG, 4)


@pytest.mark.parametrize("name", registry.problems)
def test_built_in_problems_pass(name):
    assert check_problem(case(name)[0]) is None


@pytest.mark.parametrize("name", registry.solvers)
def test_built_in_solvers_pass(name):
    sparse = Rayleigh(A, B, domains.Sparse(domains.Sphere(4), 2))
    own = {"local_search": [case("kernel_kmeans")[0]], "swaps": [sparse]}
    assert check_solver(name, problems=own.get(name)) is None


@pytest.mark.parametrize(
    "operator",
    [
        *(
            kind()
            for kind in (terms.L1, terms.L2, terms.L21, terms.SquaredL2, terms.Huber, terms.Nuclear)
        ),
        terms.L21(weights=np.arange(6)),
        domains.Euclidean(3),
        domains.Sphere(3),
        domains.Stiefel(4, 2),
        domains.Simplex(4),
        domains.Box(-1, [1, 2, 3]),
        domains.Affine([[1, 2, 3]], [1]),
        *(name for name in registry.projections if name != "affine"),
    ],
    ids=str,
)
def test_built_in_operators_pass(operator):
    assert check_operator(operator) is None


def l1(z):
    return np.abs(z).sum()


def in_place(v, step):
    v -= np.clip(v, -step, step)
    return v


class HalfWeights(terms.L21):
    def row_weights(self, norms):
        return 1 / norms


class BadTangent(domains.Sphere):
    def tangent(self, x, v):
        return v


class TopEigenvector(domains.Sphere):
    def minimise_quadratic(self, M):
        return np.linalg.eigh(M)[1][:, -1]


@pytest.mark.parametrize(
    ("operator", "penalty", "fault"),
    [
        (lambda v, step: operators.prox_l1(v, 0.9 * step), l1, "does not minimise"),
        (lambda v, step: v * (np.abs(v) > step), l1, "does not minimise"),
        (
            lambda v, step: operators.prox_l21(v, step, axis=0),
            terms.L21().value,
            "does not minimise",
        ),
        (lambda v, step: v / np.abs(v) * np.maximum(np.abs(v) - step, 0), l1, "NaN"),
        (in_place, l1, "writes to its input"),
        (
            lambda v: (np.maximum(v, 0) + 1e-300) / (np.maximum(v, 0) + 1e-300).sum(),
            None,
            "not the nearest",
        ),
        (lambda v: v / 2, None, "moves its own output"),
        (np.ravel, None, "returns shape"),
        (HalfWeights(), None, "row_weights is not the derivative"),
        (BadTangent(3), None, "tangent"),
        (TopEigenvector(3), None, "minimise_quadratic is beaten"),
    ],
)
def test_operator_mistakes_are_caught(operator, penalty, fault):
    with pytest.raises(CheckError, match=fault):
        check_operator(operator, penalty=penalty)


def uphill_splitting(self, subproblem):
    Q = A - subproblem.ratio * B
    return admm.Splitting(
        blocks={
            "z": lambda x, u, mu: self.domain.project(x["x"] + u["c"]),
            "x": lambda x, u, mu: np.linalg.solve(np.eye(4) + Q / 500, x["z"] - u["c"]),
        },
        constraints={"c": admm.Constraint(lambda x: x["x"], lambda x: x["z"])},
        start={"x": subproblem.x, "z": subproblem.x},
        answer="z",
    )


@pytest.mark.parametrize(
    ("hooks", "fault"),
    [
        ({"numerator_gradient": lambda self, x: A @ x}, "gradient of Planted.numerator is wrong"),
        ({"denominator": lambda self, x: x[0]}, "denominator is negative"),
        ({"numerator": lambda self, x: RNG.random()}, "differs between two calls"),
        ({"starts": lambda self, rng: [np.ones(4)]}, "starts gives a point that is not in"),
        ({"neighbours": lambda self, x, rng: [2 * x]}, "neighbours gives a point"),
        ({"bound": lambda self, x: self.numerator(x) / self.denominator(x)}, "bound gives"),
        ({"majoriser_form": lambda self, sub: Majoriser(quadratic=A - sub.ratio * B)}, "majoriser"),
        (
            {
                "smooth_form": lambda self, sub, s: Smooth(
                    value=lambda x: x @ A @ x, gradient=lambda x: 2 * A @ x, domain=self.domain
                )
            },
            "smooth form changes",
        ),
        ({"split_form": uphill_splitting}, "split form only raise"),
        (
            {"reduced": lambda self: (Rayleigh(A[:2, :2], B[2:, 2:]), np.eye(4, 2))},
            "reduced problem",
        ),
        ({"sense": "maximum"}, "sense"),
    ],
)
def test_problem_mistakes_are_caught(hooks, fault):
    check_problem(Rayleigh(A, B))
    with pytest.raises(CheckError, match=fault):
        check_problem(type("Planted", (Rayleigh,), hooks)(A, B))


def test_a_penalty_is_checked_within_its_problem():
    class Mislabelled(terms.L1):
        prox = "l2"

    with pytest.raises(CheckError, match=r"Mislabelled\.prox"):
        check_problem(declare(domains.Sphere(4), Mislabelled(), 1))


def good(subproblem):
    return ProjectedGradient().minimise(subproblem)


def counting(self, subproblem):
    self.calls = getattr(self, "calls", 0) + 1
    return good(subproblem)


def overwriting(self, subproblem):
    subproblem.x[...] = good(subproblem).x
    return InnerResult(subproblem.x)


@pytest.mark.parametrize(
    ("minimise", "fault"),
    [
        (lambda self, sub: good(sub).x, "not InnerResult"),
        (lambda self, sub: InnerResult(sub.x), "short of"),
        (lambda self, sub: InnerResult(2 * good(sub).x), "off the domain"),
        (lambda self, sub: InnerResult(sub.domain.random(RNG)), "two answers"),
        (
            lambda self, sub: InnerResult(sub.domain.minimise_quadratic(np.eye(5))),
            "say so in obstacle",
        ),
        (counting, "changes itself"),
        (overwriting, "writes to subproblem.x"),
    ],
)
def test_solver_mistakes_are_caught(minimise, fault):
    members = {"minimise": minimise, "obstacle": ProjectedGradient.obstacle}
    with pytest.raises(CheckError, match=fault):
        check_solver(type("Planted", (Solver,), members)())


def test_a_solver_that_fits_nothing_does_not_pass():
    with pytest.raises(CheckError, match="fits none"):
        check_solver("local_search")


def test_a_set_that_is_not_convex_need_not_project_to_its_nearest_point():
    domain = domains.Constrained(domains.Stiefel(4, 2), Bounds(0, np.inf))
    assert check_operator(domain) is None
