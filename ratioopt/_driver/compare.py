"""Cross-validation of inner solvers."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ratioopt._core.arrays import Array, Variable, arrays_of
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import as_positive, as_rng
from ratioopt._core.result import Result
from ratioopt._core.stored import Stored
from ratioopt._driver.choice import choose_solver, resolve
from ratioopt._driver.multistart import Multistart
from ratioopt._driver.solve import solve
from ratioopt._model import compile_problem, sign_of
from ratioopt._numerics.linalg import largest_angle
from ratioopt._problem import RatioProblem
from ratioopt.solvers import Solver


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Stored):
    """What `compare` returns. Print it for the report.

    Attributes
    ----------
    results : dict of str to Result
        Each solver's result from the common start.
    best : str
        The solver with the best ratio.
    angles : dict of str to float
        The largest principal angle between each answer's columns and the best's, in degrees.
        On a `Product` it is the largest of any factor.
    verdicts : dict of (str, str) to str
        For each pair that disagrees, keyed (worse, better): ``"stopped short"`` if the better
        solver improves on the worse one's answer, and otherwise ``"local optima"``.
    restarted : dict of (str, str) to Result
        The runs behind the verdicts: (a, b) is solver a from the answer of solver b.
    """

    results: dict[str, Result]
    best: str
    angles: dict[str, float]
    verdicts: dict[tuple[str, str], str]
    restarted: dict[tuple[str, str], Result]

    @property
    def agree(self) -> bool:
        """Whether all the ratios agree."""
        return not self.verdicts

    def __repr__(self) -> str:
        width = max(map(len, [*self.results, "solver"]))
        lines = [
            f"{'solver':<{width}} {'ratio':>16} {'seconds':>8} {'outer':>6} {'inner':>6} "
            f"{'feasibility':>11} {'angle':>9}  status"
        ]
        lines += [
            f"{name:<{width}} {result.ratio:>16.10g} {result.seconds:>8.3f} {result.n_iter:>6} "
            f"{result.n_inner:>6} {result.feasibility:>11.1e} {self.angles[name]:>8.3f}°  "
            f"{result.status.value}{', certified' * result.certified}"
            for name, result in self.results.items()
        ]
        for (worse, better), verdict in self.verdicts.items():
            finding = (
                f"{worse} stopped short"
                if verdict == "stopped short"
                else f"{worse} and {better} are at two local optima"
            )
            lines.append(
                f"{finding}: from its answer {better} reaches "
                f"{self.restarted[better, worse].ratio:.10g}, "
                f"and from that of {better} it reaches {self.restarted[worse, better].ratio:.10g}."
            )
        if self.agree:
            finished = all(result.converged for result in self.results.values())
            lines.append(
                "The solvers agree."
                if finished
                else "The ratios agree, but not every run converged."
            )
        return "\n".join(lines)


Comparison.__module__ = "ratioopt"


def compare(
    problem: RatioProblem,
    solvers: Sequence[str | Solver] | Mapping[str, str | Solver],
    *,
    x0: ArrayLike | tuple[Variable, ...] | None = None,
    rng: int | np.random.Generator | None = 0,
    agreement: float = 1e-5,
    **options: Any,
) -> Comparison:
    """Run several inner solvers from the same start, and explain any difference.

    Where two differ, each is restarted from the other's answer. That tells two local optima from
    a solver that stopped short.

    Parameters
    ----------
    problem : RatioProblem
    solvers : sequence of str or Solver, or a mapping from labels to them
    x0 : array_like, or a tuple on a `Product`, optional
        The common start. By default, the best of the problem's own.
    rng : int, numpy.random.Generator or None
    agreement : float
        Ratios agree if their relative difference is below this.
    **options
        Passed to `solve`.

    Returns
    -------
    Comparison
    """
    as_positive(agreement, "agreement")
    entrants = _label(solvers)
    start = _common_start(problem, entrants.values(), x0, as_rng(rng))

    def run(name: str, start: Any) -> Result:
        return solve(problem, inner=entrants[name], x0=start, rng=rng, **options)

    def gain(old: Result, new: Result) -> bool:
        unit = max(abs(old.ratio), abs(new.ratio), 1e-6 * abs(results[ranking[0]].history[0].ratio))
        return sign_of(problem) * (old.ratio - new.ratio) > agreement * unit

    results = {name: run(name, start) for name in entrants}
    ranking = sorted(results, key=lambda name: sign_of(problem) * results[name].ratio)
    verdicts, restarted = {}, {}
    for better, worse in combinations(ranking, 2):
        if gain(results[worse], results[better]):
            restarted[better, worse] = run(better, results[worse].x)
            restarted[worse, better] = run(worse, results[better].x)
            short = gain(results[worse], restarted[better, worse])
            verdicts[worse, better] = "stopped short" if short else "local optima"
    best = results[ranking[0]].x
    problem._conclude(results[ranking[0]])
    angles = {name: _angle(best, result.x) for name, result in results.items()}
    return Comparison(
        results=results, best=ranking[0], angles=angles, verdicts=verdicts, restarted=restarted
    )


def _common_start(
    problem: RatioProblem, entrants: Iterable[object], x0: Variable, rng: np.random.Generator
) -> Variable:
    """It also refuses a solver that does not fit, before any of them has spent time."""
    probe = None
    with np.errstate(all="ignore"):
        for inner in entrants:
            if probe is None or probe._model.engine:
                model = compile_problem(problem, x0, inner)
                probe = Multistart.of(
                    model, None if x0 is None else model.apply(x0), 0, rng
                ).probe()
            choose_solver(inner, probe)
    assert probe
    return model.invert(probe.x)


def _angle(a: Variable, b: Variable) -> float:
    def columns(x: Variable) -> Iterator[Array]:
        return (each if each.ndim == 2 else each.ravel() for each in arrays_of(x))

    return math.degrees(max(map(largest_angle, columns(a), columns(b))))


def _label(solvers: Any) -> dict[str, Any]:
    if isinstance(solvers, str | Solver) or not solvers:
        raise InputError(f'solvers must be a list, such as ["admm", "manifold"], not {solvers!r}.')
    if isinstance(solvers, Mapping):
        return dict(solvers)
    entrants: dict[str, Any] = {}
    for position, inner in enumerate(solvers, start=1):
        name = inner if isinstance(inner, str) else resolve(inner)[1]
        entrants[f"{name} {position}" if name in entrants else name] = inner
    return entrants
