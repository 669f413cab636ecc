"""One check of the derivatives that users or autograd supply, against difference quotients."""

import math
from contextlib import suppress

import numpy as np

from ratioopt._core.errors import ProblemError
from ratioopt._core.tolerances import PROBE_SEED
from ratioopt._numerics.differences import slope_mismatch
from ratioopt._objectives import Objective, Point
from ratioopt.domains._geometry import aside
from ratioopt.terms import Dot, Penalty, Quadratic, Term
from ratioopt.terms._ratios import Combined, Weighted
from ratioopt.terms._recorded import Recorded, Replayed
from ratioopt.terms._tree import leaves
from ratioopt.terms._vector_function import VectorFunction


def check_derivatives(objective: Objective, start: Point) -> None:
    """Refuse a wrong gradient. autograd ignores some arguments of NumPy's functions in silence."""
    domain, rng, fault = objective.domain, np.random.default_rng(PROBE_SEED), None
    with suppress(ProblemError):  # if the solver meets it, it is reported then
        if not (domain.discrete or objective.model.engine) and _fault(objective, start, rng):
            # A start at a ratio of 0 has units too small to see past rounding, so ask again.
            other = objective.evaluate(domain.random(rng))
            fault = _fault(objective, other if other.loss < math.inf else start, rng)
    if fault:
        raise ProblemError(
            f"{fault} If autograd derived it, rewrite the method without options such as `where=` "
            "and `keepdims=`, which it can ignore, or give the gradient by hand. Differences need "
            "a smooth method in double precision."
        )


def _fault(objective: Objective, point: Point, rng: np.random.Generator) -> str | None:
    foreign = [t for t in components(objective, point) if not _is_ours(t)]
    if not foreign:
        return None
    subproblem = objective.surrogate(point)
    geometry = subproblem.domain._geometry(subproblem.units())
    x = aside(geometry, point.x, rng)
    for term in foreign:
        if found := slope_mismatch(term.value_at, term.gradient_at(x), x, geometry, rng):
            return f"The gradient of {term} is wrong: {found}."
    return None


def _is_ours(term: Term) -> bool:
    if isinstance(term, Combined):
        return isinstance(term.combine, Recorded) and all(map(_is_ours, term._operands))
    if isinstance(term, Weighted):
        return isinstance(term.of, VectorFunction) and isinstance(term.of._value, Replayed)
    return isinstance(term, Dot | Penalty | Quadratic | Recorded)


def components(objective: Objective, point: Point) -> list[Term]:
    """The innermost terms of the numerators and denominators, and then whatever combines them."""
    wholes = *objective.surrogate(point)._surrogate.parts, objective.loss(point)
    found = list({id(term): term for whole in wholes for _, term in leaves(whole)}.values())
    for method in objective.model.methods.values():  # a tape may have replaced a gradient by hand
        if method._gradient and isinstance(method, VectorFunction):
            found.append(Weighted(method, np.linspace(1, 2, len(method(point.x)))))
        elif method._gradient and isinstance(method, Term) and method not in found:
            found.append(method)
    return found + [wholes[-1]] * (objective.model.kind == "sum" and wholes[-1].differentiable)
