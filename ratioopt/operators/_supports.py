"""Projections that first choose which entries are not 0."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ratioopt._core.arrays import Array, as_double, squared_row_norms
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import as_choice, as_count
from ratioopt._numerics.rounding import nearest_labels
from ratioopt.registry import projections

_SETS = "ball", "box", "orthant", "simplex", "sphere", "stiefel"


@projections.register("sparse")
def project_sparse(v: ArrayLike, *, k: int = 1, within: str | None = None, **options: Any) -> Array:
    """Project on the arrays with at most `k` nonzero entries.

    Parameters
    ----------
    v : array_like
        The point to start from.
    k : int
        The most nonzero entries, or rows.
    within : {"ball", "box", "orthant", "simplex", "sphere", "stiefel"}, optional
        A set that they must also lie in; a ball must be about the origin. On "stiefel" k counts
        rows, and the projection is approximate: it keeps the longest.
    **options
        Those of that set's projection.
    """
    v, k = as_double(v), as_count(k, "k")
    if within is not None:
        as_choice(within, "within", _SETS)
    if np.any(options.get("centre", 0)) or options.get("axis") is not None:
        raise InputError("A sparse projection takes a ball with neither a centre nor an axis.")
    if within in ("box", "orthant"):
        inside, at_zero = (projections[within](each, **options) for each in (v, 0 * v))
        if np.count_nonzero(at_zero) > k:
            raise InputError(f"The limits keep more than k = {k} entries from being 0.")
        gains = np.where(at_zero != 0, np.inf, inside * (2 * v - inside))
        return np.where(largest_mask(gains, k), inside, 0.0)
    sizes = squared_row_norms(v) if within == "stiefel" else v if within == "simplex" else abs(v)
    kept, z = largest_mask(sizes, k), np.zeros_like(v)
    z[kept] = v[kept] if within is None else projections[within](v[kept], **options)
    return z


def largest_mask(sizes: Array, k: int) -> Array:
    """Where the k largest are. Of equal ones, the first."""
    kept = np.zeros(sizes.size, dtype=bool)
    kept[np.argsort(-sizes, axis=None, kind="stable")[:k]] = True
    return kept.reshape(sizes.shape)


@projections.register("nonnegative_stiefel")
def project_nonnegative_stiefel(v: ArrayLike) -> Array:
    r"""Take a (p, r) matrix to one with $Z^\top Z = I$ and $Z \ge 0$.

    The projection is approximate, since the nearest is as hard to find as a clustering: each row
    keeps its largest entry, and a column that gets none takes the row that loses least.
    """
    v = np.asarray(v, dtype=float)
    if v.ndim != 2 or v.shape[0] < v.shape[1]:
        raise InputError(f"v must be a matrix with no more columns than rows, not {v.shape}.")
    chosen = nearest_labels(-v.T)[:, None] == np.arange(v.shape[1])
    z = np.where(chosen, np.maximum(v, 0.0), 0.0)
    for column in np.flatnonzero(~z.any(axis=0)):
        z[np.where(chosen[:, column], v[:, column], -np.inf).argmax(), column] = 1.0
    z /= z.max(axis=0)  # so that no square underflows
    return z / np.sqrt(squared_row_norms(z.T))


vars(project_nonnegative_stiefel)["approximate"] = True
