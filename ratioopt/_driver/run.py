"""What the descents of one solve share: budgets, reporting and the best point so far."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ratioopt._check.verdict import Verdict, shadow_prices
from ratioopt._core.clock import out_of_time
from ratioopt._core.result import Result, Status
from ratioopt._driver.descent import Descent, step_of
from ratioopt._objectives import Objective, Point
from ratioopt.solvers import Solver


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
    n_starts: int = field(default=0, init=False)
    leader: Descent | None = field(default=None, init=False)

    def seconds(self) -> float:
        return time.perf_counter() - self.began

    def descent(self, objective: Objective, start: Point) -> Descent:
        self.n_starts += 1
        self.rank(descent := Descent(objective, start, self))
        return descent

    def report(self, descent: Descent) -> None:
        """Called after every outer iteration."""
        leader = self.rank(descent)
        if self.bar is not None:
            self.bar.set_postfix(
                ratio=f"{leader.best.ratio:.8g}", starts=self.n_starts, refresh=False
            )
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
        if not history or history[-1].ratio != best.ratio:  # it ended between two records
            history += (step_of(best, self.seconds()),)
        model = self.objective.model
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
            bound=verdict.proof.bound + 0.0 if verdict.proof else None,
            multipliers=shadow_prices(self.objective, best, verdict),
            unrefined_ratio=best.unrefined_ratio,
            history=history,
            n_starts=self.n_starts,
            solver=self.solver_name,
            seconds=self.seconds(),
        )
        model.problem._conclude(result)
        return result
