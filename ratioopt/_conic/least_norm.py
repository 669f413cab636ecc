"""The shortest step that meets linear equations, for correcting points and multipliers."""

import numpy as np
from scipy import sparse

from ratioopt._core.arrays import EPS, Array

DENSE_ENTRIES = 2**18  # larger systems stay sparse
_REGULARISED = 1e-12  # lets dependent equations into a sparse system
_MOST_FILL = 1e8  # operations of a banded factorisation
_PRODUCTS, _OUT_OF_STEPS = 5000, 7  # the most steps of LSQR, and its code for having used them


def fills_in(rows: Array, columns: Array) -> bool:
    """Whether factorising a system with entries at these places would take long, unstoppably."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    in_row, in_column = np.bincount(rows), np.bincount(columns)
    m, size = len(in_row), len(in_row) + len(in_column)
    kept = np.maximum(in_row[rows], in_column[columns]) ** 2 < m  # the others come last
    if not kept.any():
        return False
    i, j, bands = rows[kept], m + columns[kept], np.zeros(size)
    position = np.argsort(reverse_cuthill_mckee(sparse.csr_array((i + 1, (i, j)), (size, size))))
    np.maximum.at(bands, position[j], np.abs(position[i] - position[j]))
    return bool(bands @ bands > _MOST_FILL)


def least_norm(matrix: Array | sparse.sparray, metric: Array, target: Array) -> Array:
    """The step with ``matrix @ step = target`` and the least ``step / metric``, or the best fit."""
    if isinstance(matrix, np.ndarray):
        scaled = matrix * metric
        lengths = np.linalg.norm(scaled, axis=1)
        lengths[lengths == 0] = np.inf
        fit = np.linalg.lstsq(scaled / lengths[:, None], target / lengths, rcond=1e3 * EPS)
        return metric * fit[0]
    from scipy.sparse.linalg import lsqr, splu

    A = matrix @ sparse.diags_array(metric)
    lengths = np.sqrt(A.power(2).sum(axis=1))
    lengths[lengths == 0] = np.inf
    A, (m, n) = sparse.diags_array(1 / lengths) @ A, A.shape
    if fills_in(*A.nonzero()):  # such a matrix is as a rule well conditioned
        step, ending, *_ = lsqr(A, target / lengths, atol=EPS, btol=EPS, iter_lim=_PRODUCTS)
        if ending != _OUT_OF_STEPS:
            return metric * step
    blocks = [[sparse.eye_array(n), A.T], [A, -_REGULARISED * sparse.eye_array(m)]]
    system = sparse.block_array(blocks, format="csc")
    # It is quasi-definite, so any diagonal pivots serve, and others would fill it in.
    try:
        solve = splu(system, "COLAMD", 0.0, options={"SymmetricMode": True}).solve
    except RuntimeError:  # singular to rounding
        return 0 * metric
    step = solve(right := np.concatenate([np.zeros(n), target / lengths]))
    return metric * (step + solve(right - system @ step))[:n]
