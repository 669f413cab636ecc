"""Row-wise functions of a matrix that may be sparse, memory-mapped, on a device or a Dask array."""

import tempfile
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from ratioopt._core.arrays import Array
from ratioopt._core.device import DeviceArray, to_host
from ratioopt._core.inputs import Matrix, is_dask
from ratioopt._rows.device import BLOCK_ENTRIES
from ratioopt._rows.points import SMALL, blocks
from ratioopt._rows.storage import take_rows

_HOST_ENTRIES = 2**18  # a function may make several copies of its block, which then stay in cache


def row_blocks(X: Matrix, length: int, width: int) -> Iterator[slice]:
    """Parts of `length` rows of `width` entries, in the size that suits the storage of X."""
    return blocks(length, width, BLOCK_ENTRIES if isinstance(X, DeviceArray) else _HOST_ENTRIES)


def map_rows(
    function: Callable[[Matrix], Array],
    X: Matrix,
    width: int,
    *,
    rows: Array | None = None,
    dtype: DTypeLike = float,
    spill: bool = False,
) -> Matrix:
    """``function(X[rows])`` for ascending rows, of shape (len(rows), width), a block at a time.

    A Dask array gives a lazy Dask array, and data on a device stay there. With `spill`, a large
    result goes to a temporary file.
    """
    if is_dask(X):
        X = (X if rows is None else take_rows(X, rows)).rechunk({1: -1})
        return X.map_blocks(function, chunks=(X.chunks[0], width), meta=np.empty((0, 0), dtype))
    shape = X.shape[0] if rows is None else len(rows), width
    entries_per_row = X.size // X.shape[0]  # a sparse matrix's size counts stored entries
    parts = list(row_blocks(X, shape[0], max(entries_per_row, width)))
    results = (function(X[part if rows is None else rows[part]]) for part in parts)
    if isinstance(X, DeviceArray):
        return np.concatenate(list(results)).astype(dtype)
    if spill and shape[0] * width > SMALL // 4:
        with tempfile.TemporaryFile() as file:  # the mapping outlives the handle
            whole: Array = np.memmap(file, dtype, "w+", shape=shape)
    else:
        whole = np.empty(shape, dtype)
    for part, result in zip(parts, results, strict=True):
        whole[part] = result
    return whole


def some_rows(X: Matrix, rows: Array) -> Matrix:
    """``X[rows]`` in any order, computed if X is lazy."""
    if not is_dask(X):
        return X[rows]
    ascending, positions = np.unique(rows, return_inverse=True)
    return take_rows(X, ascending).compute()[positions]


def read_rows(X: Matrix, rows: Array) -> Matrix:
    """A sample of rows, in this process's memory."""
    return to_host(some_rows(X, rows))


def in_memory(X: Matrix) -> Matrix:
    return X.compute() if is_dask(X) else to_host(X)


def scale_columns(block: Matrix, factors: Array) -> Matrix:
    return sparse.csr_array(block * factors) if sparse.issparse(block) else block * factors


def is_memory_mapped(X: Matrix) -> bool:
    """Whether X is a memory map or a view of one."""
    while isinstance(X, np.ndarray) and not isinstance(X, np.memmap):
        X = X.base
    return isinstance(X, np.memmap)
