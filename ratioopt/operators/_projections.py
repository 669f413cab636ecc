"""Euclidean projections, and the orthogonal Procrustes problem."""

import numpy as np
from numpy.typing import ArrayLike

from ratioopt._core.alignment import Labels
from ratioopt._core.arrays import EPS, Array, as_double, as_stacked, from_stacked, norm
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import as_array, as_complex
from ratioopt._core.precision import precision_of
from ratioopt._numerics.linalg import fast_svd, orthogonal_part, polar, real_form, svd
from ratioopt._numerics.rank import ZERO_EIGENVALUE, equilibrated, rescaled_basis
from ratioopt.registry import projections

# Dependent equations may disagree by this share of b, as they do when saved with six digits.
_CONSISTENT = 1e-6


@projections.register("orthant")
def project_orthant(v: ArrayLike) -> Array:
    r"""Project on $z \ge 0$."""
    return np.maximum(np.asarray(v, dtype=float), 0.0)


@projections.register("box")
def project_box(v: ArrayLike, *, lower: ArrayLike = 0.0, upper: ArrayLike = 1.0) -> Array:
    r"""Project on $\text{lower} \le z \le \text{upper}$. The limits broadcast against `v`."""
    return np.minimum(np.maximum(np.asarray(v, dtype=float), lower), upper)


@projections.register("sphere")
def project_sphere(v: ArrayLike) -> Array:
    r"""Project on $\lVert z \rVert = 1$. Zero, equally far from all, goes to a constant array."""
    v = as_double(v)
    largest = np.abs(v).max()
    v = v / largest if largest else np.ones_like(v)
    return v / norm(v)


@projections.register("ball")
def project_ball(
    v: ArrayLike, *, radius: ArrayLike = 1.0, centre: ArrayLike = 0.0, axis: int | None = None
) -> Array:
    r"""Project on $\lVert z - \text{centre} \rVert_F \le \text{radius}$.

    With an `axis`, the norm runs along it: 1 limits each row, and 0 each column. `radius` may then
    have an entry for each of them.
    """
    v, middle, limit = as_double(v).copy(), as_double(centre), as_double(radius)
    away = v - middle
    if axis is None:
        return v if norm(away) <= limit else middle + limit * project_sphere(away)
    limit = np.expand_dims(limit, axis) if limit.ndim else limit
    lengths = np.hypot.reduce(np.abs(away), axis=axis, keepdims=True)
    return np.where(lengths <= limit, v, middle + limit / np.maximum(lengths, limit) * away)


@projections.register("simplex")
def project_simplex(v: ArrayLike, *, total: float = 1.0) -> Array:
    r"""Project on $z \ge 0$, $\sum_i z_i = \text{total}$."""
    v = np.asarray(v, dtype=float)
    v = v - v.max()  # the answer ignores a shift, but a large one would swamp `total`
    descending = np.sort(v, axis=None)[::-1]
    levels = (np.cumsum(descending) - total) / np.arange(1, v.size + 1)
    return np.maximum(v - levels.max(), 0.0)


@projections.register("affine")
def project_affine(v: ArrayLike, *, A: ArrayLike, b: ArrayLike) -> Array:
    """Project on $Az = b$, with `A` of shape (m, n). `domains.Affine` factorises only once."""
    normals, nearest = affine_frame(A, b)
    return orthogonal_part(as_double(v), normals) + nearest


def affine_frame(A: ArrayLike, b: ArrayLike) -> tuple[Array, Array]:
    """Orthonormal normals of the set Az = b, and its point nearest to the origin."""
    equations = Labels()
    A, b = equations.align(A, "A", 0), equations.align(b, "b", 0)
    matrix, target = as_complex(A, "A"), as_complex(b, "b")
    as_array(matrix.real, "A", ndim=2), as_array(target.real, "b", ndim=1)
    if len(target) != len(matrix):
        raise InputError(
            f"b has {len(target)} entries, but A has {len(matrix)} rows. Give one for each."
        )
    if not (np.iscomplexobj(matrix) or np.iscomplexobj(target)):
        return _real_frame(matrix, target, precision_of(A), precision_of(b))
    precisions = precision_of(np.real(A)), precision_of(np.real(b))
    normals, nearest = _real_frame(real_form(matrix), as_stacked(target + 0j), *precisions)
    # The real normals hold each complex one twice: as itself, and times i.
    return svd(from_stacked(normals))[0][:, : normals.shape[1] // 2], from_stacked(nearest)


def _real_frame(
    matrix: Array, target: Array, precision: float, target_precision: float
) -> tuple[Array, Array]:
    scaled, rows, columns = equilibrated(matrix)
    right, values, left = fast_svd(scaled.T)
    kept = values > max(max(matrix.shape) * EPS, 2 * precision) * values[0]
    target = target / rows
    coordinates = left[kept] @ target
    allowed = max(_CONSISTENT, 100 * precision, 100 * target_precision)
    if norm(coordinates @ left[kept] - target) > allowed * norm(target):
        raise InputError("A x = b has no solution. Remove the equations that contradict others.")
    normals = rescaled_basis(right[:, kept], columns, ZERO_EIGENVALUE)
    solution = right[:, kept] @ (coordinates / values[kept]) / columns
    return normals, normals @ (normals.T @ solution)


@projections.register("stiefel")
def project_stiefel(v: ArrayLike) -> Array:
    r"""Project a (p, r) matrix on $Z^\top Z = I$: with $v = U S V^\top$, return $U V^\top$.

    Reflections are allowed.
    """
    v = as_double(v)
    if v.ndim != 2 or v.shape[0] < v.shape[1]:
        raise InputError(f"v must be a matrix with no more columns than rows, not {v.shape}.")
    return polar(v)


@projections.register("procrustes")
def procrustes(target: ArrayLike, source: ArrayLike | None = None) -> Array:
    r"""Solve the orthogonal Procrustes problem $\min_{Q^\top Q = I} \lVert T - Q S \rVert_F$.

    Parameters
    ----------
    target : array_like, shape (p, m)
        The matrix to come nearest to.
    source : array_like, shape (r, m), optional
        With ``r <= p``. The identity by default, which gives the nearest orthonormal matrix.

    Returns
    -------
    ndarray, shape (p, r)
    """
    target = as_double(target)
    return project_stiefel(target if source is None else target @ as_double(source).conj().T)
