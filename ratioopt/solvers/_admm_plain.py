"""Plain sweeps for one λ, on a splitting that is taken as it is: hand-written, or the paper's."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

import numpy as np

from ratioopt._core.arrays import Array, norm
from ratioopt._core.errors import NumericalError, ProblemError
from ratioopt.admm import Fixed, Splitting, State, sweeps
from ratioopt.admm._engine import cold_start, fitted
from ratioopt.admm._splitting import Arrays, Schedule
from ratioopt.forms import Subproblem
from ratioopt.solvers._base import InnerResult

_SWEEPS = 200  # for each λ, at most
_SOLVED = 1e-2  # they end sooner once the relative residuals are this share of `tol`
_WINDOW = 5  # sweeps over which progress is judged
_WINDOWS = 100  # windows grow with the sweeps so far, so that slow ones spare `max_iter`
_RIPE = 0.3  # λ is out of date once a window adds less than this share of the run's gain
_DAMPED = 0.9  # a residual that falls to this share in a run is progress, even without a gain
_PATIENCE = 3  # runs without progress, after which the solver gives up
_STIFFER, _RAISES = 4.0, 20  # the factor on too small an automatic mu, and how often


@dataclass(frozen=True)
class Carried:
    """What a run hands to the next.

    Attributes
    ----------
    state : State or None
        Where the sweeps go on. Its blocks belong to `x`, and are dropped if the driver has moved.
    least_mu : float
        The floor of an automatic mu, above those at which the sweeps have failed.
    residual : float
        That of the last run that made progress. `idle` counts the runs since.
    """

    state: State | None
    x: Array
    least_mu: float = 0.0
    residual: float = math.inf
    idle: int = 0


class PlainRun:
    """The sweeps for one subproblem."""

    def __init__(
        self,
        splitting: Splitting,
        subproblem: Subproblem,
        mu: float | Literal["auto"],
        schedule: Schedule | None,
        max_steps: int | None,
    ) -> None:
        self.splitting, self.subproblem = splitting, subproblem
        self.mu, self.schedule, self.max_steps = mu, schedule, max_steps
        self.enough = subproblem.tol * subproblem.scale
        self.values, self.residuals = list[float](), list[tuple[float, float]]()
        self.lost = False  # whether the sweeps diverged, or strayed beyond the radius

    def afresh(self) -> InnerResult:
        """Sweep from the splitting's own start, and return where they end."""
        x = self.subproblem.x
        for state in self._sweeps(cold_start(self.splitting, self.mu)):
            x = state.x[self.splitting.answer]
        return InnerResult(x, history=self.values, residuals=self.residuals)

    def warm(self) -> InnerResult:
        """Go on from the last λ's blocks and multipliers, until λ is out of date."""
        before = self.subproblem.memory
        if not isinstance(before, Carried):
            before = Carried(None, self.subproblem.x)
        first = last = self._resumed(before)
        best, lowest, window = self.subproblem.x, 0.0, max(_WINDOW, first.sweep // _WINDOWS)
        for last in self._sweeps(first, before.least_mu):
            if self.values[-1] < lowest:  # the answer block may be off the domain
                x, value = self._on_domain(last)
                best, lowest = (x, value) if value < lowest else (best, lowest)
            if not self.max_steps and (self._is_ripe(lowest, window) or self._is_at_rest()):
                break
        x, value = self._on_domain(last)
        best, lowest = (x, value) if value < lowest else (best, lowest)
        carried, settled = self._carried(before, first, last, best, lowest)
        return InnerResult(
            best, history=self.values, residuals=self.residuals, memory=carried, settled=settled
        )

    def _sweeps(self, first: State, least_mu: float = 0.0) -> Iterator[State]:
        """Record and yield them, until they converge, diverge or stray too far."""
        subproblem, schedule = self.subproblem, self.schedule or Fixed()
        if self.mu == "auto":
            schedule = fitted(self.splitting, first, schedule, least_mu)
        path = sweeps(self.splitting, schedule=schedule, warm_start=first)
        try:
            for state in islice(path, self.max_steps or _SWEEPS):
                if not math.isfinite(state.primal + state.dual):
                    self.lost = True
                    return
                self.values.append(self._value(x := state.x[self.splitting.answer]))
                self.residuals.append((state.primal, state.dual))
                self.lost = norm(x - subproblem.x) > subproblem.radius
                yield state
                solved = max(state.primal, state.dual) < _SOLVED * subproblem.tol
                if solved or self.lost or subproblem.out_of_time():
                    return
        except NumericalError:  # an operator met a block that had overflowed
            self.lost = True
        except np.linalg.LinAlgError:
            if self.mu != "auto":
                raise
            self.lost = True  # too small a mu leaves a block's matrix indefinite

    def _resumed(self, before: Carried) -> State:
        cold, state = cold_start(self.splitting, before.least_mu or self.mu), before.state
        if state is None or _shapes(state.y) != _shapes(cold.y):
            return cold
        x = dict(cold.x)
        unmoved = np.allclose(before.x, self.subproblem.x, atol=1e-8 * norm(before.x))
        if unmoved and _shapes(state.x) == _shapes(x):
            x |= {name: state.x[name] for name in self.splitting.blocks}
        # A schedule starts again for each λ, or a growing mu would freeze the blocks for good.
        restarts = self.schedule and self.mu != "auto"
        return replace(state, x=x, mu=cold.mu if restarts else state.mu)

    def _carried(
        self, before: Carried, first: State, last: State, best: Array, lowest: float
    ) -> tuple[Carried, bool]:
        """The memory for the next run, and whether the solver has nothing more to try."""
        residual = max(self.residuals[-1]) if not self.lost else math.inf
        carried = Carried(None if self.lost else last, best, before.least_mu, residual)
        at_rest = not self.lost and self._is_at_rest()
        if lowest < -self.enough or (at_rest and self.values[-1] <= lowest + self.enough):
            return carried, at_rest
        if not at_rest and residual < _DAMPED * before.residual:
            return carried, False
        carried = replace(carried, residual=before.residual, idle=before.idle + 1)
        if self.mu != "auto":
            return carried, self.lost or at_rest or carried.idle >= _PATIENCE
        # Without convexity, the sweeps cycle or find a worse basin unless mu is large enough.
        return replace(carried, state=None, least_mu=_STIFFER * first.mu), carried.idle >= _RAISES

    def _is_ripe(self, lowest: float, window: int) -> bool:
        earlier = min(self.values[:-window], default=0.0)
        return lowest < -self.enough and earlier - lowest < -_RIPE * lowest

    def _is_at_rest(self) -> bool:
        residual, tol = max(self.residuals[-1]), self.subproblem.tol
        if residual < _SOLVED * tol:
            return True
        recent = self.values[-_WINDOW:]
        steady = len(recent) == _WINDOW and max(recent) - min(recent) < _SOLVED * self.enough
        return steady and residual < math.sqrt(tol)  # the value's error is about its square

    def _on_domain(self, state: State) -> tuple[Array, float]:
        x = self.subproblem.domain.project(state.x[self.splitting.answer])
        return x, self._value(x)

    def _value(self, x: Array) -> float:
        try:
            return self.subproblem.value(x)
        except ProblemError:
            if np.allclose(self.subproblem.domain.project(x), x):
                raise
            return math.inf  # the problem need not be defined off its domain


def _shapes(arrays: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: np.shape(array) for name, array in arrays.items()}
