"""One start's descent: the iteration, with its history, refinement, retries and ending."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ratioopt._check import Verdict, verdict
from ratioopt._check.certificate import Proof, meets, proof_from, tighter
from ratioopt._check.divergence import divergence
from ratioopt._check.resolution import is_noise
from ratioopt._check.verdict import FLOOR
from ratioopt._core.arrays import Array
from ratioopt._core.clock import out_of_time
from ratioopt._core.errors import ProblemError, RatiooptError
from ratioopt._core.result import Status, Step
from ratioopt._core.tolerances import ZERO_DENOMINATOR
from ratioopt._driver.iterate import Iterate, iterates
from ratioopt._driver.zeros import with_exact_zeros
from ratioopt._objectives import Objective, Point
from ratioopt.forms import Subproblem
from ratioopt.solvers import InnerResult

if TYPE_CHECKING:
    from ratioopt._driver.run import Run

# How often a solver that is stuck short of a stationary point starts again without its memory.
_RETRIES = 2
# How many saddles and plateaus a descent is helped off. More would be the driver solving.
_ESCAPES = 8
_VANISHED = 1e-40  # a ratio that has fallen to this share of its start is put to the test


class _SolverFailure(Exception):
    """The inner solver failed numerically. The message says how."""


class Descent:
    """The best point reached from one start, how it was reached, and the verdict on it."""

    def __init__(self, objective: Objective, start: Point, run: "Run") -> None:
        self.objective, self.run = objective, run
        self.start = self.best = start
        self.verdict = Verdict(Status.RUNNING)
        self.history: list[Step] = []
        self._reference, self._largest = abs(start.ratio), start.denominator
        self._tol, self._proof = 0.0, tighter(start)
        self._path = self._iterates()
        self._proofs: list[Proof | None] = []  # one for each step, not yet checked
        self._record()

    @property
    def unit(self) -> float:
        """What tolerances on the ratio are relative to."""
        return max(abs(self.best.ratio), FLOOR * self._reference)

    def advance(self, tol: float, *, final: bool = True, steps: float = math.inf) -> "Descent":
        """Iterate until the ratio gains less than `tol`.

        Only a `final` end is put to the test. Any other pauses after `steps` at the latest.
        """
        self._tol = tol
        try:
            if self.verdict.status is Status.RUNNING:
                self.verdict = self._finish() if final else self._until_gain_is_small(steps)[0]
        except _SolverFailure as failure:
            self.verdict = Verdict(Status.STALLED, reason=str(failure))
        except ProblemError as error:
            error.args = (f"In iteration {len(self.history)}: {error}",)
            raise
        if self.verdict.proof:
            self._show_bounds(self.verdict.proof)
        return self

    def _until_gain_is_small(self, steps: float = math.inf) -> tuple[Verdict, Iterate | None]:
        pause = len(self.history) + steps
        while len(self.history) <= self.run.max_iter:
            if len(self.history) >= pause:
                return self.verdict, None
            step = next(self._path)
            found = proof_from(self.objective, step.previous, step.answer)
            self.best, self._proof = step.point, tighter(step.point, self._proof, found)
            self._record(step.answer)
            self.run.report(self)
            if ending := divergence(
                self.start, step.previous, step.candidate, self.objective.domain
            ):
                return Verdict(ending[0], reason=ending[1]), None
            gain = step.previous.loss - step.point.loss
            proved = meets(self.objective, self.best, self._proof, self._tol)
            if proved or (gain <= self._tol * self.unit and step.answer.settled):
                return self.verdict, step
        return replace(self.verdict, status=Status.MAX_ITER), None

    def _finish(self) -> Verdict:
        retries, escapes, wait, next_test = _RETRIES, _ESCAPES, 1, 0
        while True:
            found, step = self._until_gain_is_small()
            if step is None:
                return found
            stuck = step.point.loss >= step.previous.loss
            if _VANISHED * abs(self.start.ratio) < abs(self.best.ratio) < FLOOR * self._reference:
                # The gain was small only beside a far worse ratio.
                self._reference, self._path = abs(self.best.ratio), self._iterates()
                continue
            if not stuck and len(self.history) < next_test:
                continue
            self.best = with_exact_zeros(self.objective, self.best)
            hinted = replace(self.best, subgradients=step.answer.subgradients)
            found = verdict(self.objective, self.start, hinted, self._proof, self._tol)
            self._proof = found.proof
            if out_of_time() and not found.certified:  # the examination was cut short
                return replace(found, status=Status.MAX_TIME)
            if found.status is not Status.RUNNING:
                return found
            wait, next_test = 2 * wait, len(self.history) + wait  # a failed test is costly
            remembers = step.answer.memory is not None
            if found.escape and escapes:
                escapes, self.best = escapes - 1, found.escape
                self._path = self._iterates()
            elif stuck and retries and remembers and self.best is not self.start:
                retries, self._path = retries - 1, self._iterates()
            elif stuck:
                return replace(found, status=Status.STALLED)

    def _iterates(self) -> Iterator[Iterate]:
        """A new path from the best point, on which the solver has no memory."""
        return iterates(self.objective, self._minimise, self._evaluate, self._better, self.best)

    def _minimise(self, subproblem: Subproblem) -> InnerResult:
        solver, rng = self.run.solver, self.run.search_rng
        try:
            answer = solver.minimise(replace(subproblem, tol=self._tol, _unit=self.unit, _rng=rng))
        except KeyboardInterrupt as interrupt:
            if hasattr(interrupt, "x"):  # a search's best point so far
                point = self._evaluate(self.objective.model.packed(interrupt.x, "search"))
                self.best = point if point.beats(self.best) else self.best
                self.run.rank(self)
            raise
        except (RatiooptError, NotImplementedError):
            raise
        except (ArithmeticError, RuntimeError, np.linalg.LinAlgError) as error:
            raise _SolverFailure(f"It raised {error!r}.") from error
        if not isinstance(answer, InnerResult):
            raise TypeError(f"{type(solver).__name__}: minimise must return InnerResult(x).")
        if np.shape(answer.x) != subproblem.x.shape or not np.isfinite(answer.x).all():
            raise _SolverFailure("It returned a point that is not finite, or of the wrong shape.")
        return answer

    def _evaluate(self, x: Array) -> Point:
        point = self.objective.evaluate(x, zero=ZERO_DENOMINATOR * self._largest)
        self._largest = max(self._largest, point.denominator if point.loss < math.inf else 0.0)
        if is_noise(self.objective, point, self.best, self.start):
            return replace(point, numerator=0.0, denominator=0.0)
        return point

    def _better(self, best: Point, candidate: Point) -> Point:
        best = self._keep_if_better(best, self.objective.improved(best, candidate))
        # The start may be returned, so it is refined too.
        return self._keep_if_better(best, best) if best is self.start else best

    def _keep_if_better(self, best: Point, candidate: Point) -> Point:
        if candidate.denominator and (x := self.objective.model.refine(candidate.x)) is not None:
            refined = self._evaluate(x)
            kept = candidate if candidate.beats(refined) else refined
            candidate = replace(kept, unrefined_ratio=candidate.ratio)
            if best.unrefined_ratio is None and not best.beats(candidate):
                return candidate
        return candidate if candidate.beats(best) else best

    def _record(self, answer: InnerResult | None = None) -> None:
        self.history.append(step_of(self.best, self.run.seconds(), answer))
        self._proofs.append(self._proof)

    def _show_bounds(self, checked: Proof) -> None:
        """Give the steps their bounds, none of them tighter than the one that the checker kept."""
        sign = self.best.sign
        for i, proof in enumerate([*self._proofs[:-1], checked]):
            if proof:
                bound = sign * min(sign * proof.bound, sign * checked.bound) + 0.0
                self.history[i] = replace(self.history[i], bound=bound)


def step_of(point: Point, seconds: float, answer: InnerResult | None = None) -> Step:
    inner, residuals = (answer.history, answer.residuals) if answer else ((), ())
    return Step(
        point.ratio,
        point.numerator,
        point.denominator,
        seconds,
        tuple(map(float, inner)),
        primal_residuals=tuple(float(primal) for primal, _ in residuals),
        dual_residuals=tuple(float(dual) for _, dual in residuals),
    )
