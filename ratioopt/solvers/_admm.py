"""ADMM as an inner solver."""

from dataclasses import dataclass
from typing import Literal

from ratioopt._core.errors import InputError
from ratioopt._core.inputs import as_count
from ratioopt.admm._engine import first_penalty
from ratioopt.admm._splitting import Schedule
from ratioopt.forms import Subproblem
from ratioopt.forms._hand_written import own_split
from ratioopt.forms._split import Split, split_obstacle
from ratioopt.registry import solvers
from ratioopt.solvers._admm_plain import PlainRun
from ratioopt.solvers._admm_run import Run
from ratioopt.solvers._base import InnerResult, Solver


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

    A problem's own `split_form` gets none of these, only plain sweeps. Its blocks and multipliers
    are carried from one λ to the next.

    Parameters
    ----------
    mu : float or "auto"
        The first penalty $\mu$. A hand-written splitting keeps it, unless it is "auto": then it is
        fitted as in `admm.run`, and raised where the sweeps cycle or diverge. The derived splitting
        fits its weights in any case, so there "auto" is 1.
    schedule : callable, optional
        One of `ratioopt.admm`'s schedules. It gives plain sweeps, always with the copy.
    max_steps : int, optional
        Sweeps for each λ. By default 3 to 12, or up to 200 if the splitting is hand-written or
        unscaled.
    scaled : bool
        Measure each variable in its own unit, weight each constraint by its term's curvature, so
        that $\mu$ has no unit, and carry blocks and multipliers from one λ to the next. False gives
        the paper's form: all weights are 1, and each λ starts afresh from zero multipliers.
    """

    mu: float | Literal["auto"] = 1.0
    schedule: Schedule | None = None
    max_steps: int | None = None
    scaled: bool = True

    def __post_init__(self) -> None:
        first_penalty(self.mu)
        if self.max_steps is not None:
            as_count(self.max_steps, "max_steps")
        if self.schedule is not None and not callable(self.schedule):
            raise InputError(f"schedule must be like admm.Geometric(), not {self.schedule!r}.")

    def obstacle(self, subproblem: Subproblem) -> str | None:
        obstacle = split_obstacle(subproblem.terms, subproblem.domain)
        return None if obstacle and own_split(subproblem) else obstacle

    def minimise(self, subproblem: Subproblem) -> InnerResult:
        splitting = own_split(subproblem)
        if splitting is None and self.scaled:
            return Run(subproblem, first_penalty(self.mu), self.schedule).result(self.max_steps)
        splitting = (
            splitting or Split(subproblem.terms, subproblem.domain, subproblem.x).splitting()
        )
        if splitting.answer not in splitting.blocks:
            raise InputError(
                "A split_form must name the block that holds x: Splitting(answer=...)."
            )
        run = PlainRun(splitting, subproblem, self.mu, self.schedule, self.max_steps)
        # On a discrete domain the blocks are a relaxation, which the rounded point has left behind.
        return run.warm() if self.scaled and not subproblem.domain.discrete else run.afresh()
