"""Exact zeros, where a penalty on x itself has driven entries nearly there."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ratioopt._core.arrays import EPS
from ratioopt._core.errors import ProblemError
from ratioopt._objectives import Objective, Point
from ratioopt.terms import L2, Identity, Penalty
from ratioopt.terms._tree import leaves

_SHARES = 1e-3, 1e-6, 1e-10  # of the largest entry, below which entries are tried at 0
_ROUNDING = 16 * EPS  # of the ratio


def with_exact_zeros(objective: Objective, best: Point) -> Point:
    """The point without its tiny entries, if that is no worse."""
    if not any(map(_has_kinks_at_zero, leaves(objective.loss(best)))):
        return best
    sizes, data, tried = np.abs(best.x), objective.model.constraints, 0
    for share in _SHARES:
        small = sizes < share * sizes.max()
        if (count := int(np.count_nonzero(sizes[small]))) in (0, tried):
            continue
        x, tried = np.where(small, 0.0, best.x), count
        if objective.domain.orthonormal and not objective.model.structure.constrained:
            x = np.where(small, 0.0, objective.domain.project(x))
        elif data and (v := data.restored(x.ravel())) is not None:
            x = v.reshape(x.shape)
        elif data:
            continue
        with suppress(ProblemError):
            if (point := objective.evaluate(x)).loss <= best.loss:
                return point
            if point.loss <= best.loss + _ROUNDING * abs(best.loss):
                return replace(best, x=point.x)
    return best


def _has_kinks_at_zero(leaf: tuple[float, object]) -> bool:
    sign, term = leaf
    on_x = isinstance(term, Penalty) and type(term.of) is Identity and not term.differentiable
    return on_x and sign > 0 and type(term) is not L2
