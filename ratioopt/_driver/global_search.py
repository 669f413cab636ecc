"""Run a search for the global optimum, and finish its best point by a descent."""

import math
from contextlib import closing, suppress

from ratioopt._check.verdict import within_gap
from ratioopt._core.errors import ProblemError
from ratioopt._driver.descent import Descent
from ratioopt._driver.multistart import Multistart
from ratioopt._driver.run import Run
from ratioopt._search import Incumbent, Search, fallback_search, own_search


def best_descent(starts: Multistart, run: Run, by_default: bool) -> Descent:
    """The winner of the starts, of a search, or of both."""
    model = run.objective.model
    search = own_search(model) if run.gap is not None or by_default else None
    if run.gap is not None and not (search and by_default):
        winner = starts.search(run)
        if winner.verdict.certified or not winner.best.loss > -math.inf:
            return winner
        return _searched(search or fallback_search(model), winner, run)
    if search is None or (run.gap is None and not search.default_nodes):
        return starts.search(run)
    first = run.descent(run.objective, min(starts.starts, key=lambda point: point.loss))
    return _searched(search, first, run, starts if run.gap is None else None)


def _searched(
    search: Search, descent: Descent, run: Run, starts: Multistart | None = None
) -> Descent:
    gap = search.default_gap if run.gap is None else run.gap
    budget = search.default_nodes if run.gap is None else math.inf
    objective, best = run.objective, Incumbent(descent.best.x, descent.best.loss, gap)
    with closing(search.run(best)) as steps:  # type: ignore[type-var]
        for step in steps:
            run.lower = max(run.lower, step.bound)
            with suppress(ProblemError):
                if step.x is not None and (point := objective.evaluate(step.x)).beats(descent.best):
                    history, descent = descent.history, Descent(objective, point, run)
                    descent.history[:0] = history
                    best.x, best.loss = point.x, point.loss
            run.report(descent)
            if run.lower >= best.cutoff or step.nodes >= budget:
                break
    descent.advance(run.tol)
    if (
        starts
        and run.lower < best.cutoff
        and (rival := starts.search(run)).best.beats(descent.best)
    ):
        descent = rival
    descent.verdict = within_gap(descent.verdict, descent.best, run.lower, run.gap)
    return descent
