"""What a result's history holds besides the ratios."""

import numpy as np
import pytest

from ratioopt import RatioProblem, solve
from ratioopt.domains import Box
from ratioopt.solvers import InnerResult, Solver
from ratioopt.terms import Dot


class Halfway(Solver):
    """Goes half the way to the best corner, whose value less `slack` is its bound."""

    def __init__(self, slack=0.0):
        self.slack = slack

    def minimise(self, subproblem):
        corner = min([np.zeros(1), np.ones(1)], key=subproblem.value)
        way = abs(subproblem.x - corner)[0]
        bound = subproblem.objective.value_at(corner) - self.slack * way
        return InnerResult((subproblem.x + corner) / 2, objective_bound=bound)


class Line(RatioProblem):
    """From 2 at x = 0 down to 3/2 at x = 1."""

    domain = Box(0, 1, shape=1)
    numerator = Dot(np.ones(1)) + 2
    denominator = Dot(np.ones(1)) + 1


@pytest.mark.parametrize(("sense", "optimum", "sign"), [("min", 1.5, 1), ("max", 2.0, -1)])
def test_the_bounds_close_on_the_optimum_from_their_own_side(sense, optimum, sign):
    problem = Line()
    problem.sense = sense
    result = solve(problem, inner=Halfway(slack=1.0), x0=[0.5])
    start, *bounds = (step.bound for step in result.history)
    assert start is None
    assert bounds[:3] == pytest.approx(optimum - sign * 0.5 ** np.arange(1, 4))
    assert bounds[-1] == result.bound == pytest.approx(optimum)


def test_no_step_shows_a_bound_that_the_result_disproves():
    result = solve(Line(), inner=Halfway(slack=-0.1), x0=[0.5])
    assert all(step.bound is None or step.bound <= 1.5 + 1e-8 for step in result.history)
