"""ADMM as an inner solver."""

import math
from dataclasses import dataclass
from itertools import islice

from ratioopt._core.arrays import norm
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import as_count, as_positive
from ratioopt.admm import Splitting, sweeps
from ratioopt.admm._splitting import Schedule
from ratioopt.forms import Subproblem
from ratioopt.forms._hand_written import own_split
from ratioopt.forms._split import Split, split_obstacle
from ratioopt.registry import solvers
from ratioopt.solvers._admm_run import Run
from ratioopt.solvers._base import InnerResult, Solver

_SWEEPS = 200  # for each λ, where they start afresh
_SOLVED = 1e-2  # of `tol`: relative residuals at which they end sooner


@solvers.register("admm")
@dataclass(frozen=True, kw_only=True)
class ADMM(Solver):
    r"""Run the ADMM engine on the split form.

    Each penalty's argument is a block, updated by its prox, and so are the linear constraints of a
    `Constrained` domain. A copy of x is projected on the domain, and x itself solves a linear
    system, or takes L-BFGS steps if the problem has plain methods. For `L21Metric` these are the
    blocks F, G, H and W of Liu et al.

    By default the solver also refits the constraints' weights for each λ, accelerates the sweeps,
    and goes on along their step while the true ratio improves. With penalties on `Sphere` or
    `Stiefel`, x then needs no copy, because it takes a Newton step on the manifold.

    Parameters
    ----------
    mu : float
        The first penalty $\mu$. By default it is raised while the sweeps cycle.
    schedule : callable, optional
        One of `ratioopt.admm`'s schedules. It gives plain sweeps, always with the copy.
    max_steps : int, optional
        Sweeps for each λ. By default 3 to 12, or 200 for a hand-written or unscaled splitting.
    scaled : bool
        Measure each variable in its own unit, weight each constraint by its term's curvature, so
        that $\mu$ has no unit, and carry blocks and multipliers from one λ to the next. False gives
        the paper's form: all weights are 1, and each λ starts afresh from zero multipliers.
    """

    mu: float = 1.0
    schedule: Schedule | None = None
    max_steps: int | None = None
    scaled: bool = True

    def __post_init__(self) -> None:
        as_positive(self.mu, "mu")
        if self.max_steps is not None:
            as_count(self.max_steps, "max_steps")
        if self.schedule is not None and not callable(self.schedule):
            raise InputError(f"schedule must be like admm.Geometric(), not {self.schedule!r}.")

    def obstacle(self, subproblem: Subproblem) -> str | None:
        obstacle = split_obstacle(subproblem.terms, subproblem.domain)
        return None if obstacle and own_split(subproblem) else obstacle

    def minimise(self, subproblem: Subproblem) -> InnerResult:
        if splitting := own_split(subproblem):
            return self._afresh(splitting, subproblem)
        if self.scaled:
            return Run(subproblem, self.mu, self.schedule).result(self.max_steps)
        split = Split(subproblem.terms, subproblem.domain, subproblem.x)
        return self._afresh(split.splitting(), subproblem)

    def _afresh(self, splitting: Splitting, subproblem: Subproblem) -> InnerResult:
        """Sweep from the splitting's own start, until it converges, diverges or strays too far."""
        if splitting.answer not in splitting.blocks:
            raise InputError(
                "A split_form must name the block that holds x: Splitting(answer=...)."
            )
        x, history = subproblem.x, []
        path = sweeps(splitting, mu=self.mu, schedule=self.schedule)
        for state in islice(path, self.max_steps or _SWEEPS):
            if not math.isfinite(state.primal + state.dual):
                break
            history.append(subproblem.value(x := state.x[splitting.answer]))
            solved = max(state.primal, state.dual) < _SOLVED * subproblem.tol
            if solved or norm(x - subproblem.x) > subproblem.radius or subproblem.out_of_time():
                break
        return InnerResult(x, history=history)
