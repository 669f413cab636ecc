"""Data that change after a problem is built never give a mix of the old and the new."""

from contextlib import suppress

import numpy as np
import pytest
from cases.checks import assert_certified
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint
from support import declare

from ratioopt import solve
from ratioopt.domains import Affine, Ball, Box, Constrained, Simplex
from ratioopt.problems import LinearFractional, RayleighQuotient, SharpeRatio
from ratioopt.terms import L1, L2, Dot, Linear, Quadratic, SquaredL2

INDEFINITE = np.array([[1, 5, 5], [5, 2, 5], [5, 5, 0.5]])


@pytest.mark.parametrize(("new", "optimum"), [(INDEFINITE, 0.5), (np.diag([1.0, 2, 2]), 0.5)])
@pytest.mark.parametrize("how", ["refilled", "assigned", "edited"])
def test_a_changed_matrix_gives_the_answer_for_one_of_the_two(how, new, optimum):
    A = np.eye(3)
    term = Quadratic(A)
    problem = declare(Simplex(3), term, Dot([1, 1, 1]))
    assert_certified(problem, 1 / 3)
    with suppress(AttributeError, ValueError):  # it may be read-only
        if how == "assigned":
            term.A = new
        else:
            (A if how == "refilled" else term.A)[:] = new
    result = solve(problem)
    assert result.ratio in (pytest.approx(1 / 3), pytest.approx(optimum))
    assert result.ratio == pytest.approx(term(result.x))


UNIT = Box(0, 1, shape=2)
TOTAL = Dot([1, 1])


def on(domain):
    return declare(domain, TOTAL, 1, "max")


@pytest.mark.parametrize(
    ("build", "optimum"),
    [
        (lambda b: LinearFractional(b, [1, 1], UNIT, d0=1, sense="max"), lambda k: 2 * k / 3),
        (lambda b: LinearFractional([1, 1], b, Box(1, 2, shape=2)), lambda k: 1 / k),
        (lambda b: declare(UNIT, Dot(b), 1, "max"), lambda k: 2 * k),
        (lambda b: declare(Simplex(2), SquaredL2(Linear(b[None])), 1), lambda k: k * k),
        (lambda b: declare(UNIT, L1(Linear(np.eye(2), offset=b)), 1), lambda k: 2 * k),
        (lambda b: on(Box(0, b)), lambda k: 2 * k),
        (lambda b: on(Affine(b[None], [1])), lambda k: 1 / k),
        (lambda b: on(Constrained(UNIT, LinearConstraint(b[None], ub=1))), lambda k: 1 / k),
        (lambda b: on(Constrained(Ball(2, radius=9), Bounds(0, b))), lambda k: 2 * k),
        (lambda b: on(Constrained(UNIT, NonlinearConstraint(Dot(b), 0, 1))), lambda k: 1 / k),
        (lambda b: SharpeRatio(b, np.eye(2)), lambda k: k * 2**0.5),
        (
            lambda b: SharpeRatio(
                [1, 1], np.eye(2), domain=Constrained(UNIT, LinearConstraint(np.eye(2), 1, b))
            ),
            lambda k: 2**0.5,
        ),
    ],
)
def test_problems_from_one_refilled_buffer_each_keep_their_own_data(build, optimum):
    buffer, problems = np.empty(2), {}
    for buffer[:] in (1, 2, 3):
        problems[buffer[0]] = build(buffer)
    buffer[:] = np.nan
    for k, problem in problems.items():
        assert solve(problem).ratio == pytest.approx(optimum(k))


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
def test_a_refilled_matrix_changes_no_problem(kind):
    A = kind(np.diag([1.0, 2.0]))
    problems = [
        RayleighQuotient(A, np.eye(2), sense="max"),
        declare(Simplex(2), L2(Linear(A)), 1),
        on(Constrained(UNIT, LinearConstraint(A, ub=1))),
    ]
    (A.data if sparse.issparse(A) else A)[:] *= 7
    assert [solve(each).ratio for each in problems] == pytest.approx([2, 0.8**0.5, 1.5])
