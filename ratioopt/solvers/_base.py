"""The interface of an inner solver."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from ratioopt._conic import Multipliers
from ratioopt._core.arrays import Array
from ratioopt._numerics.line_search import Position
from ratioopt.forms import Subproblem
from ratioopt.terms import Penalty


@dataclass(frozen=True, eq=False)
class InnerResult:
    """An inner solver's answer.

    Attributes
    ----------
    x : ndarray
        Its best point. The driver projects it on the domain and keeps it only if it is better.
    history : sequence of float
        The subproblem's value after each inner step.
    residuals : sequence of (float, float)
        The primal and dual residual after each inner step, from a solver that has them.
    memory : object
        Handed back as `Subproblem.memory` on the next call, for a warm start.
    settled : bool
        False asks for another call even if this one gained nothing, because `memory` has moved on.
    lower_bound : float, optional
        A proved limit below ``subproblem.value`` on the whole domain. It yields a certificate, so
        give none if a term was replaced by its tangent, or the domain by a part of it.
    objective_bound : float, optional
        A proved limit below ``subproblem.objective`` itself, from a solver that minimises that.
    subgradients : mapping of Penalty to ndarray, optional
        For a penalty, the subgradient at its argument that makes `x` stationary, as far as the
        solver knows it. The test of optimality starts from these, and checks them itself.
    """

    x: Array
    history: Sequence[float] = field(default=(), kw_only=True)
    residuals: Sequence[tuple[float, float]] = field(default=(), kw_only=True)
    memory: Any = field(default=None, kw_only=True)
    settled: bool = field(default=True, kw_only=True)
    lower_bound: float | None = field(default=None, kw_only=True)
    objective_bound: float | None = field(default=None, kw_only=True)
    subgradients: Mapping[Penalty, Array] = field(default_factory=dict, kw_only=True)
    # Those from which the bounds were worked out, if they were.
    _multipliers: Multipliers | None = field(default=None, kw_only=True, repr=False)


class Solver(ABC):
    """Base of the inner solvers. A subclass gives `minimise`, and keeps no state on itself."""

    def obstacle(self, subproblem: Subproblem) -> str | None:
        """Return what keeps this solver from working on the problem, or None.

        It is asked once, before the first iteration.
        """
        return None

    @abstractmethod
    def minimise(self, subproblem: Subproblem) -> InnerResult:
        """Lower ``subproblem.value``, starting from ``subproblem.x``.

        It need not reach the minimum: the driver calls again, with a new λ, while there is gain.
        """


def follow(
    path: Iterator[Position], max_steps: int, subproblem: Subproblem
) -> tuple[Array, list[float]]:
    """Walk along a descent within the step and time budgets. Return its end, and its values."""
    here, history = next(path), []
    for here in islice(path, max_steps):
        history.append(here.value)
        if subproblem.out_of_time():
            break
    return here.x, history
