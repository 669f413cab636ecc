"""The bound that multipliers prove, worked out from the unscaled rows. No engine is believed.

Multipliers z in the dual cones leave a residual r in each column, and every feasible u has an
objective of at least ``r @ u`` plus a constant. A residual is charged at its variable's limit
(Neumaier and Shcherbina, 2004). It is forgiven only if it is rounding beside that column's own
terms, which no choice of units changes.
"""

import math
from dataclasses import replace

import numpy as np

from ratioopt._conic.form import Form
from ratioopt._conic.least_norm import DENSE_ENTRIES, least_norm
from ratioopt._core.arrays import EPS, Array, inner

# The share of its terms up to which a residual is forgiven. So a bound is exact for data that
# differ by this share. An interior point method leaves more than a vertex does.
_LINEAR, _CURVED = 1e-12, 1e-9
_CORRECTIONS = 3  # of the multipliers; each may set some to zero, and so need another
_VANISHED = 1e-6  # a correction that leaves this share of a multiplier has aimed at zero


def lower_bound(
    form: Form, z: Array, u: Array, t: float, reach: Array, enough: float
) -> tuple[float, Array]:
    """A proved limit below the minimum, and the multipliers that prove it.

    The answer is ``u / t``, where t makes a ratio's denominator 1. The minimiser is taken to be
    within `reach` of u. The multipliers are corrected until the bound is `enough`.
    """
    best = -math.inf, z
    for left in range(_CORRECTIONS, -1, -1) if np.isfinite(z).all() else ():
        z = _into_dual(form, z)
        bound = _bound(form, z, u, t, reach)
        best = (bound, z) if bound > best[0] else best
        if bound >= enough or not left or (corrected := _corrected(form, z)) is None:
            break
        z = corrected
    return best


def proves_empty(form: Form, z: Array) -> bool:
    """Whether a combination of the rows cannot hold (Farkas)."""
    rows, zeros = np.append(np.ones(len(z)), 0.0) * form.z, np.zeros(form.width)
    return lower_bound(replace(form, z=rows), z, zeros, 1.0, zeros, math.ulp(0))[0] > 0


def residuals(form: Form, z: Array) -> tuple[Array, Array, Array]:
    """Of each column and last of the constants: what z leaves, its terms' size, and if too much."""
    weights = np.append(-z, 1.0)
    residual = form.z._combined(weights, form.width)
    sizes = form.term_sizes(weights)
    return residual, sizes, np.abs(residual) > (_CURVED if form.cones else _LINEAR) * sizes


def _bound(form: Form, z: Array, u: Array, t: float, reach: Array) -> float:
    residual, sizes, charged = residuals(form, z)
    r, constant, charged = residual[:-1], residual[-1], charged[:-1]
    forgiven = np.where(charged, 0.0, r)
    rounding = inner(forgiven, u) - inner(np.abs(forgiven), reach) - 4 * EPS * sizes[-1] * t
    if charged.any():
        constant += inner(r[charged], np.where(r > 0, *form.limits)[charged])
    if form.denominator is None:
        return constant + rounding
    # Here the objective less z times the denominator is at least the constant.
    if abs(constant) <= (_CURVED if form.cones else _LINEAR) * sizes[-1]:
        rounding += constant * t
    elif constant < 0:
        least = _least_denominator(form)
        rounding += constant / least if least > 0 else -math.inf
    return z[form.denominator] + min(rounding, 0.0)


def _least_denominator(form: Form) -> float:
    g = form.z.where(np.arange(len(form.z)) == form.denominator)
    return float(g._least(*form.limits)[0])


def _into_dual(form: Form, z: Array) -> Array:
    z = z.copy()
    z[form.equations : form.n_linear] = z[form.equations : form.n_linear].clip(0)
    for cone, rows in form.each_cone():
        z[rows] = cone.into_dual(z[rows])
    return z


def _corrected(form: Form, z: Array) -> Array | None:
    """Multipliers without a residual, each changed by the least share of itself; or None."""
    (residual, _, charged), used = residuals(form, z), np.flatnonzero(z)
    count = form.width + (form.denominator is not None)
    if not charged[:count].any() or not len(used):
        return None
    matrix = form.z._homogenised(form.width).matrix(form.width + 1)[used][:, :count].T
    matrix = matrix.toarray() if math.prod(matrix.shape) <= DENSE_ENTRIES else matrix
    moved, z = z[used] + least_norm(matrix, np.abs(z[used]), residual[:count]), z.copy()
    z[used] = np.where(np.abs(moved) > _VANISHED * np.abs(z[used]), moved, 0.0)
    return z if np.isfinite(z).all() else None
