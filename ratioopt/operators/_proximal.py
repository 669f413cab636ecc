"""Proximal operators."""

from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from ratioopt._core.arrays import TINY, Array, as_double, norm, scale_rows, squared_row_norms
from ratioopt._core.device import DeviceArray
from ratioopt._core.errors import InputError
from ratioopt._numerics.linalg import svd
from ratioopt.registry import proximal

_NEWTON_STEPS, _CONVERGED = 50, 1e-9  # a further step would be below rounding


def _operand(v: ArrayLike, step: float) -> Array:
    if not step >= 0:
        raise InputError(f"step must be nonnegative, not {step!r}.")
    return cast(Array, v) if isinstance(v, DeviceArray) else as_double(v)


def _kept_share(lengths: Array | float, threshold: Array | float) -> Array:
    return np.maximum(lengths - threshold, 0) / np.maximum(lengths, TINY)


@proximal.register("l21")
def prox_l21(
    v: ArrayLike, step: float, *, axis: int = 1, weights: ArrayLike | None = None
) -> Array:
    r"""Shrink whole rows: the prox of $\sum_i w_i \lVert z_i \rVert_2$.

    Parameters
    ----------
    v : array_like, shape (m, r) or (m,)
        The point to start from.
    step : float
        The weight of the penalty.
    axis : {1, 0}
        The axis that each norm runs along: 1 shrinks rows, 0 shrinks columns.
    weights : array_like, optional
        One nonnegative $w_i$ for each row (or column).
    """
    v = _operand(v, step)
    if axis not in (0, 1, -1):
        raise InputError(f"axis must be 1 (rows) or 0 (columns), not {axis!r}.")
    if axis == 0:
        return prox_l21(v.T, step, weights=weights).T if v.ndim > 1 else prox_l2(v, step)
    threshold = step if weights is None else step * np.asarray(weights, dtype=float)
    return scale_rows(_kept_share(np.sqrt(squared_row_norms(v)), threshold), v)


@proximal.register("l1")
def prox_l1(v: ArrayLike, step: float) -> Array:
    r"""Shrink each entry: the prox of $\sum_{ij} |z_{ij}|$."""
    v = _operand(v, step)
    return _kept_share(np.abs(v), step) * v if v.dtype.kind == "c" else v - np.clip(v, -step, step)


@proximal.register("l2")
def prox_l2(v: ArrayLike, step: float) -> Array:
    r"""Shrink the whole array: the prox of $\lVert z \rVert_F$."""
    v = _operand(v, step)
    return _kept_share(norm(v), step) * v


@proximal.register("squared_l2")
def prox_squared_l2(v: ArrayLike, step: float) -> Array:
    r"""The prox of $\lVert z \rVert_F^2$, with no factor of a half: $v / (1 + 2t)$."""
    return _operand(v, step) / (1 + 2 * step)


@proximal.register("huber")
def prox_huber(v: ArrayLike, step: float, *, delta: float = 1.0) -> Array:
    r"""The prox of $\sum_i h(\lVert z_i \rVert_2)$ over rows, or over a vector's entries.

    $h(s) = s^2 / 2$ up to $\delta$, and $\delta (s - \delta / 2)$ beyond.
    """
    v = _operand(v, step)
    lengths = np.sqrt(squared_row_norms(v))
    return scale_rows(np.maximum(_kept_share(lengths, step * delta), 1 / (1 + step)), v)


@proximal.register("capped")
def prox_capped(v: ArrayLike, step: float, *, cap: float = 1.0) -> Array:
    r"""The prox of $\sum_i \min(\lVert z_i \rVert_2, \text{cap})$: shrink a row, or keep it."""
    v = _operand(v, step)
    lengths = np.sqrt(squared_row_norms(v))
    edge = cap + step / 2 if step < 2 * cap else np.sqrt(2 * step * cap)
    return scale_rows(np.maximum(_kept_share(lengths, step), lengths > edge), v)


@proximal.register("l2p")
def prox_l2p(v: ArrayLike, step: float, *, p: float = 0.5) -> Array:
    r"""The prox of $\sum_i \lVert z_i \rVert_2^p$, for $0 < p \le 2$.

    Below 1 it jumps: a row is either 0, or at least $(2 t (1 - p))^{1 / (2 - p)}$ long.
    """
    v = _operand(v, step)
    if not 0 < p <= 2:
        raise InputError(f"p must be above 0 and at most 2, not {p!r}.")
    if p == 1 or not step:
        return prox_l21(v, step)
    lengths = np.sqrt(squared_row_norms(v))
    shortest = (2 * step * (1 - p)) ** (1 / (2 - p)) if p < 1 else 0.0
    kept = lengths > (shortest * (2 - p) / (2 - 2 * p))
    # The kept share s solves s + c s^(p - 1) = 1. That is convex in log s, so Newton's steps fall
    # to the largest root from any point above it.
    log_c = kept * (np.log(step * p) + (p - 2) * np.log(np.where(kept, lengths, 1.0)))
    log_s = np.minimum(log_c / (1 - p), 0.0) if p > 1 else 0 * log_c
    for _ in range(_NEWTON_STEPS):
        share, pull = np.exp(log_s), np.exp(log_c + (p - 1) * log_s) * kept
        log_s = log_s - (change := (share + pull - 1) / (share + (p - 1) * pull))
        if np.abs(change).max() < _CONVERGED:
            break
    return scale_rows(np.exp(log_s) * kept, v)


@proximal.register("top_k")
def prox_top_k(v: ArrayLike, step: float, *, k: int = 1) -> Array:
    """The prox of the sum of the `k` largest magnitudes."""
    v = _operand(v, step)
    return v - step * top_k_slope(v, step, k) if step else v.copy()


def top_k_slope(v: Array, step: float, k: int) -> Array:
    """The nearest array to v / step whose magnitudes are at most 1, and add up to at most k."""
    sizes = np.abs(v)
    shares = np.minimum(sizes / step, 1.0)
    if shares.sum() > k:
        edge = np.partition(sizes, -k, axis=None)[-k]
        shares = k * tail_weights((sizes - edge) / (k * step), k)
    return shares * (v / np.where(sizes > 0, sizes, 1.0))


@proximal.register("nuclear")
def prox_nuclear(v: ArrayLike, step: float) -> Array:
    r"""Shrink the singular values of a matrix: the prox of $\sum_i \sigma_i(z)$."""
    left, values, right = svd(_operand(v, step))
    return (left * np.maximum(values - step, 0)) @ right


@proximal.register("hinge")
def prox_hinge(v: ArrayLike, step: float) -> Array:
    r"""Lower each positive entry toward 0: the prox of $\sum_{ij} \max(z_{ij}, 0)$."""
    v = _operand(v, step)
    return v - np.clip(v, 0.0, step)


@proximal.register("max")
def prox_max(v: ArrayLike, step: float) -> Array:
    r"""Cut the largest entries down to one level: the prox of $\max_{ij} z_{ij}$."""
    v = _operand(v, step)
    descending = np.sort(v, axis=None)[::-1]
    return np.minimum(v, ((np.cumsum(descending) - step) / np.arange(1, v.size + 1)).max())


@proximal.register("cvar")
def prox_cvar(v: ArrayLike, step: float, *, level: float = 0.95) -> Array:
    """The prox of the mean of the largest share ``1 - level`` of the entries."""
    v = _operand(v, step)
    return v - step * tail_weights(v / step, (1 - level) * v.size) if step else v.copy()


def tail_weights(v: Array, count: float) -> Array:
    """The nearest weights to v that add up to 1, with none above 1 / count or below 0."""
    cap = 1 / max(count, 1.0)
    # Only entries within `cap` of the one at the tail's edge can get a weight in between.
    edge = v.size - min(int(np.ceil(count)), v.size)
    near = np.clip(v - np.partition(v, edge, axis=None)[edge], -2 * cap, 2 * cap)
    # As a threshold falls, the total grows piecewise linearly, with a bend at each of these.
    bends = np.concatenate([near.ravel(), near.ravel() - cap])
    order = np.argsort(-bends)
    bends, growing = bends[order], np.cumsum(np.where(order < v.size, 1, -1))
    totals = np.concatenate([[0.0], np.cumsum(growing[:-1] * -np.diff(bends))])
    return np.clip(near - np.interp(1.0, totals, bends), 0.0, cap)
