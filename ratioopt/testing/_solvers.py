"""Checks of an inner solver's contract."""

import warnings
from collections.abc import Iterable, Iterator

import numpy as np

from ratioopt._core.arrays import Array
from ratioopt._core.errors import ConvergenceWarning
from ratioopt._core.result import Result
from ratioopt._driver.choice import resolve
from ratioopt._driver.solve import solve
from ratioopt._model import compile_problem, model_of
from ratioopt._model.model import infeasibility
from ratioopt._objectives import Objective, objective_of
from ratioopt._problem import RatioProblem
from ratioopt.domains import Box, Simplex
from ratioopt.problems import L21Metric, LinearFractional, RayleighQuotient, SharpeRatio, TraceRatio
from ratioopt.solvers import InnerResult, Solver
from ratioopt.testing._faults import Faults, report


def check_solver(solver: Solver | str, *, problems: Iterable[RatioProblem] | None = None) -> None:
    """Test an inner solver on every problem that it says it fits.

    It must return a finite `InnerResult` of the right shape, leave its input and itself unchanged,
    repeat itself exactly, survive a start at the optimum, and come within 1e-4 of that optimum
    from a nearby start.

    Parameters
    ----------
    solver : Solver or str
        The solver to test, or its registered name.
    problems : iterable of RatioProblem, optional
        By default, small problems on the sphere, Stiefel, a box and the simplex.

    Raises
    ------
    CheckError
    """
    solver, name = resolve(solver)
    checks = []
    for problem in _reference_problems() if problems is None else problems:
        objective = objective_of(model_of(compile_problem(problem).problem))
        domain, model = objective.domain, objective.model
        best = model.apply((optimum := solve(model.problem)).x)
        away = domain.random(np.random.default_rng(1))
        start = objective.evaluate(domain.retract(best, 0.1 * (away - best)))
        if not solver.obstacle(objective.surrogate(start)):
            checks.append(_faults(solver, objective, start.x, optimum))
    report(
        name,
        checks or [iter(["It fits none of the problems. Pass some that it fits as problems=."])],
    )


def _reference_problems() -> Iterator[RatioProblem]:
    rng = np.random.default_rng(0)
    A, B = rng.standard_normal((2, 40, 5)) * [[[1, 1, 1, 1, 1]], [[4, 3, 1, 1, 1]]]
    c, d = rng.standard_normal(5), rng.uniform(1, 2, 5)
    yield RayleighQuotient(A.T @ A, B.T @ B, sense="max")
    yield TraceRatio(A.T @ A, B.T @ B, 2)
    yield L21Metric(A, B, 2)
    yield LinearFractional(c, d, Box(0, 1, shape=5), d0=1)
    yield LinearFractional(c, d, Simplex(5), sense="max")
    yield SharpeRatio(d, A.T @ A)


def _faults(solver: Solver, objective: Objective, start: Array, optimum: Result) -> Faults:
    model, where = objective.model, f"On {objective.model.name}"
    for x, at in ((start, where), (model.apply(optimum.x), f"{where}, from the optimum")):
        settings, point = repr(vars(solver)), objective.evaluate(x)
        x, given = point.x, [objective.surrogate(point) for _ in range(2)]
        try:
            first, second = (solver.minimise(subproblem) for subproblem in given)
        except Exception as error:
            yield f"{at}, minimise raises {error!r}. If it cannot work there, say so in obstacle."
        if not isinstance(first, InnerResult):
            yield f"{at}, minimise returns {type(first).__name__}, not InnerResult."
        if np.shape(first.x) != x.shape or not np.isfinite(first.x).all():
            yield f"{at}, the answer is not a finite array of shape {x.shape}."
        if not np.array_equal(given[0].x, x):
            yield f"{at}, minimise writes to subproblem.x."
        if repr(vars(solver)) != settings:
            yield f"{at}, the solver changes itself. Return a run's state as InnerResult.memory."
        if not np.array_equal(first.x, second.x):
            yield f"{at}, two calls give two answers. Seed any randomness inside minimise."
        if not model.domain.discrete and infeasibility(model.domain, first.x) > 1e-6:
            yield f"{at}, the answer is off the domain."
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        result = solve(model.problem, inner=solver, x0=model.invert(start))
    if model.sign * (result.ratio - optimum.ratio) > 1e-4 * abs(optimum.ratio):
        yield (
            f"{where}, it ends {result.status.value} at {result.ratio:.8g}, short of "
            f"{optimum.ratio:.8g}."
        )
