"""The solver for sets that are unions of pieces."""

from dataclasses import dataclass

from ratioopt.domains import Sparse
from ratioopt.domains._pieces import Pieces
from ratioopt.forms import Subproblem
from ratioopt.registry import solvers
from ratioopt.solvers._base import InnerResult, Solver
from ratioopt.solvers._swaps.columns import ColumnSearch
from ratioopt.solvers._swaps.supports import SupportSearch


@solvers.register("swaps")
@dataclass(frozen=True)
class Swaps(Solver):
    """Search over which entries are 0, and descend in the others.

    It is the default on `Sparse`, where it starts from greedy selections and swaps entries of the
    support, and on the nonnegative `Stiefel`, where it starts from a rounded relaxation and moves
    rows between columns. From a given `x0` it only swaps.
    """

    def obstacle(self, subproblem: Subproblem) -> str | None:
        if isinstance(subproblem.domain, Pieces):
            return None
        return f"{subproblem.domain} is neither Sparse nor a nonnegative Stiefel"

    def minimise(self, subproblem: Subproblem) -> InnerResult:
        search, x, rng = subproblem.memory or search_of(subproblem), subproblem.x, subproblem._rng
        try:
            x = search.best(x, rng) if rng and not subproblem.memory else search.swapped(x)
        except KeyboardInterrupt as interrupt:
            if search.descents.leader is not None:
                interrupt.x = subproblem._model.packing.unpack(search.descents.leader)  # type: ignore[attr-defined]
            raise
        x = search.descents.polished(x)
        return InnerResult(x, history=[subproblem.value(x)], memory=search)


def search_of(subproblem: Subproblem) -> SupportSearch | ColumnSearch:
    return (SupportSearch if isinstance(subproblem.domain, Sparse) else ColumnSearch)(subproblem)
