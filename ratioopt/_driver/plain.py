"""A solver that cannot take the terms that were recognised in a method takes the method."""

from dataclasses import dataclass, replace

from ratioopt._objectives import Point, objective_of
from ratioopt.forms import Subproblem
from ratioopt.solvers import InnerResult, Solver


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
    solver: Solver

    def obstacle(self, subproblem: Subproblem) -> str | None:
        return self.solver.obstacle(on_methods(subproblem))

    def minimise(self, subproblem: Subproblem) -> InnerResult:
        return self.solver.minimise(on_methods(subproblem))
