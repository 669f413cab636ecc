"""What the tests of this folder ask of a result."""

import warnings

import pytest

from ratioopt import ConvergenceWarning, DataWarning, ProblemError, solve


def quietly(problem, **options):
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return solve(problem, **options)


def assert_solved(problem, optimum, rel=1e-6, **options):
    """It converges to the optimum, and any bound is on the far side of that."""
    result = solve(problem, **options)
    assert result.converged
    assert result.ratio == pytest.approx(optimum, rel=rel, abs=0)
    assert_true_bound(result, optimum, problem.sense)
    return result


def assert_certified(problem, optimum, **options):
    result = assert_solved(problem, optimum, rel=1e-7, **options)
    assert result.certified
    return result


def assert_true_bound(result, optimum, sense):
    if result.bound is not None:
        beyond = result.bound - optimum if sense == "max" else optimum - result.bound
        assert beyond >= -1e-9 * abs(optimum)


def assert_refused_or_unproved(problem):
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        try:
            result = quietly(problem)
        except ProblemError:
            return
    assert (result.certified, result.bound) == (False, None)


def of_kind(kind, domain, numerator, denominator, sense="min"):
    """A problem with several ratios, from its parts."""
    problem = type("Declared", (kind,), {})()
    vars(problem).update(domain=domain, numerator=numerator, denominator=denominator, sense=sense)
    return problem
