"""The suites that the runner knows."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from benchmarks import generated
from benchmarks.generated import exact, outcomes
from benchmarks.generated.exact import judge
from ratioopt import RatioProblem


class Suite(NamedTuple):
    """`faults` are the outcomes that are false claims. `stated` gives a case's `RatioProblem`."""

    families: Collection[str]
    family_of: Callable[[int], str]
    problem: Callable[[int], Any]
    stated: Callable[[Any], RatioProblem]
    outcome: Callable[..., outcomes.Outcome]
    outcomes: dict[str, str]
    faults: Collection[str]


SUITES = {
    "planted": Suite(
        generated.FAMILIES,
        generated.family_of,
        generated.problem,
        lambda case: case.problem,
        outcomes.outcome,
        outcomes.OUTCOMES,
        ["wrong"],
    ),
    "exact": Suite(
        exact.FAMILIES,
        exact.family_of,
        exact.problem,
        lambda case: case.state().problem,
        judge.outcome,
        judge.OUTCOMES,
        judge.FAULTS,
    ),
}
