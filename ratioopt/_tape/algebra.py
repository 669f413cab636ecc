"""NumPy's linear algebra, in the operations of a tape."""

import string
from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ratioopt._tape.functions import Axis, axes_of, reduced
from ratioopt._tape.recorder import is_pandas
from ratioopt._tape.symbol import FUNCTIONS, Symbol, implements, lifted, ndim_of, paired

_MOST_DENSE = 2**22  # entries of the matrix that stands for a linear function


def _operand(a: Any) -> Any:
    a = lifted(a)
    return a if isinstance(a, Symbol | np.ndarray) or sparse.issparse(a) else np.asarray(a)


def _shaped(a: Any, shape: tuple[int, ...]) -> Any:
    return a.shaped(shape) if isinstance(a, Symbol) else a.reshape(shape)


@implements(np.matmul)
def _labelled_matmul(a: Any, b: Any) -> Symbol:
    product = _matmul(a, b)
    for each in filter(is_pandas, (a, b)):
        product.recorder.check_pandas(each)
        product.recorder.labelled.add(product.place)
    return product


def _matmul(a: Any, b: Any) -> Symbol:
    a, b = _operand(a), _operand(b)
    if sparse.issparse(b):
        return +_matmul(b.T, (+a).T).T
    if sparse.issparse(a):
        matrix = sparse.csr_array(a, dtype=np.result_type(a.dtype, float), copy=True)
        product = b.shaped((len(b), b.size // len(b))).then("sparse", matrix)
        return product.shaped(a.shape[:1] + b.shape[1:])
    if a.shape[-1] != b.shape[-min(b.ndim, 2)] or not b.ndim:
        raise ValueError(f"matmul cannot take the shapes {a.shape} and {b.shape}")
    left = _shaped(a, (1, len(a))) if a.ndim == 1 else a
    product = paired("matmul", left, _shaped(b, (len(b), 1)) if b.ndim == 1 else b)
    *lead, rows, columns = product.shape
    return product.shaped((*lead, *[rows] * (a.ndim > 1), *[columns] * (b.ndim > 1)))


@implements(np.dot)
def _dot(a: Any, b: Any) -> Symbol:
    a, b = _operand(a), _operand(b)
    if not (a.ndim and b.ndim):
        return a * b
    return _matmul(a, b) if b.ndim <= 2 else _tensordot(a, b, (-1, -2))


@implements(np.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Symbol:
    m, n = ndim_of(a), ndim_of(b)
    left, right = (range(m - axes, m), range(axes)) if isinstance(axes, int) else axes
    first, second = list(string.ascii_letters[:m]), list(string.ascii_letters[m : m + n])
    for i, j in zip(np.atleast_1d(left), np.atleast_1d(right), strict=True):
        second[j] = first[i]
    return _einsum(f"{''.join(first)},{''.join(second)}", a, b)


@implements(np.kron)
def _kron(a: Any, b: Any) -> Symbol:
    a, b = _operand(a), _operand(b)
    shapes = [(1,) * (max(a.ndim, b.ndim) - each.ndim) + each.shape for each in (a, b)]
    left = _shaped(a, tuple(k for n in shapes[0] for k in (n, 1)))
    right = _shaped(b, tuple(k for n in shapes[1] for k in (1, n)))
    return (left * right).shaped(tuple(m * n for m, n in zip(*shapes, strict=True)))


class _Indexed(NamedTuple):
    array: Any
    indices: str

    def arranged(self, indices: Sequence[str]) -> Any:
        """The array with these axes, summed over its others."""
        gone = tuple(k for k, index in enumerate(self.indices) if index not in indices)
        left = [index for index in self.indices if index in indices]
        array = self.array.sum(gone) if gone else self.array
        return np.transpose(array, [left.index(index) for index in indices])


@implements(np.einsum)
def _einsum(subscripts: str, *arrays: Any, optimize: Any = None) -> Symbol:
    """As products of pairs, in the order that NumPy finds cheapest."""
    if not isinstance(subscripts, str):
        raise TypeError
    arrays = tuple(map(_operand, arrays))
    inputs, output = _explicit(subscripts, [a.ndim for a in arrays])
    parts = [_diagonal(a, indices) for a, indices in zip(arrays, inputs, strict=True)]
    path: list[Any] = [range(len(parts))]
    if len(parts) > 2:
        blanks = [np.broadcast_to(0.0, a.shape) for a in arrays]
        path = np.einsum_path(f"{','.join(inputs)}->{output}", *blanks)[0][1:]
    for chosen in path:
        first, *rest = [parts.pop(i) for i in sorted(chosen, reverse=True)][::-1]
        while rest:
            later = output + "".join(part.indices for part in parts + rest[1:])
            first = _contracted(first, rest.pop(0), later)
        parts.append(first)
    return parts[0].arranged(output)


def _explicit(subscripts: str, ndims: list[int]) -> tuple[list[str], str]:
    """The indices of each operand and of the result, with letters for an ellipsis."""
    given, arrow, output = subscripts.replace(" ", "").partition("->")
    inputs, spare = given.split(","), [c for c in string.ascii_letters if c not in subscripts]
    counts = [n - len(each.replace("...", "")) for each, n in zip(inputs, ndims, strict=True)]
    lead = "".join(spare[: max(counts)])
    if not arrow:
        output = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    inputs = [s.replace("...", lead[len(lead) - n :]) for s, n in zip(inputs, counts, strict=True)]
    return inputs, output.replace("...", lead)


def _diagonal(array: Any, indices: str) -> _Indexed:
    if (once := "".join(dict.fromkeys(indices))) == indices:
        return _Indexed(array, indices)
    if isinstance(array, Symbol):
        return _Indexed(array.taken(np.einsum(f"{indices}->{once}", array.positions())), once)
    return _Indexed(np.einsum(f"{indices}->{once}", array), once)


def _contracted(a: _Indexed, b: _Indexed, later: str) -> _Indexed:
    both = [i for i in a.indices if i in b.indices]
    lead, inner = [i for i in both if i in later], [i for i in both if i not in later]
    rows, columns = ([i for i in p.indices if i in later and i not in both] for p in (a, b))
    left, right = a.arranged(lead + rows + inner), b.arranged(lead + inner + columns)
    k, m, n = len(lead), len(lead + rows), len(lead + inner)
    product = _shaped(left, (*left.shape[:k], prod(left.shape[k:m]), prod(left.shape[m:])))
    product = product @ _shaped(right, (*right.shape[:k], product.shape[-1], prod(right.shape[n:])))
    shape = product.shape[:k] + left.shape[k:m] + right.shape[n:]
    return _Indexed(_shaped(product, shape), "".join(lead + rows + columns))


@implements(np.linalg.norm)
def _norm(a: Symbol, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Symbol:
    axes = axes_of(a, axis)
    if ord in (None, "fro") or (ord == 2 and len(axes) == 1):
        return reduced("norm", a, axes, keepdims=keepdims)
    if len(axes) == 1 and ord != 0:
        if abs(ord) == np.inf:
            return (np.max if ord > 0 else np.min)(abs(a), axes, keepdims=keepdims)
        return (abs(a) ** ord).sum(axes, keepdims=keepdims) ** (1 / ord)
    if a.ndim != 2 or axis is not None or keepdims or ord not in ("nuc", 1, 2, np.inf):
        a.recorder.refuse(f"it uses norm with ord={ord!r}")
    if ord in (1, np.inf):
        return abs(a).sum(0 if ord == 1 else 1).max()
    return reduced("sum" if ord == "nuc" else "max", a.then("singular_values"))


@implements(np.linalg.solve)
def _solve(a: Any, b: Any) -> Symbol:
    if (b := _operand(b)).ndim > 1:
        return paired("solve", a, b)
    solution = paired("solve", a, _shaped(b, (len(b), 1)))
    return solution.shaped(solution.shape[:-1])


def _as_matrix(function: Callable[..., Any], a: Any, *args: Any, **options: Any) -> Symbol:
    """For a function that is linear in its first argument, by its values on the unit vectors."""
    if not isinstance(a, Symbol) or any(isinstance(x, Symbol) for x in (*args, *options.values())):
        raise TypeError
    if a.size * max(a.size, np.size(function(np.zeros(a.shape), *args, **options))) > _MOST_DENSE:
        a.recorder.refuse("it takes a transform or an integral of too many entries")
    images = np.array([function(e.reshape(a.shape), *args, **options) for e in np.eye(a.size)])
    return _matmul(images.reshape(a.size, -1).T, a.shaped((a.size,))).shaped(images.shape[1:])


@implements(np.convolve)
def _convolve(a: Any, v: Any, mode: Any = "full") -> Symbol:
    if isinstance(a, Symbol):
        return _as_matrix(np.convolve, a, v, mode)
    return _as_matrix(lambda e: np.convolve(a, e, mode), v)


@implements(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    return sum(c * _operand(x) ** k for k, c in enumerate(list(p)[::-1]))


class _Slogdet(NamedTuple):
    sign: Symbol
    logabsdet: Symbol


@implements(np.linalg.slogdet)
def _slogdet(a: Symbol) -> _Slogdet:
    logarithm = a.then("logdet")
    scaled = (a / np.exp(logarithm / a.shape[-1])[..., None, None]).then("det")  # cannot overflow
    return _Slogdet(scaled / abs(scaled), logarithm)


@implements(np.linalg.svd)
def _svd(a: Symbol, full_matrices: bool = True, compute_uv: bool = True) -> Symbol:
    return (
        a.recorder.refuse("it uses singular vectors") if compute_uv else a.then("singular_values")
    )


_TRAPEZOID = getattr(np, "trapezoid" if hasattr(np, "trapezoid") else "trapz")  # NumPy 1's name
for _function in np.fft.fft, np.fft.ifft, np.fft.rfft, _TRAPEZOID:
    FUNCTIONS[_function] = partial(_as_matrix, _function)

FUNCTIONS |= {
    np.vdot: lambda a, b: _matmul(np.conj(np.ravel(lifted(a))), np.ravel(lifted(b))),
    np.inner: lambda a, b: _tensordot(_operand(a), _operand(b), (-1, -1)),
    np.outer: lambda a, b: np.ravel(lifted(a))[:, None] * np.ravel(lifted(b)),
    np.linalg.multi_dot: lambda arrays: reduce(np.matmul, arrays),
    np.linalg.inv: lambda a: a.then("inv"),
    np.linalg.det: lambda a: a.then("det"),
    np.linalg.eigvalsh: lambda a: a.then("eigenvalues"),
}
