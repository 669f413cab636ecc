"""The entry point."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ratioopt._conic.supplied import supplying
from ratioopt._core.arrays import Array, Variable
from ratioopt._core.clock import deadline
from ratioopt._core.errors import ConvergenceWarning, InputError, warn
from ratioopt._core.inputs import as_count, as_positive, as_rng
from ratioopt._core.result import Result, Status
from ratioopt._core.tolerances import GAP
from ratioopt._driver.choice import choose_solver
from ratioopt._driver.global_search import default_descent, proved_descent
from ratioopt._driver.multistart import Multistart
from ratioopt._driver.run import Halt, Run, progress_bar
from ratioopt._model import Model, compile_problem
from ratioopt._problem import RatioProblem
from ratioopt._search import own_search
from ratioopt._search.scip import scip_engine
from ratioopt.solvers import Solver

_MOST_ROUNDING = 1e-4  # of the ratio; an answer that is further off counts as wrong


def solve(
    problem: RatioProblem,
    *,
    inner: str | Solver = "auto",
    x0: ArrayLike | tuple[Variable, ...] | None = None,
    rng: int | np.random.Generator | None = 0,
    restarts: int = 0,
    max_iter: int = 500,
    max_time: float | None = None,
    tol: float | None = None,
    gap: float | None = None,
    callback: Callable[[Result], Any] | None = None,
    progress: bool = False,
) -> Result:
    r"""Minimise or maximise $f(x) / g(x)$ by Dinkelbach's method.

    Each outer iteration sets $\lambda = f(x) / g(x)$ and lets the inner solver lower
    $f - \lambda g$. Every candidate is judged by its true ratio at a feasible point, and only a
    better one is kept.

    Parameters
    ----------
    problem : RatioProblem
        An instance of a subclass, or a built-in problem.
    inner : str or Solver
        ``"auto"``, a name in `registry.solvers`, or an object such as ``ADMM(mu=2)``. For a
        `CvxpyRatio`, the name of one of cvxpy's solvers.
    x0 : array_like, or a tuple on a `Product`, optional
        Descend from this feasible point, in place of the problem's starts and neighbours.
    rng : int, numpy.random.Generator or None
        The seed for starts and samples.
    restarts : int
        Random starts to race besides the problem's own, or besides `x0`.
    max_iter : int
        The most outer iterations from any one start.
    max_time : float, optional
        Seconds for the whole solve. It is checked between inner steps.
    tol : float, optional
        Stop when an iteration improves the ratio by less than this share. The default is
        ``problem.tol``: 1e-10, or 1e-6 for large link problems, and 1e-5 for the largest.
    gap : float, optional
        Search for the global optimum until a proved bound is within this share of the ratio. The
        result is then `certified`. A gap below 1e-8 counts as 1e-8.
    callback : callable, optional
        Called with the best `Result` so far after each outer iteration. Return True to stop.
    progress : bool
        Show the best ratio, and a search's bound, in a progress bar on standard error.

    Returns
    -------
    Result

    Raises
    ------
    SolverMismatchError
        Before the first iteration, if the solver cannot work on the problem. With `gap`, also if
        no bound can be proved, as for a black box.
    ProblemError
        If the problem returns NaN, a vector or a negative denominator.
    KeyboardInterrupt
        It propagates with the best result so far as its attribute ``result``, as does any other
        exception raised once a start has been evaluated.

    Warns
    -----
    ConvergenceWarning
        If the run stalls, is unbounded or runs out of budget.
    """
    began = time.perf_counter()
    generator, restarts = as_rng(rng), as_count(restarts, "restarts", minimum=0)
    max_iter = as_count(max_iter, "max_iter", minimum=0)
    allowed = math.inf if max_time is None else as_positive(max_time, "max_time", or_zero=True)
    gap = None if gap is None else as_positive(gap, "gap", or_zero=True)
    if callback is not None and not callable(callback):
        raise InputError(f"callback must be a function of a Result, not {callback!r}.")

    with (
        np.errstate(all="ignore"),
        deadline(began + allowed),
        supplying(None if gap is None else scip_engine),
    ):
        model = compile_problem(problem, x0, inner)
        result, reason = solve_model(
            model,
            began=began,
            inner=inner,
            x0=None if x0 is None else model.apply(x0),
            rng=generator,
            restarts=restarts,
            max_iter=max_iter,
            tol=as_positive(problem.tol if tol is None else tol, "tol", or_zero=True),
            gap=gap,
            callback=callback,
            progress=progress,
        )
    warn_of_rounding(problem, result)
    return _reported(result, reason)


def solve_model(
    model: Model,
    *,
    began: float,
    inner: str | Solver,
    x0: Array | None,
    rng: np.random.Generator,
    restarts: int,
    max_iter: int,
    tol: float,
    gap: float | None,
    callback: Callable[[Result], Any] | None,
    progress: bool = False,
    searches: bool = True,
) -> tuple[Result, str]:
    """The result, and what a warning should say of its ending.

    `x0` is packed. Without `searches`, branch and bound runs only for a `gap`.
    """
    named, gap = inner != "auto", None if gap is None else max(gap, GAP)
    search = None if gap is None else own_search(model)
    first = search.start if search and x0 is None and not named else x0
    starts = Multistart.of(model, first, restarts, rng, batched=not named)
    solver, name = choose_solver(inner, starts.probe())
    with ExitStack() as stack:
        run = Run(
            objective=starts.objective,
            solver=solver,
            solver_name=name,
            tol=tol if gap is None else min(tol, gap),
            gap=gap,
            max_iter=max_iter,
            began=began,
            search_rng=rng if x0 is None else None,
            callback=callback,
            bar=stack.enter_context(progress_bar("iterations", name=name)) if progress else None,
        )
        try:
            if gap is not None:
                winner = proved_descent(starts, run, search, gap, named=named)
            elif searches and not named and x0 is None:
                winner = default_descent(starts, run)
            else:
                winner = starts.search(run)
            return run.result(winner, winner.verdict.status), winner.verdict.reason
        except Halt as halt:
            assert run.leader
            return run.result(run.leader, halt.status), run.leader.verdict.reason
        except BaseException as error:
            if run.leader:
                error.result = run.result(run.leader, Status.STOPPED)  # type: ignore[attr-defined]
                error.add_note("The best result so far is this exception's `result` attribute.")
            raise


def warn_of_rounding(problem: RatioProblem, result: Result) -> None:
    if result.converged and (share := problem._rounding_share(result.x)) > _MOST_ROUNDING:
        warn(
            "The matrices are too ill-conditioned for the single precision that they came in: "
            f"their rounding may have moved the ratio by {min(share, 1):.2%} or more. Compute them "
            "in float64, or add a multiple of the identity."
        )


def _reported(result: Result, reason: str) -> Result:
    if result.status not in (Status.CONVERGED, Status.STOPPED):
        ending = (
            f"The {result.solver} solver ended with status {result.status.name}, at a ratio of "
            f"{result.ratio:.8g}."
        )
        warn(
            " ".join(filter(None, [ending, reason, result.status.advice])),
            ConvergenceWarning,
        )
    return result
