"""Cross-validation of inner solvers."""

import math
import numbers
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ratioopt._core.arrays import Array, Variable, arrays_of
from ratioopt._core.errors import InputError, ProblemError
from ratioopt._core.inputs import as_count, as_positive, as_rng
from ratioopt._core.result import Result
from ratioopt._driver.choice import choose_solver
from ratioopt._driver.comparison import Comparison
from ratioopt._driver.labels import labelled
from ratioopt._driver.multistart import Multistart
from ratioopt._driver.solve import solve
from ratioopt._driver.starts import is_usable, to_scale
from ratioopt._model import compile_problem, sign_of
from ratioopt._numerics.linalg import largest_angle
from ratioopt._objectives import objective_of
from ratioopt._problem import RatioProblem
from ratioopt.solvers import Solver

_DRAWS = 20  # of a seed's random start, while the ratio is undefined there


def compare(
    problem: RatioProblem,
    solvers: Sequence[str | Solver] | Mapping[str, str | Solver],
    *,
    x0: ArrayLike | tuple[Variable, ...] | None = None,
    rng: int | np.random.Generator | None = 0,
    seeds: Iterable[int] | None = None,
    agreement: float = 1e-5,
    **options: Any,
) -> Comparison:
    """Run several inner solvers from the same start, and explain any difference.

    Where two differ, each is restarted from the other's answer. That tells two local optima from
    a solver that stopped short. With `seeds`, this is done for each solver's best run.

    Parameters
    ----------
    problem : RatioProblem
        An instance of a subclass, or a built-in problem.
    solvers : sequence of str or Solver, or a mapping from labels to them
        In a sequence, solvers of one kind are labelled by the settings in which they differ, as
        in ``"admm(mu=2)"``.
    x0 : array_like, or a tuple on a `Product`, optional
        The common start. By default, the best of the problem's own.
    rng : int, numpy.random.Generator or None
        The seed of a comparison from one start.
    seeds : iterable of int, optional
        Run each solver once for each seed, from a random point of the domain that the seed draws,
        or from `x0` if that is given. Each solver first takes one step that is not timed, so that
        no run pays for an import.
    agreement : float
        Ratios agree if their relative difference is below this.
    **options
        Passed to `solve`.

    Returns
    -------
    Comparison
    """
    as_positive(agreement, "agreement")
    entrants, sign = labelled(solvers), sign_of(problem)

    def run(name: str, start: Variable, rng: Any, **more: Any) -> Result:
        return solve(problem, inner=entrants[name], x0=start, rng=rng, **options | more)

    def loss(result: Result) -> float:
        return sign * result.ratio

    def gain(old: Result, new: Result) -> bool:
        unit = max(abs(old.ratio), abs(new.ratio), 1e-6 * abs(winner.history[0].ratio))
        return loss(old) - loss(new) > agreement * unit

    rngs = _generators(seeds, rng)
    start = _common_start(problem, entrants.values(), x0, as_rng(rng))
    starts = dict.fromkeys(rngs, start)
    if seeds is not None:
        if x0 is None:
            starts = _random_starts(problem, next(iter(entrants.values())), rngs, start)
        for name in entrants:
            run(name, start, rng, callback=lambda _: True, progress=False)

    runs, cpu_times = {}, {}
    for name in entrants:
        for seed, start in starts.items():
            began = time.process_time()
            runs[name, seed] = run(name, start, rngs[seed])
            cpu_times[name, seed] = time.process_time() - began

    results = {name: min((runs[name, seed] for seed in rngs), key=loss) for name in entrants}
    ranking = sorted(results, key=lambda name: loss(results[name]))
    winner, verdicts, restarted = results[ranking[0]], {}, {}
    for better, worse in combinations(ranking, 2):
        if gain(results[worse], results[better]):
            restarted[better, worse] = run(better, results[worse].x, rng)
            restarted[worse, better] = run(worse, results[better].x, rng)
            short = gain(results[worse], restarted[better, worse])
            verdicts[worse, better] = "stopped short" if short else "local optima"
    ends = {seed: sorted((runs[name, seed] for name in entrants), key=loss) for seed in rngs}
    disputed = [seed for seed, each in ends.items() if gain(each[-1], each[0])]
    problem._conclude(winner)
    return Comparison(
        results=results,
        best=ranking[0],
        angles={name: _angle(winner.x, result.x) for name, result in results.items()},
        verdicts=verdicts,
        restarted=restarted,
        runs=runs,
        cpu_times=cpu_times,
        disputed=() if seeds is None else tuple(disputed),
    )


def _generators(seeds: Iterable[int] | None, rng: Any) -> dict[Any, Any]:
    """The `rng` of each start's solves, by the seed that names the start."""
    if seeds is None:
        return {int(rng) if isinstance(rng, numbers.Integral) else None: rng}
    if rng != 0:
        raise InputError("Give either rng, for one start, or seeds, for several.")
    listed = list(seeds) if isinstance(seeds, Iterable) else []
    listed = [as_count(seed, "Each of seeds", minimum=0) for seed in listed]
    if not listed or len(set(listed)) < len(listed):
        raise InputError(f"seeds must be different integers, such as range(10), not {seeds!r}.")
    return {seed: seed for seed in listed}


def _random_starts(
    problem: RatioProblem, inner: object, seeds: Iterable[int], own: Variable
) -> dict[int, Variable]:
    """The problem's `own` start stands in where the ratio is undefined at every draw."""
    objective = objective_of(compile_problem(problem, None, inner))

    def start(rng: np.random.Generator) -> Variable:
        for _ in range(_DRAWS):
            with suppress(ProblemError):
                x = objective.domain.random(rng)
                point = objective.evaluate(
                    x if objective.domain.compact else to_scale(objective, x)
                )
                if is_usable(objective, point):
                    return objective.model.invert(point.x)
        return own

    with np.errstate(all="ignore"):
        return {seed: start(as_rng(seed)) for seed in seeds}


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
