"""An instance that has been read, and the two ways in which it comes to its result."""

import time
from dataclasses import dataclass, replace

import numpy as np

from ratioopt._check.verdict import Verdict
from ratioopt._core.arrays import Array
from ratioopt._core.clock import deadline
from ratioopt._core.inputs import as_positive
from ratioopt._core.result import Result, Step
from ratioopt._driver.instances import Finished, Instance, Options
from ratioopt._driver.solve import solve_model, warn_of_rounding
from ratioopt._model import Model, compile_problem
from ratioopt._objectives import Point


@dataclass(frozen=True)
class Job:
    """`x0` is packed, and `spent` is the time that the instance has taken so far."""

    instance: Instance
    options: Options
    model: Model
    x0: Array | None
    tol: float
    spent: float

    @classmethod
    def of(cls, instance: Instance, options: Options, model: Model | None, began: float) -> "Job":
        _, problem, x0, _ = instance
        with deadline(began + options.max_time):
            model = model or compile_problem(problem, x0, options.inner)
            packed = None if x0 is None else model.apply(x0)
        tol = as_positive(problem.tol, "tol", or_zero=True) if options.tol is None else options.tol
        return cls(instance, options, model, packed, tol, time.perf_counter() - began)

    def alone(self, resumed: Array | None = None, raced: int = 1) -> Finished:
        """As by `solve`, or `resumed` from the best point of so many starts."""
        options, began = self.options, time.perf_counter() - self.spent
        with deadline(began + options.max_time):
            result, reason = solve_model(
                self.model,
                began=began,
                inner=options.inner,
                x0=self.x0 if resumed is None else resumed,
                rng=np.random.default_rng(self.instance.seed),
                restarts=options.restarts if resumed is None else 0,
                max_iter=options.max_iter,
                tol=self.tol,
                gap=options.gap,
                callback=options.callback,
                searches=False,
            )
        warn_of_rounding(self.instance.problem, result)
        result = replace(result, n_starts=result.n_starts + raced - 1)
        return Finished(self.instance.position, result, reason)

    def finished(
        self,
        best: Point,
        found: Verdict,
        history: tuple[Step, ...],
        solver: str,
        n_starts: int = 1,
        prices: tuple[Array, ...] | None = None,
    ) -> Finished:
        """With a point that the checker has passed."""
        model = self.model
        result = Result(
            x=(x := model.invert(best.x)),
            ratio=best.ratio,
            numerator=best.numerator,
            denominator=best.denominator,
            ratios=np.array([best.ratio]) if best.ratios is None else best.ratios,
            status=found.status,
            feasibility=model.infeasibility(x),
            stationarity=found.stationarity,
            certified=found.certified,
            bound=found.proof.bound + 0.0 if found.proof else None,
            multipliers=prices,
            unrefined_ratio=None,
            history=history,
            n_starts=n_starts,
            solver=solver,
            seconds=history[-1].seconds,
        )
        model.problem._conclude(result)
        warn_of_rounding(model.problem, result)
        return Finished(self.instance.position, result)
