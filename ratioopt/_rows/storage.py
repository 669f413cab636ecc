"""Which class holds which kind of matrix."""

import numpy as np
from scipy import sparse

from ratioopt._core.arrays import Array
from ratioopt._core.device import DeviceArray
from ratioopt._core.inputs import Matrix, is_dask
from ratioopt._rows.device import DevicePoints
from ratioopt._rows.points import DensePoints, Points, SparsePoints

# Up to this many entries, SciPy's call overhead outweighs any saving from sparsity.
_LARGEST_MADE_DENSE = 2**16


def as_points(X: Matrix, *, centre: bool = False, name: str = "X", spare: bool = False) -> Points:
    """Wrap a checked matrix. `centre` allows a shift, which only differences can ignore.

    A `spare` matrix is a copy that may be overwritten.
    """
    if is_dask(X):
        from ratioopt._rows.dask import DaskPoints

        return DaskPoints(X, centre=centre, name=name)
    if isinstance(X, DeviceArray):
        return DevicePoints(X, centre=centre)
    if sparse.issparse(X):
        if np.prod(X.shape, dtype=float) > _LARGEST_MADE_DENSE:
            return SparsePoints(X)
        X = X.toarray()
    return DensePoints(X, centre=centre, spare=spare)


def check_on_workers(X: Matrix) -> None:
    """Look for NaN in a Dask array, without keeping its chunks."""
    from ratioopt._rows.dask import DaskPoints

    DaskPoints(X, reused=False)


def take_rows(X: Matrix, rows: Array) -> Matrix:
    """``X[rows]`` in the storage of X, for ascending `rows`."""
    if is_dask(X):
        from ratioopt._rows.dask import rows_of

        return rows_of(X, rows)
    return X[rows]
