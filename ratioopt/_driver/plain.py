"""Solvers that fall back on a recorded method itself, where its terms or cones do not serve."""

from dataclasses import dataclass, replace

from ratioopt._core.errors import ProblemError
from ratioopt._core.tolerances import GAP
from ratioopt._model import Model
from ratioopt._objectives import Point, objective_of
from ratioopt.domains._recorded import RecordedLimits
from ratioopt.forms import Subproblem
from ratioopt.solvers import Convex, InnerResult, SciPy, Solver

_PROGRAMMES = 3  # that may fail to prove a smooth ratio, before its gradient is followed


def on_methods(subproblem: Subproblem) -> Subproblem:
    """The same subproblem, with each method as one smooth black box."""
    if (model := subproblem._model.plain) is subproblem._model:
        return subproblem
    if model.kind == "ratio":
        return replace(subproblem, _compiled=model, _given=None)
    at = Point(subproblem.x, subproblem.ratio, 1.0, model.sign)
    return replace(subproblem, _compiled=model, _given=objective_of(model).surrogate(at)._surrogate)


@dataclass(frozen=True)
class OnMethods(Solver):
    """A solver that cannot take the terms that were recognised."""

    solver: Solver

    def obstacle(self, subproblem: Subproblem) -> str | None:
        return self.solver.obstacle(on_methods(subproblem))

    def minimise(self, subproblem: Subproblem) -> InnerResult:
        return self.solver.minimise(on_methods(subproblem))


@dataclass(frozen=True)
class ConesFirst(Solver):
    """`Convex`, and `SciPy` where badly scaled exponential or power cones hold that up."""

    @staticmethod
    def suits(model: Model) -> bool:
        limits = model.constraints.nonlinear if model.constraints else ()
        methods = (getattr(each, "convexity", None) for each in model.structure.methods)
        return any(methods) or any(isinstance(each, RecordedLimits) for each in limits)

    def minimise(self, subproblem: Subproblem) -> InnerResult:
        (count, memory), model = subproblem.memory or (0, None), subproblem._model
        smooth = model.kind == "ratio" and model.structure.differentiable
        if smooth and count >= _PROGRAMMES and not SciPy().obstacle(subproblem):
            return replace(SciPy().minimise(subproblem), memory=(count, memory))
        try:
            answer = Convex().minimise(replace(subproblem, memory=memory))
        except ProblemError:  # it goes onto limits, where x log x is undefined; SciPy stops short
            if SciPy().obstacle(subproblem):
                raise
            return replace(SciPy().minimise(subproblem), memory=(_PROGRAMMES, memory))
        enough = -subproblem.tol * subproblem.scale
        stuck = count and subproblem.value(answer.x) >= enough
        proved = answer.lower_bound is not None and answer.lower_bound >= -GAP * subproblem.scale
        if stuck and not proved and not SciPy().obstacle(subproblem):
            other = SciPy().minimise(subproblem)
            if subproblem.value(other.x) < enough:
                answer = replace(answer, x=other.x, history=other.history)
        return replace(answer, memory=(count + 1, answer.memory))
