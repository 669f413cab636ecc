"""Jacobians by central differences."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from ratioopt._core.arrays import EPS, Array, inner, norm
from ratioopt._numerics.line_search import Space

_STEP = EPS ** (1 / 3)  # balances truncation against rounding, on the variable's true scale
_NEAR_ZERO = 1e-2  # a variable below this share of its unit gets the step of one at that share
_BENT = 1e-3  # a larger second difference, against the first, shows a step that is too long
_FAINT = 1e-9  # a smaller change, against the value, has lost too many digits
_RESCALING, _TRIES = 100.0, 4
_LENGTHS = 1e-5, 1e-6, 1e-4, 1e-7, 1e-3  # relative steps; some avoid both rounding and kinks
_TOLERANCE = 1e-3  # a smaller error in a slope moves the optimum's ratio by about its square


def jacobian_by_differences(function: Callable[[Array], Array], v: Array, units: Array) -> Array:
    """The Jacobian at a vector v, shape (m, n). Each step is fitted to what the function shows."""
    here, steps = function(v), _STEP * np.maximum(np.abs(v), _NEAR_ZERO * units)
    slopes, floor = np.empty((len(v), len(here))), _FAINT * np.abs(here)
    open_, direction = np.arange(len(v)), np.zeros(len(v))
    for _ in range(_TRIES):
        ahead, behind = v + steps, v - steps
        rise = _with_each(function, v, ahead, open_) - here
        fall = here - _with_each(function, v, behind, open_)
        # On a boundary one side may be undefined.
        rise, fall = (
            np.where(np.isfinite(rise), rise, fall),
            np.where(np.isfinite(fall), fall, rise),
        )
        slopes[open_] = (rise + fall) / (ahead - behind)[open_, None]
        change = np.abs(rise) + np.abs(fall)
        bent = ((np.abs(rise - fall) > _BENT * change) & (change > _RESCALING * floor)).any(axis=1)
        wanted = np.where(bent, -1, change.any(axis=1) & (change <= floor).all(axis=1))
        again = (wanted != 0) & (wanted != -direction[open_])
        if not again.any():
            break
        open_ = open_[again]
        direction[open_] = wanted[again]
        steps[open_] *= _RESCALING ** direction[open_]
    return np.nan_to_num(slopes.T, posinf=0.0, neginf=0.0)


def _with_each(function: Callable[[Array], Array], v: Array, other: Array, index: Array) -> Array:
    """The values at v with each of these entries in turn taken from `other`, a row for each."""
    moved, values = v.copy(), []
    for j in index:
        moved[j] = other[j]
        values.append(function(moved))
        moved[j] = v[j]
    return np.array(values)


def slope_mismatch(
    value: Callable[[Array], float],
    gradient: Array,
    x: Array,
    geometry: Space,
    rng: np.random.Generator,
    tolerance: float = _TOLERANCE,
) -> str | None:
    """How a gradient differs from central differences that agree with one another, if it does."""
    direction, errors = geometry.units * rng.standard_normal(x.shape), {}
    # A value near 0 is a sum of terms that cancel, and has their rounding.
    size = abs(value(x)) + inner(np.abs(gradient), np.abs(x))
    for length in _LENGTHS:
        ahead, behind = (geometry.move(x, side * length * direction)[0] for side in (1, -1))
        rise, predicted = value(ahead) - value(behind), inner(gradient, ahead - behind)
        typical = norm(gradient * (ahead - behind)) / np.sqrt(x.size)
        if not abs(rise - predicted) > tolerance * max(abs(rise), typical) + 100 * EPS * size:
            return None
        errors[length] = (rise - predicted) / length
    # The errors of a noisy or discontinuous function vary with the length.
    if not any(abs(errors[a] / errors[b] - 1) < 0.1 for a, b in pairwise(sorted(errors))):
        return None
    return f"it predicts a change of {predicted:.6g} where the value changes by {rise:.6g}"
