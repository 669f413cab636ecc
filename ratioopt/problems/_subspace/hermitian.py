"""A Hermitian pencil, checked and spanned by way of the real one of twice its size."""

from typing import Any

import numpy as np

from ratioopt._core.alignment import Labels
from ratioopt._core.arrays import Array, from_stacked
from ratioopt._core.device import wrapped
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import as_hermitian, is_dask, is_operator
from ratioopt._numerics.linalg import real_form, svd
from ratioopt.problems._subspace.pencil import Pencil, as_pencil, pencil_span
from ratioopt.problems._subspace.span import Span


def hermitian_pencil(A: Any, B: Any, tied_rank: float) -> tuple[Pencil, Span]:
    """Dense A and B, cleared of rounding, and their span."""
    features = Labels()
    A, B = (_real(features.align(M, name, 0, 1), name) for M, name in ((A, "A"), (B, "B")))
    if A.shape != B.shape:
        sizes = f"{A.shape[0] // 2} and {B.shape[0] // 2}"
        raise InputError(f"A and B must be of one size, but have {sizes} rows.")
    pencil = as_pencil(A, B, dense=True)
    (dimension, basis, tie), A = pencil_span(pencil, 2 * tied_rank)
    span = Span(dimension // 2, _complex_basis(basis), _complex_basis(tie))
    return pencil._replace(A=_complex(A), B=_complex(pencil.B)), span


def _real(M: Any, name: str) -> Any:
    M = M.compute() if is_dask(M) else M @ np.eye(M.shape[1]) if is_operator(M) else M
    M = wrapped(M, name)
    single = np.asarray(getattr(M, "data", M) if hasattr(M, "nnz") else M).dtype.char in "fF"
    return real_form(as_hermitian(M, name)).astype(np.float32 if single else float)


def _complex(M: Array) -> Array:
    H = from_stacked(M[:, : len(M) // 2])
    return (H + H.conj().T) / 2


def _complex_basis(basis: Any) -> Array | None:
    """The real basis holds each complex direction twice, as z and as iz."""
    if basis is None:
        return None
    return svd(from_stacked(basis @ np.eye(basis.shape[1])))[0][:, : basis.shape[1] // 2]
