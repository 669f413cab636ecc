"""The search over local optima: race the starts, then try the winner's neighbours."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice

import numpy as np

from ratioopt._batch.family import Family, Member
from ratioopt._batch.race import LEAST_ITER, drawn_starts, race
from ratioopt._check.together import is_suspect
from ratioopt._core.arrays import Array
from ratioopt._core.clock import out_of_time
from ratioopt._core.errors import ProblemError
from ratioopt._core.result import Status
from ratioopt._core.tolerances import ZERO_DENOMINATOR
from ratioopt._driver.derivatives import check_derivatives
from ratioopt._driver.descent import Descent
from ratioopt._driver.run import Run
from ratioopt._driver.starts import (
    further_starts,
    is_usable,
    near_the_origin,
    own_starts,
    usable_starts,
)
from ratioopt._model import Model, model_of
from ratioopt._numerics.linalg import largest_angle
from ratioopt._objectives import Objective, Point, objective_of
from ratioopt.domains._pymanopt import Retracted
from ratioopt.forms import Subproblem

_MAX_MOVES = 100  # to a better neighbour; a guard, since each move gains
_COARSE = 1e-4, 3e-3  # the range of tolerances at which a descent has shown its basin
_CLOSE = 1e-3  # a raced descent this close behind the leader may yet win, once it is finished
_CLOSE_TOL = 1e-7  # to which such a close call is followed
_SAME_ANGLE = 0.01  # radians; nearer than this, two descents are heading for one optimum
_LEAST_LEAD = 1e-9  # a smaller one is rounding
# For a problem without starts of its own: (most variables, most starts). It is a count and not a
# time, so that runs repeat.
_STARTS = (50, 12), (500, 4)
_AGREEING = 4  # so many starts that end at the best value suggest that there is no better
_ALONE = 4  # times the starts of an instance in a batch, since without others they cost little more
_LAP = 10  # outer iterations in which such a start must show its worth
_CHEAP = 2**17  # entries of data that one evaluation may read, for further starts to be tried
_CHEAP_FOR_SLSQP = 20  # variables: it passes kinks under curved constraints a few at a step


def _coarse(tol: float) -> float:
    """The tolerance at which descents race."""
    return max(_COARSE[0], tol, min(3 * math.sqrt(tol), _COARSE[1]))


def _is_cheap(model: Model, size: int) -> bool:
    structure = model.structure
    if structure.constrained and not structure.convex and not structure.differentiable:
        return size <= _CHEAP_FOR_SLSQP
    return structure.cost <= _CHEAP


@dataclass(frozen=True)
class Multistart:
    """The starts of one solve.

    Attributes
    ----------
    raced : Objective
        What they descend on: the objective, or that of the problem's cheaper sample.
    explore : bool
        Whether further starts and the winner's neighbours are tried too.
    batched : bool
        Whether further starts may descend together, and so not by the solver.
    """

    objective: Objective
    raced: Objective
    starts: list[Point]
    explore: bool
    rng: np.random.Generator
    batched: bool = False
    _full_losses: dict[Point, float] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        model: Model,
        x0: Array | None,
        restarts: int,
        rng: np.random.Generator,
        batched: bool = False,
    ) -> "Multistart":
        objective = raced = objective_of(model)
        if x0 is None and "sample" in model.hooks and (sample := model.problem.sample(rng)):
            raced = objective_of(model_of(sample))
        own = own_starts(raced, rng) if x0 is None else [x0]
        if isinstance(model.domain, Retracted) and (x0 is not None or "starts" in model.hooks):
            own = map(model.domain.checked, own)
        starts = chain(own, (raced.domain.random(rng) for _ in range(restarts)))
        return cls(objective, raced, usable_starts(raced, starts), x0 is None, rng, batched)

    def probe(self) -> Subproblem:
        """A subproblem for the solvers to inspect."""
        start = min(self.starts, key=lambda point: point.loss)
        # At a ratio of 0 the denominator's terms would drop out of sight.
        start = start if start.ratio else replace(start, numerator=start.denominator)
        return self.objective.surrogate(start)

    def search(self, run: Run) -> Descent:
        """Return the best descent, finished on the full problem."""
        on_sample = self.raced is not self.objective
        tol = max(run.tol, self.raced.model.problem.tol) if on_sample else run.tol
        descents = [run.descent(self.raced, start) for start in self.starts]
        check_derivatives(self.raced, self.starts[0])
        best = self._race([*descents, *self._further(descents, run, tol)], tol)
        for _ in range(_MAX_MOVES if self.explore else 0):
            if not (better := self._better_neighbour(best, run, tol)):
                break
            best = better.advance(tol)
        if not on_sample:
            return best
        (start,) = usable_starts(self.objective, [best.best.x])
        return run.descent(self.objective, start).advance(run.tol)

    def _further(self, own: list[Descent], run: Run, tol: float) -> Iterator[Descent]:
        """More descents, where the problem names no starts and they are cheap."""
        objective, first, model = self.raced, self.starts[0], self.raced.model
        searches = model.domain._solver or (
            model.domain.discrete and model.hooks & {"refine", "search"}
        )
        if not self.explore or "starts" in model.hooks or searches:
            return
        count = next((most for size, most in _STARTS if first.x.size <= size), 1)
        if count == 1 or not _is_cheap(model, first.x.size):
            return
        if model.engine or objective.has_one_optimum(first):
            end = own[0].advance(tol)
            if end.verdict.status is Status.STALLED:
                yield from (run.descent(objective, x) for x in near_the_origin(objective))
            if model.engine or end.verdict.certified:
                return
            # The ratio's last sign may have spoilt the convexity.
            if objective.surrogate(end.best).terms.curvature in ("affine", "convex"):
                return
        if start := self._best_of_a_batch(run):
            yield run.descent(objective, start)
            return
        count, enough = objective.start_factor * count, objective.start_factor * _AGREEING
        advance = partial(Descent.advance, tol=_coarse(tol), final=False, steps=_LAP)
        ends = list(map(advance, own))
        for x in islice(further_starts(objective, first, self.rng), count - 1):
            losses = np.array([self._loss(end) for end in ends])
            agreeing = np.sum(losses <= losses.min() + _CLOSE * abs(losses.min()))
            spent = sum(len(end.history) for end in ends) > _LAP * count / 3
            if agreeing >= enough or spent or losses.min() == -math.inf:
                return
            # The user did not ask for these, so a point where the problem is undefined is no error.
            with suppress(ProblemError):
                if is_usable(objective, start := objective.evaluate(x), first):
                    ends.append(advance(run.descent(objective, start)))
                    yield ends[-1]

    def _best_of_a_batch(self, run: Run) -> Point | None:
        """The end of the best of many starts that descend together, where they can.

        On an open domain, and near a pole, only a descent that has come all the way can tell
        whether there is an optimum.
        """
        model = self.raced.model
        smooth = model.domain.compact and model.structure.differentiable
        member = Member.of(model) if self.batched and smooth else None
        if member is None or run.max_iter < LEAST_ITER or out_of_time():
            return None
        family, starts = Family.of([member]), drawn_starts(member.sets, self.rng, _ALONE)
        winner = race(family, [starts], [len(starts)])
        if is_suspect(family, winner.starts, winner.X).any():
            return None
        with suppress(ProblemError):
            start = self.raced.evaluate(winner.X.reshape(model.domain.shape))
            if is_usable(self.raced, start, self.starts[0]):
                run.n_starts += len(starts) - 1
                return start
        return None

    def _race(self, descents: list[Descent], tol: float) -> Descent:
        if len(descents) == 1:
            return descents[0].advance(tol)
        for descent in descents:
            if len(descent.history) == 1:
                descent.advance(_coarse(tol), final=False)
        best, *others = sorted(descents, key=self._loss)
        for other in others:
            best = other if self._overtakes(other, best.advance(tol), tol) else best
        return best.advance(tol)

    def _better_neighbour(self, best: Descent, run: Run, tol: float) -> Descent | None:
        verdict = best.verdict
        at_rest = verdict.status in (Status.CONVERGED, Status.STALLED)
        if not at_rest or verdict.stationarity is None or verdict.certified:
            return None
        for x in self.raced.model.neighbours(best.best.x, self.rng):
            start = self.raced.evaluate(x, zero=ZERO_DENOMINATOR * best.best.denominator)
            if start.loss < math.inf:
                rival = run.descent(self.raced, start).advance(_coarse(tol), final=False)
                # On a sample it must win there too, or the sample's noise would keep this going.
                wins_here = (
                    self.raced is self.objective
                    or rival.best.loss < best.best.loss - tol * best.unit
                )
                if wins_here and self._overtakes(rival, best, tol):
                    return rival
        return None

    def _overtakes(self, rival: Descent, best: Descent, tol: float) -> bool:
        """Whether a coarse descent ends below a finished one. A close call is followed first."""
        to_beat = self._loss(best) - max(tol, _LEAST_LEAD) * best.unit
        close = to_beat <= self._loss(rival) < to_beat + _CLOSE * best.unit and tol < _COARSE[0]
        if (
            close
            and not best.verdict.certified
            and not self.raced.domain.discrete
            and largest_angle(rival.best.x, best.best.x) > _SAME_ANGLE
        ):
            rival.advance(max(tol, _CLOSE_TOL), final=False)
        return self._loss(rival) < to_beat

    def _loss(self, descent: Descent) -> float:
        """The standing on the full problem, since a descent on the sample may overfit it."""
        if self.raced is self.objective:
            return -math.inf if descent.verdict.status is Status.UNBOUNDED else descent.best.loss
        if descent.best not in self._full_losses:
            self._full_losses[descent.best] = self.objective.evaluate(descent.best.x).loss
        return self._full_losses[descent.best]
