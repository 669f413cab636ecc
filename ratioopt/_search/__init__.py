"""Searches for the global optimum, which prove a bound as they go."""

from contextlib import suppress

from ratioopt._core.errors import SolverMismatchError
from ratioopt._model import Model
from ratioopt._search.base import Declined, Incumbent, Progress, Search
from ratioopt._search.enumeration import Enumeration
from ratioopt._search.linear_ratios import LinearRatioSearch
from ratioopt._search.rates import RateSearch
from ratioopt._search.scip import ScipSearch

# The first that takes a model searches it, also in a default solve.
SEARCHES: list[type[Search]] = [RateSearch, LinearRatioSearch, Enumeration]
# Only under `gap=`, for what those decline and the usual solve does not certify.
FALLBACKS: list[type[Search]] = [ScipSearch]


def own_search(model: Model) -> Search | None:
    for kind in SEARCHES:
        with suppress(Declined):
            return kind(model)
    return None


def fallback_search(model: Model) -> Search:
    reason = "no search takes it"
    for kind in FALLBACKS:
        try:
            return kind(model)
        except Declined as declined:
            reason = str(declined)
    raise SolverMismatchError(
        f"No bound can be proved for {model.name}, as `gap=` asks: {reason}. Without `gap=`, the "
        "solve finds a local optimum."
    )


__all__ = ["Declined", "Incumbent", "Progress", "Search", "fallback_search", "own_search"]
