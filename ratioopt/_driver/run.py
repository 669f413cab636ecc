"""What the descents of one solve share: budgets, reporting and the best point so far."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ratioopt._check.certificate import relaxed_bound
from ratioopt._check.verdict import Verdict, search_proof, shadow_prices
from ratioopt._core.arrays import TINY
from ratioopt._core.clock import deadline, out_of_time
from ratioopt._core.result import Result, Status, Step
from ratioopt._driver.descent import Descent, step_of
from ratioopt._objectives import Objective, Point
from ratioopt.solvers import Solver

_CUT_SHORT = Status.MAX_TIME, Status.MAX_ITER, Status.STOPPED


class Halt(Exception):
    """Ends a run from inside, at any depth of the search."""

    def __init__(self, status: Status) -> None:
        self.status = status


@dataclass(kw_only=True)
class Run:
    objective: Objective
    solver: Solver
    solver_name: str
    tol: float
    max_iter: int
    began: float
    callback: Callable[[Result], object] | None
    search_rng: np.random.Generator | None
    bar: Any = None  # tqdm's
    gap: float | None = None
    lower: float = field(default=-math.inf, init=False)  # a search's bound on the loss
    steps: list[Step] = field(default_factory=list, init=False)  # that search's
    n_starts: int = field(default=0, init=False)
    leader: Descent | None = field(default=None, init=False)

    def seconds(self) -> float:
        return time.perf_counter() - self.began

    def descent(self, objective: Objective, start: Point) -> Descent:
        self.n_starts += 1
        self.rank(descent := Descent(objective, start, self))
        return descent

    def record(self, descent: Descent) -> None:
        """Add a search's best point and its bound to the history. `result` checks the bound."""
        best, step = descent.best, step_of(descent.best, self.seconds())
        bound = best.sign * min(self.lower, best.loss) + 0.0
        self.steps.append(replace(step, bound=bound) if math.isfinite(bound) else step)

    def report(self, descent: Descent) -> None:
        """Called after every outer iteration."""
        leader = self.rank(descent)
        if self.bar is not None:
            ratio, shown = leader.best.ratio, {"starts": str(self.n_starts)}
            if proof := search_proof(leader.objective, leader.best, self.lower, None):
                gap = abs(ratio - proof.bound) / (abs(ratio) + TINY)
                shown = {"bound": f"{proof.bound:.8g}", "gap": f"{gap:.1e}"}
            self.bar.set_postfix({"ratio": f"{ratio:.8g}", **shown}, refresh=False)
            self.bar.update()
        if self.callback and self.callback(self.result(leader, Status.RUNNING)):
            raise Halt(Status.STOPPED)
        if out_of_time():
            raise Halt(Status.MAX_TIME)

    def rank(self, descent: Descent) -> Descent:
        leader = self.leader
        if (
            leader is None
            or leader.objective is not descent.objective
            or descent.best.beats(leader.best)
        ):
            self.leader = leader = descent
        return leader

    def result(self, descent: Descent, status: Status) -> Result:
        best, history, verdict = descent.best, tuple(descent.history), descent.verdict
        if descent.objective is not self.objective:  # still racing on the sample
            best, history = self.objective.evaluate(best.x), ()
            verdict = Verdict(status)
        # An interrupt may leave the verdict of another descent, or of an earlier point.
        verdict = verdict if verdict.status is status else Verdict(status)
        lower, model = self.lower, self.objective.model
        if model.structure.integer and status in _CUT_SHORT and lower == -math.inf:
            with deadline(self.began):  # an engine then gets its least time
                lower = relaxed_bound(self.objective, best)
        proof = search_proof(self.objective, best, lower, verdict.proof)
        if self.steps:
            history = self._after_the_search(history, best, proof.bound + 0.0 if proof else None)
        if not history or history[-1].ratio != best.ratio:  # it ended between two records
            history += (step_of(best, self.seconds()),)
        x = model.invert(best.x)
        result = Result(
            x=x,
            ratio=best.ratio,
            numerator=best.numerator,
            denominator=best.denominator,
            ratios=np.array([best.ratio]) if best.ratios is None else best.ratios,
            status=status,
            feasibility=model.infeasibility(x),
            stationarity=verdict.stationarity,
            certified=verdict.certified,
            bound=proof.bound + 0.0 if proof else None,
            multipliers=shadow_prices(self.objective, best, verdict),
            unrefined_ratio=best.unrefined_ratio,
            history=history,
            n_starts=self.n_starts,
            solver=self.solver_name,
            seconds=self.seconds(),
        )
        model.problem._conclude(result)
        return result

    def _after_the_search(
        self, history: tuple[Step, ...], best: Point, bound: float | None
    ) -> tuple[Step, ...]:
        """The search's steps, and then those of a descent that improve on them."""
        sign, last = best.sign, self.steps[-1].ratio
        later = [replace(step, bound=bound) for step in history if sign * step.ratio < sign * last]
        if (later or self.steps)[-1].ratio != best.ratio:
            later.append(replace(step_of(best, self.seconds()), bound=bound))
        earlier = self.steps if bound is not None else [replace(s, bound=None) for s in self.steps]
        return *earlier, *later


def progress_bar(unit: str, *, name: str | None = None, total: int | None = None) -> Any:
    from tqdm.auto import tqdm

    return tqdm(desc=name, total=total, unit=f" {unit}")
