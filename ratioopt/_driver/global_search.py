"""Run a search for the global optimum, and finish its best point by a descent."""

import math
from contextlib import closing, suppress
from dataclasses import replace

from ratioopt._check.divergence import is_pole
from ratioopt._check.verdict import Verdict, within_gap
from ratioopt._core.clock import out_of_time
from ratioopt._core.errors import ProblemError
from ratioopt._core.result import Status
from ratioopt._driver.derivatives import check_derivatives
from ratioopt._driver.descent import Descent
from ratioopt._driver.multistart import Multistart
from ratioopt._driver.run import Run
from ratioopt._driver.starts import usable_starts
from ratioopt._search import Incumbent, Search, fallback_search, own_search

# Between two steps of the history, the gap falls to this share, or so many reports pass.
_NARROWED, _REPORTS = 0.9, 200
_SETTLED = 1e-7  # a gap that leaves further starts nothing worth finding


def default_descent(starts: Multistart, run: Run) -> Descent:
    """A search for a fixed count of nodes, if one fits, and the starts unless it settles all."""
    model = run.objective.model
    chosen = getattr(model.problem, "method", "auto") != "auto" and model.kind == "sum"
    continuous = not (model.structure.integer or model.domain.discrete)
    convex = (
        model.kind == "ratio" and continuous and run.objective.has_one_optimum(starts.starts[0])
    )
    search = None if chosen or convex or not run.max_iter else own_search(model)
    if search is None or not search.default_nodes:
        return starts.search(run)
    best = _searched(search, _first(starts, run), run, search.default_gap, search.default_nodes)
    best = _polished(best, run)
    if not _judged(best, run).certified:
        best.advance(run.tol)
        settled = best.best.loss - run.lower <= max(search.default_gap, _SETTLED) * abs(
            best.best.loss
        )
        own = len(starts.starts) > 1 or model.hooks & {"starts", "neighbours"}
        settled |= best.verdict.status is Status.UNBOUNDED
        if not settled and (own or not search.tries_starts):
            rival = starts.search(run)
            best = rival if _overtakes(rival, best) else best
    best.verdict = _judged(best, run)
    return best


def proved_descent(
    starts: Multistart, run: Run, search: Search | None, gap: float, *, named: bool
) -> Descent:
    """A search until the gap is closed. With none, or a `named` solver, starts come first."""
    model = run.objective.model
    if search and not named:
        best, run.solver_name = _first(starts, run), search.name
    else:
        best = starts.search(run)
        if best.verdict.certified or best.verdict.status is Status.UNBOUNDED:
            return best
        if proof := best.verdict.proof:
            run.lower = model.sign * proof.bound
        run.steps += best.history
    if not _judged(best, run).certified:
        best = _searched(search or fallback_search(model), best, run, gap, math.inf)
    if not _judged(best, run).certified:
        best = _polished(best, run)
    best.verdict = _judged(best, run)
    return best


def _first(starts: Multistart, run: Run) -> Descent:
    """At the best start. It takes no step, since the search finds good points sooner."""
    check_derivatives(starts.raced, (points := starts.starts)[0])
    if starts.raced is not run.objective:
        points = usable_starts(run.objective, (point.x for point in points))
    return run.descent(run.objective, min(points, key=lambda point: point.loss))


def _searched(search: Search, descent: Descent, run: Run, gap: float, nodes: float) -> Descent:
    """A descent that stands at the search's best point."""
    objective, best = run.objective, Incumbent(descent.best.x, descent.best.loss, gap)
    shown, waited = math.inf, 0
    run.record(descent)
    if run.bar is not None:
        run.bar.set_description(search.name, refresh=False)
    with closing(search.run(best)) as reports:  # type: ignore[type-var]
        for progress in reports:
            with suppress(ProblemError):  # a search may try points where the problem is undefined
                if progress.x is not None:
                    point = objective.evaluate(progress.x)
                    if objective.domain.discrete and is_pole(point, descent.best):
                        descent.verdict = Verdict(Status.UNBOUNDED)
                        break
                    if point.beats(descent.best):
                        run.rank(descent := Descent(objective, point, run))
                        best.x, best.loss, shown = point.x, point.loss, math.inf
            run.lower, waited = max(run.lower, progress.bound), waited + 1
            if run.lower >= best.cutoff or progress.nodes >= nodes:
                break
            if best.loss - run.lower < _NARROWED * shown or waited >= _REPORTS or out_of_time():
                shown, waited = best.loss - run.lower, 0
                run.record(descent)
                run.report(descent)
    run.record(descent)
    return descent


def _polished(descent: Descent, run: Run) -> Descent:
    """A point within the gap need not be a local optimum, as one with multipliers is."""
    if not run.objective.domain.discrete:
        descent.advance(run.tol, final=False)
    return descent


def _overtakes(rival: Descent, best: Descent) -> bool:
    ties = rival.best.loss <= best.best.loss and best.verdict.status is not Status.CONVERGED
    return ties or rival.best.beats(best.best) or rival.verdict.status is Status.UNBOUNDED


def _judged(descent: Descent, run: Run) -> Verdict:
    found = within_gap(
        run.objective, descent.start, descent.best, descent.verdict, run.lower, run.gap
    )
    late = found.status is Status.STALLED and out_of_time()
    return replace(found, status=Status.MAX_TIME) if late else found
