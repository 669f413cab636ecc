"""The solver for discrete domains."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from ratioopt._core.arrays import Array
from ratioopt._core.errors import ProblemError
from ratioopt._core.tolerances import FEASIBLE, GAP
from ratioopt.domains._moves import integer_moves, neighbours
from ratioopt.forms import Subproblem
from ratioopt.registry import solvers
from ratioopt.solvers._base import InnerResult, Solver
from ratioopt.solvers._scipy import SciPy

_SOLVED = 60  # of the swaps in a mixed problem, the most promising, for which the rest is solved


@solvers.register("local_search")
@dataclass(frozen=True)
class LocalSearch(Solver):
    """Take no continuous step. Make changes of one entry, and swaps, while they gain.

    It is the default on a discrete domain. A problem's own `refine` or `search` comes first. Where
    only some variables are integers, `SciPy` solves for the others after each move.
    """

    def obstacle(self, subproblem: Subproblem) -> str | None:
        if subproblem.domain._is_searched and "refine" not in subproblem._model.hooks:
            return "the problem has no refine hook"
        if _is_mixed(subproblem):
            return SciPy().obstacle(_continuous_part(subproblem, subproblem.x))
        return None if subproblem.domain.discrete else f"{subproblem.domain} is not discrete"

    def minimise(self, subproblem: Subproblem) -> InnerResult:
        model, x, rng = subproblem._model, subproblem.x, subproblem._rng
        found = model.search(x, rng) if rng and subproblem.memory is None else None
        if found is None and "refine" not in model.hooks:
            found = (_mixed_step if _is_mixed(subproblem) else _local_optimum)(subproblem)
        return InnerResult(x if found is None else found, memory="searched")


def _local_optimum(subproblem: Subproblem) -> Array:
    """Take the best change of one entry, or else the first swap that gains."""
    x, loss, last = subproblem.x, subproblem.objective.value_at, None
    lowest, data = loss(x), subproblem._model.constraints
    while x is not last:
        last = x
        for count, other in enumerate(neighbours(subproblem.domain, data, last)):
            if subproblem.out_of_time():
                return x
            with suppress(ProblemError):
                x, lowest = (other, value) if (value := loss(other)) < lowest else (x, lowest)
            if x is not last and count >= x.size:
                break
    return x


def _is_mixed(subproblem: Subproblem) -> bool:
    return subproblem._model.structure.integer and not subproblem.domain.discrete


def _continuous_part(subproblem: Subproblem, x: Array) -> Subproblem:
    """The subproblem from x, with its integers held."""
    model = subproblem._model
    assert model.constraints
    held = replace(model, constraints=model.constraints.with_integers_at(x.ravel()))
    return replace(subproblem, x=x, _compiled=held)


def _mixed_step(subproblem: Subproblem) -> Array:
    """Solve for the continuous part. Once that gains nothing, take the first move that does."""
    x, data = subproblem.x, subproblem._model.constraints
    assert data

    def loss(v: Array) -> float:
        with suppress(ProblemError):
            return subproblem.objective.value_at(v)
        return math.inf

    def completed(v: Array) -> Array:
        """With the best continuous part, or else x. The search for it may begin off the domain."""
        with suppress(ProblemError):
            found = SciPy().minimise(_continuous_part(subproblem, v)).x
            return found if data.violation(found.ravel()) <= FEASIBLE else x
        return x

    target = loss(x) - max(subproblem.tol, GAP) * abs(loss(x))
    if loss(settled := completed(x)) < target:
        return settled
    moves = integer_moves(data, settled)
    changes = sorted(islice(moves, 2 * data.integer.sum()), key=loss)
    for move in [*changes, *sorted(moves, key=loss)[:_SOLVED]]:
        if subproblem.out_of_time():
            break
        if loss(other := completed(move)) < target:
            return other
    return settled
