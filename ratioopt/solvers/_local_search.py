"""The solver for discrete domains."""

from contextlib import suppress
from dataclasses import dataclass

from ratioopt._core.arrays import Array
from ratioopt._core.errors import ProblemError
from ratioopt.domains._moves import neighbours
from ratioopt.forms import Subproblem
from ratioopt.registry import solvers
from ratioopt.solvers._base import InnerResult, Solver


@solvers.register("local_search")
@dataclass(frozen=True)
class LocalSearch(Solver):
    """Take no continuous step. Make changes of one entry, and swaps, while they gain.

    It is the default on a discrete domain. A problem's own `refine` or `search` comes first.
    """

    def obstacle(self, subproblem: Subproblem) -> str | None:
        if subproblem.domain._is_searched and "refine" not in subproblem._model.hooks:
            return "the problem has no refine hook"
        return None if subproblem.domain.discrete else f"{subproblem.domain} is not discrete"

    def minimise(self, subproblem: Subproblem) -> InnerResult:
        model, x, rng = subproblem._model, subproblem.x, subproblem._rng
        found = model.search(x, rng) if rng and subproblem.memory is None else None
        if found is None and "refine" not in model.hooks:
            found = _local_optimum(subproblem)
        return InnerResult(x if found is None else found, memory="searched")


def _local_optimum(subproblem: Subproblem) -> Array:
    """Take the best change of one entry, or else the first swap that gains."""
    x, loss, last = subproblem.x, subproblem.objective.value_at, None
    lowest = loss(x)
    while x is not last:
        last = x
        for count, other in enumerate(neighbours(subproblem.domain, None, last)):
            if subproblem.out_of_time():
                return x
            with suppress(ProblemError):
                x, lowest = (other, value) if (value := loss(other)) < lowest else (x, lowest)
            if x is not last and count >= x.size:
                break
    return x
