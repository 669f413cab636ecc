"""A few of the generated problems, whose optima are known. benchmarks.generated runs thousands."""

import pytest
from support import needs_recent_cvxpy

from benchmarks.generated import FAMILIES, exact, family_of, problem
from benchmarks.generated.exact import judge
from benchmarks.generated.outcomes import outcome
from ratioopt import explain
from ratioopt._conic import engines

FIRST = {family: next(s for s in range(5, 5000) if family_of(s) == family) for family in FAMILIES}

SOLVED, OUT_OF_STEPS = ("solved", "CONVERGED"), ("not converged", "MAX_ITER")

# These solvers take long on these problems, or stall at a kink. So they get three steps.
CUT_SHORT = {
    ("terms kinked", "manifold"): OUT_OF_STEPS,
    ("plain Rayleigh", "admm"): OUT_OF_STEPS,
    ("plain Rayleigh", "manifold"): OUT_OF_STEPS,
}


def assert_ends(found, kind, status):
    assert (found.kind, f" {status}" in found.detail) == (kind, True), found.detail


@pytest.mark.parametrize("family", FAMILIES)
def test_the_default_and_each_fitting_solver_reach_the_optimum(family):
    case = problem(FIRST[family])
    for solver in ["auto", *explain(case.problem).fitting]:
        if (family, solver) in CUT_SHORT:
            assert_ends(outcome(case, solver, max_iter=3), *CUT_SHORT[family, solver])
        else:
            assert_ends(outcome(case, solver), *SOLVED)


@pytest.mark.parametrize("seed", [44, 58, 70, 149, 308, 364, 391])
def test_far_optima_mixed_units_and_a_ratio_of_zero(seed):
    assert_ends(outcome(problem(seed)), *SOLVED)


def test_a_kink_near_the_point_is_not_taken_for_rounding():
    """ADMM does not reach this optimum, and must not claim to."""
    assert_ends(outcome(problem(467)), *OUT_OF_STEPS)


def test_a_point_beside_a_tight_bound_that_it_misses_is_not_converged():
    assert_ends(outcome(problem(66), "admm", max_iter=40), *OUT_OF_STEPS)
    assert_ends(outcome(problem(66), "admm"), *SOLVED)


@pytest.mark.parametrize(
    "seed", [*range(60), pytest.param(1061, marks=needs_recent_cvxpy), 4720, 4749, 4863]
)
def test_hard_numbers_are_solved_with_no_false_claim(seed):
    found = judge.outcome(exact.problem(seed))
    assert found.kind == "solved", found.detail


def test_a_simplex_method_that_cycles_hands_over_to_an_interior_point_method(monkeypatch):
    case = problem(FIRST["terms kinked"])
    monkeypatch.setattr(engines, "_PIVOTS", 0)
    assert_ends(outcome(case, "convex"), *SOLVED)
