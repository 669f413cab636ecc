"""The shortest step that meets linear equations, for correcting points and multipliers."""

import numpy as np
from scipy import sparse

from ratioopt._core.arrays import EPS, Array

DENSE_ENTRIES = 2**18  # larger systems stay sparse
_REGULARISED = 1e-12  # lets dependent equations into a sparse system


def least_norm(matrix: Array | sparse.sparray, metric: Array, target: Array) -> Array:
    """The step with ``matrix @ step = target`` and the least ``step / metric``, or the best fit."""
    if isinstance(matrix, np.ndarray):
        scaled = matrix * metric
        lengths = np.linalg.norm(scaled, axis=1)
        lengths[lengths == 0] = np.inf
        fit = np.linalg.lstsq(scaled / lengths[:, None], target / lengths, rcond=1e3 * EPS)
        return metric * fit[0]
    from scipy.sparse.linalg import splu

    A = matrix @ sparse.diags_array(metric)
    lengths = np.sqrt(A.power(2).sum(axis=1))
    lengths[lengths == 0] = np.inf
    A, (m, n) = sparse.diags_array(1 / lengths) @ A, A.shape
    blocks = [[sparse.eye_array(n), A.T], [A, -_REGULARISED * sparse.eye_array(m)]]
    system = sparse.block_array(blocks, format="csc")
    # It is quasi-definite, so any diagonal pivots serve, and others would fill it in.
    try:
        solve = splu(system, "COLAMD", 0.0, options={"SymmetricMode": True}).solve
    except RuntimeError:  # singular to rounding
        return 0 * metric
    step = solve(right := np.concatenate([np.zeros(n), target / lengths]))
    return metric * (step + solve(right - system @ step))[:n]
