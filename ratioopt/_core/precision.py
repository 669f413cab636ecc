"""The precision that data came in."""

from typing import Any

import numpy as np
from scipy import sparse

from ratioopt._core.arrays import EPS, TINY, Array, as_columns
from ratioopt._core.device import wrapped

# Enough entries to tell float32 values from others beyond doubt.
_INSPECTED = 1000
# The typical error of a rounded entry, as a share of the spacing of its dtype.
_TYPICAL_ERROR = 0.3


def precision_of(data: Any) -> float:
    """The relative rounding of checked data: that of the coarsest dtype that they have been in."""
    values = np.asarray(data.data if sparse.issparse(data) else wrapped(data, "data"))
    dtypes = data.dtypes if hasattr(data, "columns") else [values.dtype]
    sizes = [getattr(dtype, "itemsize", 8) for dtype in dtypes if getattr(dtype, "kind", "") == "f"]
    size = 4 if min(sizes, default=0) == 8 and _was_single(values) else min(sizes, default=8)
    return float(np.finfo(f"f{size}").eps) if size < 8 else EPS


def rounding_share(diagonal: Array, precision: float, x: Array, value: float) -> float:
    """About the share of ``value = tr x'Mx`` that is rounding in M, if that is below float64.

    It is large where the entries of x cancel along a weak direction of M.
    """
    if precision <= EPS:
        return 0.0
    uncancelled = np.abs(diagonal) @ np.abs(as_columns(x)) ** 2
    return float(_TYPICAL_ERROR * precision * uncancelled.sum() / max(abs(value), TINY))


def _was_single(values: Array) -> bool:
    """Whether all values fit float32, and most use nearly all its digits, unlike round numbers."""
    flat = values.ravel(order="K")
    some = flat[flat != 0][:: max(1, np.count_nonzero(flat) // _INSPECTED)].astype(float)
    digits = np.frexp(some)[0] * 2.0**24
    full = (digits % 16 != 0) & (some % 1 != 0)
    return bool((digits % 1 == 0).all() and 2 * full.sum() > max(len(some), 3))
