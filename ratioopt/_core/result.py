"""What a solve returns."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np

from ratioopt._core.arrays import Array, Variable, arrays_of
from ratioopt._core.stored import Stored


class Status(Enum):
    """Why a run ended. `advice` says what to do about it."""

    CONVERGED = "converged"
    STALLED = "stalled"
    MAX_ITER = "max_iter"
    MAX_TIME = "max_time"
    UNBOUNDED = "unbounded"
    STOPPED = "stopped"
    RUNNING = "running"

    @property
    def advice(self) -> str:
        """What this status means, and what to try next."""
        return _ADVICE[self]


_ADVICE = {
    Status.CONVERGED: "No nearby point was found to be better. Unless the result is certified, "
    "a distant one may be: `restarts=` looks for it.",
    Status.STALLED: "The inner solver made no progress from a point not shown to be stationary. "
    "Try another solver with `inner=`, or check the problem with `testing.check_problem`.",
    Status.MAX_ITER: (
        "The iteration budget ran out. Raise `max_iter`, or resume with `x0=result.x`."
    ),
    Status.MAX_TIME: "The time budget ran out. Raise `max_time`, or resume with `x0=result.x`.",
    Status.UNBOUNDED: "The ratio improves without limit, as x grows or the denominator vanishes. "
    "`x` is the last point with a finite ratio. Bound the domain, or regularise the denominator.",
    Status.STOPPED: "A callback, an interrupt or an error ended the run. "
    "Resume with `x0=result.x`.",
    Status.RUNNING: "The run goes on; this is its best point so far.",
}


@dataclass(frozen=True)
class Step(Stored):
    """One outer iteration.

    Attributes
    ----------
    ratio, numerator, denominator : float
        The true values at the best feasible point after this iteration.
    seconds : float
        Time since the solve began.
    inner : tuple of float
        The inner history: ``f - λg`` (negated when maximising) after each inner step.
    bound : float or None
        The limit on the best ratio that had been proved by then. A descent's steps get theirs only
        when its result has a bound, because the denominator's sign is proved at the end.
    primal_residuals, dual_residuals : tuple of float
        ADMM's relative residuals after each inner step, as `admm.State` defines them. Empty for
        other solvers.
    """

    ratio: float
    numerator: float
    denominator: float
    seconds: float
    inner: tuple[float, ...] = ()
    bound: float | None = field(default=None, kw_only=True)
    primal_residuals: tuple[float, ...] = field(default=(), kw_only=True, repr=False)
    dual_residuals: tuple[float, ...] = field(default=(), kw_only=True, repr=False)

    _format_version = 2

    @classmethod
    def _upgrade(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        return {"bound": None, "primal_residuals": (), "dual_residuals": ()} | state


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Stored):
    """The outcome of `solve`, the same for every problem and solver. It holds plain data.

    Attributes
    ----------
    x : ndarray, or a tuple on a `Product`
        The best feasible point found, in the domain's shape.
    ratio, numerator, denominator : float
        The true, unsmoothed values at `x`. With several ratios, their combined value over 1.
    ratios : ndarray, shape (m,)
        Each ratio at `x`.
    status : Status
        Why the run ended.
    feasibility : float
        Distance from `x` to the domain, relative to the size of `x`.
    stationarity : float or None
        The share of the ratio that the steepest feasible direction gains in one of the variables'
        own units, or the relative gap of a certified result. None if the run ended before the test.
    certified : bool
        Whether `bound` proves that `ratio` is the global optimum, to within 1e-8 or `tol`
        (relative), or to within 1e-12 on a discrete domain.
    bound : float or None
        A proved limit on the best ratio, where the problem supplies one.
    multipliers : tuple of ndarray, or None
        One array for each constraint given to `Constrained` or `CvxpyRatio`, in their order: the
        derivative of the optimal ratio by the active limit. None unless the run converged, and
        with integers.
    unrefined_ratio : float or None
        The ratio at the solver's own answer, where the problem's `refine` hook then ran.
    history : tuple of Step
        The descent that ended at `x`, from its start. It never gets worse.
    n_starts : int
        How many descents were tried, neighbours included.
    solver : str
        The name of the inner solver.
    seconds : float
        Wall-clock time of the whole solve.
    """

    x: Variable
    ratio: float
    numerator: float
    denominator: float
    status: Status
    feasibility: float
    stationarity: float | None
    certified: bool
    bound: float | None
    unrefined_ratio: float | None
    history: tuple[Step, ...]
    n_starts: int
    solver: str
    seconds: float
    ratios: Array = field(default_factory=lambda: np.empty(0))
    multipliers: tuple[Array, ...] | None = None

    _format_version = 3

    @classmethod
    def _upgrade(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        return {"ratios": np.array([state["ratio"]]), "multipliers": None} | state

    @property
    def converged(self) -> bool:
        """Whether the status is `Status.CONVERGED`."""
        return self.status is Status.CONVERGED

    @property
    def gap(self) -> float | None:
        """The distance ``|ratio - bound|``, or None without a bound."""
        return None if self.bound is None else abs(self.ratio - self.bound)

    @property
    def n_iter(self) -> int:
        """Outer iterations in `history`."""
        return len(self.history) - 1

    @property
    def n_inner(self) -> int:
        """Inner steps in `history`."""
        return sum(len(step.inner) for step in self.history)

    def __repr__(self) -> str:
        shapes = (f"{x.shape}{' complex' * (x.dtype.kind == 'c')}" for x in arrays_of(self.x))
        rows = {
            "ratio": f"{self.ratio:.10g} = {self.numerator:.6g} / {self.denominator:.6g}",
            "status": self.status.value + (", certified global" if self.certified else ""),
            "x": f"shape {' and '.join(shapes)}, feasibility {self.feasibility:.1e}",
            "solver": f"{self.solver}, {self.n_iter} outer and {self.n_inner} inner steps, "
            f"{self.n_starts} start{'s' * (self.n_starts > 1)}, {self.seconds:.3g} s",
        }
        if len(self.ratios) > 1:
            each = np.array2string(self.ratios, precision=6, threshold=6, max_line_width=999)
            rows["ratio"] = f"{self.ratio:.10g}, of the ratios {each}"
        if self.stationarity is not None:
            rows["x"] += f", stationarity {self.stationarity:.1e}"
        if self.unrefined_ratio is not None:
            rows["unrefined"] = f"{self.unrefined_ratio:.10g}"
        if self.bound is not None:
            rows["bound"] = f"{self.bound:.10g}, gap {self.gap:.2g}"
        if not self.converged:
            rows["advice"] = self.status.advice
        return "\n".join(["Result", *(f"  {name:<10}{text}" for name, text in rows.items())])


# Pickles name the public path, so that private modules stay free to move.
Status.__module__ = Step.__module__ = Result.__module__ = "ratioopt"
