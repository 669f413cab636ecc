"""As much of a model as a batch needs. Reading the tapes for terms costs more than its descent."""

from ratioopt._batch.sets import sets_of
from ratioopt._core.inputs import holds_complex
from ratioopt._model import Model, sign_of
from ratioopt._model.compile import _HOOKS, _check, _packing
from ratioopt._model.recordings import recordings
from ratioopt._several import METHODS, SumOfRatios
from ratioopt.terms import Map, Sum, Term


def outline(problem: object, x0: object) -> Model | None:
    """That of a sum of ratios in plain methods, without its trees and its constraints.

    One ratio has none, because its terms decide whether it can be certified.
    """
    if not isinstance(problem, SumOfRatios) or problem.method not in METHODS:
        return None
    sides = getattr(problem, "numerator", None), getattr(problem, "denominator", None)
    if problem._gives("reduced") or any(
        not callable(s) or isinstance(s, Term | Map) for s in sides
    ):
        return None
    _check(problem)
    packing = _packing(problem, holds_complex(x0))
    if sets_of(packing.domain) is None:
        return None
    return Model(
        problem=problem,
        kind="sum",
        sign=sign_of(problem),
        numerator=Sum([]),
        denominator=Sum([]),
        recordings=recordings(problem, packing),
        packing=packing,
        constraints=None,
        hooks=frozenset(filter(problem._gives, _HOOKS)),
    )
