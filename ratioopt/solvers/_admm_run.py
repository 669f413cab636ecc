"""One run of sweeps on the derived splitting, and what it hands on to the next λ."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from ratioopt._core.arrays import Array, norm
from ratioopt._core.errors import ProblemError
from ratioopt.admm import State, sweeps
from ratioopt.admm._anderson import accelerated, plain
from ratioopt.admm._engine import cold_start
from ratioopt.admm._splitting import Schedule
from ratioopt.forms import Subproblem
from ratioopt.forms._blocks import Piece, Weight
from ratioopt.forms._scaled_split import ScaledSplit
from ratioopt.forms._weights import Weights
from ratioopt.solvers._base import InnerResult

_FEWEST, _MOST = 3, 12  # sweeps in a run; the first two only bring the multipliers into play
_PER_SWEEP = 16  # columns of data for which a new factorisation costs about one sweep
_DEPTH = 6  # sweeps that Anderson acceleration mixes
# A run ends once it has gained this share of the scale, so that λ is out of date, or once its
# residual, which is about what is left to gain, is this share of its gain.
_OUTDATED, _OUTDATED_SPAN, _SOLVED = 1e-3, 1e-5, 0.3
_NEGLIGIBLE = 1e-3  # a residual of this share of a value cannot change that value
_STRAYED = 100.0  # units that each variable may move in one run, on an open domain
_STRIDES = 3.0 ** np.arange(9)  # of a pattern move, as multiples of the run's own step
_PARTED = 1e-2  # after a residual or a loss of this share of the scale, the next run starts afresh
_STIFFER, _SOFTER = 2.0, 1.5  # mu rises faster than it falls, so that it settles
_DAMPED = 0.5  # a residual that falls to this share is progress, even without a gain
_PATIENCE = 12  # runs without progress, after which the solver gives up


@dataclass(frozen=True)
class Memory:
    """Without a `state`, the next run starts afresh from the best point.

    `residual` is that of the last run that made progress, and `idle` counts the runs since.
    """

    mu: float
    units: Array | None = None
    residual: float = math.inf
    idle: int = 0
    state: State | None = None
    pieces: list[Piece] = field(default_factory=list)
    weights: Mapping[str, Weight] = field(default_factory=dict)


class Run:
    """With a `schedule` the sweeps are plain ones on the paper's blocks, and it alone sets mu."""

    def __init__(self, subproblem: Subproblem, mu: float, schedule: Schedule | None) -> None:
        self.subproblem, self.least_mu, self.schedule = subproblem, mu, schedule
        memory = subproblem.memory if isinstance(subproblem.memory, Memory) else Memory(mu)
        self.split = split = ScaledSplit(
            *(subproblem.terms, subproblem.domain, subproblem.x, subproblem.scale),
            lambda: subproblem.units(memory.units),
            on_manifold=not schedule,
        )
        # Where λ changes its sign, other terms are convex, and so get the blocks.
        same = [p.penalty for p in memory.pieces] == [p.penalty for p in split.pieces]
        self.memory = memory if same else replace(memory, state=None, weights={})
        start = self.memory.state.x if self.memory.state else {"x": subproblem.x}
        self.weights = Weights(split, self.memory.weights, start)
        self.enough = subproblem.tol * subproblem.scale
        self.best, self.lowest, self.history = subproblem.x, 0.0, list[float]()
        self.residuals: list[tuple[float, float]] = []

    def result(self, max_steps: int | None) -> InnerResult:
        """Sweep, and return the best point with the memory for the next run."""
        first, last, residual = self._sweep(max_steps)
        if rows := self.split.rows:  # only now are they met exactly, by a Newton step or two
            found = rows.data.restored(last.x["copy"].ravel(), self.split.units.ravel())
            self.best = self.subproblem.x if found is None else found.reshape(self.best.shape)
            self.lowest = min(self._value(self.best), 0.0)
        gained, end = self.lowest < -self.enough, self.history[-1] if self.history else math.inf
        at_rest = max(residual, abs(end - self.lowest)) <= self.enough
        memory = Memory(last.mu, self.split.units, residual)
        if not gained and not residual < _DAMPED * self.memory.residual:
            memory = replace(memory, residual=self.memory.residual, idle=self.memory.idle + 1)

        # Without convexity, the sweeps cycle or find a worse basin unless mu is large enough.
        # A prox that jumps gets a few runs to find a better basin first.
        jumps = any(piece.penalty._own_curvature != "convex" for piece in self.split.pieces)
        patient = not jumps or self.memory.idle < _PATIENCE // 3
        convex = self.subproblem.domain.convex and patient
        cycling = not (gained or at_rest or self.schedule or convex)
        parted = max(residual, end) > _PARTED * self.split.scale or residual < _NEGLIGIBLE * end
        afresh = residual == math.inf or (cycling and parted)
        if not gained and (afresh or (cycling and memory.idle and memory.idle % 2 == 0)):
            memory = replace(memory, mu=_STIFFER * last.mu)
        elif gained and end == self.lowest and not self.schedule:
            memory = replace(memory, mu=max(last.mu / _SOFTER, self.least_mu))
        if not afresh:
            weights = {} if self.schedule else self.weights.proposed(first, last)
            if gained and not self.schedule and not rows:
                last = self._pattern_move(last)
            memory = replace(memory, state=last, pieces=self.split.pieces, weights=weights)
        return InnerResult(
            self.best,
            history=self.history,
            residuals=self.residuals,
            memory=memory,
            settled=at_rest or memory.idle > _PATIENCE,
            subgradients={
                p.penalty: -last.y[p.name] / p.factor for p in self.split.pieces if at_rest
            },
        )

    def _sweep(self, max_steps: int | None) -> tuple[State, State, float]:
        """The first and last state, and the last residual: infinite if they diverge or stray."""
        history, scale, first = self.history, self.split.scale, None
        fewest, outdated = max(_FEWEST, len(self.best) // _PER_SWEEP), _OUTDATED * scale
        if self.split.spans:  # then the first sweeps of a run gain the most
            fewest, outdated = _FEWEST, _OUTDATED_SPAN * scale
        for last, residual in islice(self._sweeps(), max_steps or _MOST):
            first, x = first or last, last.x[self.split.answer]
            if not math.isfinite(residual):
                return first, last, math.inf
            history.append(value := self._value(x))
            self.residuals.append((last.primal, last.dual))
            if value < self.lowest:
                self.best, self.lowest = x, value
            if self._strays(x):
                return first, last, math.inf
            ripe = -self.lowest > min(outdated, residual / _SOLVED) and not max_steps
            at_rest = residual <= _NEGLIGIBLE * self.enough and np.ptp(history[-2:]) < self.enough
            if (len(history) >= fewest and ripe) or (len(history) > 1 and at_rest):
                break
            if self.subproblem.out_of_time():
                break
        return first or last, last, residual

    def _sweeps(self) -> Iterator[tuple[State, float]]:
        """Each state with its combined residual, in the subproblem's unit."""
        memory, split, state = self.memory, self.split, self.memory.state
        weights = None if self.schedule else self.weights.values
        splitting = split.splitting(weights, state.x if state else None)
        first = replace(state, mu=memory.mu) if state else cold_start(splitting, memory.mu)
        if self.schedule:
            path = sweeps(splitting, schedule=self.schedule, warm_start=first)
            return ((s, split.scale * max(s.primal, s.dual) ** 2) for s in path)
        if state:
            first = self.weights.resumed(first, {p.name: p.factor for p in memory.pieces})
        # A Newton step on the manifold leaves Anderson's mixing nothing to gain, and its history of
        # the blocks is held in this process.
        if split.answer == "x" or not all(r.points.local for r in self.subproblem.terms._rows()):
            return plain(splitting, first)
        return accelerated(splitting, first, _DEPTH)

    def _value(self, x: Array) -> float:
        try:
            return self.subproblem.value(x)
        except ProblemError:
            if not self.split.rows:  # otherwise x may be outside the domain
                raise
            return math.inf

    def _strays(self, x: Array) -> bool:
        if self.subproblem.domain.compact:
            return False
        return norm((x - self.subproblem.x) / self.split.units) > _STRAYED * math.sqrt(x.size)

    def _pattern_move(self, last: State) -> State:
        """Go on along the run's step while the true ratio improves, as in pattern search."""
        objective, x, answer = self.subproblem.objective, self.best, self.split.answer
        lowest = objective.value_at(x)
        for stride in _STRIDES:
            trial = self.split.moved(x, stride * (x - self.subproblem.x))
            if self._strays(trial) or not (value := objective.value_at(trial)) < lowest:
                break
            self.best, lowest = trial, value
        if self.best is x:
            return last
        free = last.x["x"] + self.best - last.x[answer]
        return replace(last, x={**last.x, "x": free, answer: self.best})
