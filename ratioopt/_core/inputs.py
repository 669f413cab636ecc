"""The one input layer: every public entry point converts and checks its arguments here."""

import math
import numbers
import os
import re
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cache
from typing import Any

import numpy as np
import psutil
from scipy import sparse

from ratioopt._core.arrays import Array
from ratioopt._core.device import DeviceArray, to_host, wrapped
from ratioopt._core.errors import InputError

# An ndarray, a SciPy or Dask array, or a DeviceArray. SciPy and Dask have no type stubs.
Matrix = Any

# Squares of the data, and products of those, must stay inside float64's range.
_DATA_RANGE, _SCATTER_RANGE = 1e50, 1e120
_BLOCK_ENTRIES = 2**20  # checked at a time, so that a memory map is read once
_MEMORY_VARIABLE = "RATIOOPT_MEMORY_LIMIT"
_ALWAYS_FITS = 2**20  # bytes; below this, asking for the free memory is the larger cost
# Arrays of up to this many entries are copied, so that the user may reuse the original.
COPIED = 2**22
_SOLVER_COPIES = 8  # a solve holds at least this many arrays in the shape of x


def is_dask(data: Any) -> bool:
    return type(data).__module__.split(".")[0] == "dask" and hasattr(data, "chunks")


def is_operator(data: Any) -> bool:
    return hasattr(data, "matvec") and hasattr(data, "shape")


def is_copied(data: Any) -> bool:
    """Whether `owned` copies it. A sparse matrix's size counts its stored entries."""
    return (data.size if sparse.issparse(data) else math.prod(np.shape(data))) <= COPIED


def owned(data: Any) -> Any:
    return (
        (data.copy() if sparse.issparse(data) else data.copy(order="K"))
        if is_copied(data)
        else data
    )


def as_array(data: Any, name: str, *, ndim: int | None = None, finite: bool = True) -> Array:
    """A dense float64 array. A large one may be the caller's own, so never write to it."""
    if _is_plain(data, ndim):
        return np.array(data)
    require_in_memory(data, name)
    if sparse.issparse(data):
        check_memory(8 * np.prod(data.shape, dtype=float), f"a dense {name}", "Use fewer features.")
        data = data.toarray()
    array = _as_real(data, name, ndim)
    if finite:
        check_finite(array, name)
    return array.astype(float, copy=is_copied(array))


def _is_plain(data: Any, ndim: int | None) -> bool:
    """Whether it is a float or a small array of them that passes every check, as most do."""
    if type(data) is float:
        return not ndim and (data == 0 or 1 / _DATA_RANGE <= abs(data) <= _DATA_RANGE)
    if type(data) is not np.ndarray or data.dtype != float or ndim not in (None, data.ndim):
        return False
    return 0 < data.size <= _BLOCK_ENTRIES and 1 / _DATA_RANGE <= np.abs(data).max() <= _DATA_RANGE


def holds_complex(data: Any) -> bool:
    """Whether unchecked data are complex. An array on a device or on workers is not read."""
    if isinstance(data, np.ndarray):
        return data.dtype.kind == "c"
    if isinstance(data, list | tuple | complex):
        try:
            return np.asarray(data).dtype.kind == "c"
        except (TypeError, ValueError, RuntimeError):  # the checks will say what is wrong
            return False
    dtypes = data.dtypes if hasattr(data, "columns") else [getattr(data, "dtype", "")]
    return any("complex" in str(dtype) for dtype in dtypes)


def as_complex(data: Any, name: str, *, finite: bool = True) -> Array:
    """As `as_array`, but complex data stay complex."""
    if not holds_complex(data):
        return as_array(data, name, finite=finite)
    require_in_memory(data, name)
    data = data.toarray() if sparse.issparse(data) else np.asanyarray(wrapped(data, name))
    real, imaginary = (as_array(part, name, finite=False) for part in (data.real, data.imag))
    if finite:
        check_finite(np.hypot(real, imaginary), name)
    return real + 1j * imaginary


def as_matrix(data: Any, name: str, *, limit: float = _DATA_RANGE) -> Matrix:
    """A finite data matrix in its own storage and dtype. A sparse one becomes a CSR array."""
    if isinstance(data := wrapped(data, name), DeviceArray):
        _check_on_device(data, name, limit)
        return data
    if is_dask(data):
        _check_layout(data, name, 2)
        if np.isnan(data.shape).any():
            raise InputError(f"{name} has unknown chunk sizes. Call {name}.compute_chunk_sizes().")
        return _at_most_double(data)
    if sparse.issparse(data):
        _check_layout(data, name, 2)
        matrix = sparse.csr_array(data, dtype=data.dtype if data.dtype == np.float32 else float)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()  # SciPy would sort the caller's indices in place
            matrix.sum_duplicates()
    else:
        matrix = _as_real(data, name, 2)
    check_finite(matrix, name, limit=limit)
    return matrix


def _check_on_device(data: DeviceArray, name: str, limit: float) -> None:
    _check_layout(data, name, 2)
    if not data.has_float64:
        raise InputError(
            f"{name} is on a device without float64, in which the ratio is summed. Copy {name} to "
            "NumPy, or with JAX turn on jax_enable_x64."
        )
    if data.dtype.kind != "f":
        return
    if not np.isfinite(extremes := np.array([data.min(), data.max()])).all():
        row = np.flatnonzero(~np.isfinite(data).all(axis=1))[0]
        check_finite(to_host(data[row : row + 1]), name, first_row=row)
    check_finite(extremes, name, limit=limit)


def require_in_memory(data: Any, name: str) -> None:
    """Refuse data that only the link problems can work on where they are."""
    if is_dask(data):
        raise InputError(f"{name} is a Dask array, but must be in memory. Pass {name}.compute().")
    if isinstance(wrapped(data, name), DeviceArray):
        raise InputError(
            f"{name} is on a device, but must be in this process's memory. Copy it there, as with "
            f"{name}.cpu() or {name}.get()."
        )


def as_symmetric(data: Any, name: str, *, hint: str = "") -> Any:
    """A symmetric float64 matrix, dense or CSR. Rounding-level asymmetry is averaged away."""
    matrix = as_matrix(data, name, limit=_SCATTER_RANGE)
    require_in_memory(matrix, name)
    if matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"{name} must be square, but has shape {matrix.shape}. {hint}".strip())
    allowed = 1e-5 if matrix.dtype == np.float32 else 1e-7
    matrix = matrix.astype(float, copy=False)
    asymmetry, largest = _asymmetry(matrix), max(matrix.max(), -matrix.min())
    if asymmetry > allowed * largest:
        raise InputError(
            f"{name} must be symmetric, but differs from its transpose by up to {asymmetry:.3g}. "
            + (hint or f"If that is noise, pass ({name} + {name}.T) / 2.")
        )
    return (matrix + matrix.T) / 2 if asymmetry else owned(matrix)


def as_hermitian(data: Any, name: str, *, hint: str = "") -> Any:
    """As `as_symmetric`, but a complex matrix must equal its conjugate transpose."""
    if not holds_complex(data):
        return as_symmetric(data, name, hint=hint)
    require_in_memory(data, name)
    matrix = sparse.csr_array(data) if sparse.issparse(data) else np.asarray(wrapped(data, name))
    allowed = 1e-5 if matrix.dtype == np.complex64 else 1e-7
    sizes = as_matrix(abs(matrix := matrix.astype(complex)), name, limit=_SCATTER_RANGE)
    if matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"{name} must be square, but has shape {matrix.shape}.")
    if (fault := abs(matrix - matrix.conj().T)).max() > allowed * sizes.max():
        place = np.unravel_index(
            (fault + fault * abs(matrix.imag) / sizes.max()).argmax(), fault.shape
        )
        raise InputError(
            f"{name} is complex at {_where(place)}, but not Hermitian: it differs there from its "
            "conjugate transpose. For data D with one sample a row, pass D.conj().T @ D."
        )
    return (matrix + matrix.conj().T) / 2


def _asymmetry(matrix: Any) -> float:
    if sparse.issparse(matrix):
        return abs(matrix - matrix.T).max()
    tiles = [slice(start, start + 256) for start in range(0, len(matrix), 256)]
    return max(
        np.abs(matrix[rows, columns] - matrix[columns, rows].T).max()
        for i, rows in enumerate(tiles)
        for columns in tiles[i:]
    )


def as_links(links: Any, name: str, n_rows: int) -> Array:
    """An (m, 2) array of row positions, each pair in ascending order."""
    links = to_host(wrapped(links, name))
    if isinstance(links, Iterable) and not hasattr(links, "shape"):
        links = list(links)
    if links is None or 0 in getattr(links, "shape", ()) or (isinstance(links, list) and not links):
        raise InputError(f"{name} is empty. Give at least one pair of row positions.")
    pairs = _as_real(links, name, None)
    if pairs.shape == (2,):  # np.loadtxt reads a file of one link this way
        pairs = pairs[None]
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype == bool:
        raise InputError(
            f"{name} must be row positions of shape (m, 2), one link a row, but is {pairs.dtype} "
            f"of shape {pairs.shape}." + (" Transpose it." if pairs.shape[:1] == (2,) else "")
        )
    check_finite(pairs, name)
    one_based = " If the links are 1-based, subtract 1." if pairs.max() == n_rows else ""
    for wrong, cause in (
        (pairs < 0, "is negative"),
        (pairs % 1 != 0 if pairs.dtype.kind == "f" else np.False_, "is fractional"),
        (pairs >= n_rows, "is out of range"),
    ):
        if wrong.any():
            row = np.argwhere(wrong)[0, 0]
            raise InputError(
                f"{name}[{row}] = {pairs[row].tolist()} {cause}: links are whole row positions "
                f"from 0 to {n_rows - 1}.{one_based}"
            )
    first, second = pairs.astype(np.intp, copy=False).T
    return np.column_stack([np.minimum(first, second), np.maximum(first, second)])


def as_weights(weights: Any, name: str, length: int) -> Array:
    """`length` nonnegative weights, not all zero."""
    array = as_array(to_host(wrapped(weights, name)), name, ndim=1)
    if len(array) != length:
        raise InputError(f"{name} has {len(array)} entries, but {length} are needed, one a row.")
    if array.min() < 0 or not array.any():
        raise InputError(f"{name} must be nonnegative, and not all zero.")
    return array


def as_count(value: Any, name: str, *, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise InputError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    return int(value)


def as_positive(value: Any, name: str, *, or_zero: bool = False) -> float:
    number = float(value) if isinstance(value, numbers.Real) else np.nan
    if not (0 < number < np.inf or (or_zero and number == 0)):
        kind = "nonnegative" if or_zero else "positive"
        raise InputError(f"{name} must be a finite {kind} number, not {value!r}.")
    return number


def as_rank(rank: Any, n_features: int, name: str = "rank") -> int:
    if as_count(rank, name) > n_features:
        raise InputError(f"{name}={rank} is above the {n_features} features. Lower {name}.")
    n_bytes = _SOLVER_COPIES * 8.0 * n_features * rank
    check_memory(n_bytes, f"{name}={rank:,} with {n_features:,} features", f"Lower {name}.")
    return int(rank)


def as_choice(value: Any, name: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    if isinstance(value, str) and value in choices:
        return value
    nearest = get_close_matches(str(value).lower(), choices, n=1, cutoff=0.5)
    guess = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise InputError(f"Unknown {name} {value!r}.{guess} Choose from: {', '.join(choices)}.")


def as_rng(seed: Any, name: str = "rng") -> np.random.Generator:
    """A private generator. None draws fresh entropy, never from NumPy's global state."""
    if isinstance(seed, np.random.RandomState):
        seed = seed.randint(2**31)
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} must be a nonnegative integer, a NumPy generator or None, not {seed!r}."
        ) from error


def memory_limit() -> float:
    """The most bytes that one request may take: the user's limit, or half of what there is."""
    if setting := os.environ.get(_MEMORY_VARIABLE):
        size = re.fullmatch(r"\s*(\d+\.?\d*(?:e\d+)?)\s*(?:([kmgt])(i?))?b?\s*", setting.lower())
        if not size or not float(size[1]):
            raise InputError(f"{_MEMORY_VARIABLE} must be a size such as 8GB, not {setting!r}.")
        return float(size[1]) * (1024 if size[3] else 1000) ** " kmgt".index(size[2] or " ")
    room = _physical_memory()
    if hasattr(psutil, "RLIMIT_AS"):  # what `ulimit -v` sets, where the system enforces it
        process = psutil.Process()
        if (allowed := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            room = min(room, allowed - process.memory_info().vms)
    return room / 2


@cache
def _physical_memory() -> int:
    return psutil.virtual_memory().total


def check_memory(n_bytes: float, what: str, mend: str) -> None:
    if n_bytes > _ALWAYS_FITS and n_bytes > (limit := memory_limit()):
        raise InputError(
            f"Not enough memory for {what}: it needs {n_bytes / 2**30:,.2f} GiB, and the limit is "
            f"{limit / 2**30:.2f} GiB. {mend} The limit is half of the memory that this process "
            f"may use, unless the environment variable {_MEMORY_VARIABLE} sets it."
        )


def check_finite(data: Any, name: str, *, first_row: int = 0, limit: float = _DATA_RANGE) -> None:
    """Refuse NaN, infinity, and magnitudes whose squares overflow or underflow."""
    values = np.atleast_1d(data.data if sparse.issparse(data) else data)
    if values.dtype.kind != "f" or not values.size:
        return
    step, largest = max(1, _BLOCK_ENTRIES * len(values) // values.size), 0.0
    for start in range(0, len(values), step):
        block = values[start : start + step]
        high, low = float(block.max()), float(block.min())
        if not np.isfinite([high, low]).all():
            place = np.argwhere(~np.isfinite(block))[0]
            kind = "NaN" if np.isnan(block[tuple(place)]) else "infinity"
            place[0] += start
            if sparse.issparse(data):
                place = np.array([axis[place[0]] for axis in data.tocoo().coords])
            place[0] += first_row
            raise InputError(f"{name} contains {kind} at {_where(place)}. Remove or impute it.")
        largest = max(largest, high, -low)
    if largest > limit or 0 < largest < 1 / limit:
        raise InputError(
            f"The largest entry of {name} is {largest:.3g}, outside the supported range "
            f"{1 / limit:g} to {limit:g}. Rescale {name}."
        )


def _where(place: Any) -> str:
    return f"row {place[0]}, column {place[1]}" if len(place) == 2 else f"position {place[0]}"


def _as_real(data: Any, name: str, ndim: int | None) -> Array:
    data = wrapped(data, name)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise InputError(f"{name} is ragged. Give every row the same length.") from error
    except (RuntimeError, TypeError) as error:  # a list of tensors that NumPy cannot view
        raise InputError(f"{name} cannot be read ({error}). Stack it into one array.") from error
    if array.dtype.kind in "OUS":
        array = _from_objects(np.asarray(data, dtype=object), name)
    if np.ma.is_masked(data):
        array = np.where(data.mask, np.nan, array)
    _check_layout(array, name, ndim)
    with np.errstate(over="ignore"):  # what overflows is reported as infinite
        return _at_most_double(array)


def _at_most_double(array: Array) -> Array:
    """LAPACK and scikit-learn take no longdouble."""
    return array.astype(float) if array.dtype.type is np.longdouble else array


def _from_objects(array: Array, name: str) -> Array:
    for place, value in np.ndenumerate(np.atleast_1d(array)):
        if isinstance(value, str | bytes | complex) or not hasattr(value, "__float__"):
            kind = "text " if isinstance(value, str | bytes) else ""
            raise InputError(
                f"{name} contains {kind}{value!r} at {_where(place)}, where a real number is "
                "needed. Encode, impute or drop it."
            )
    return array.astype(float)


def _check_layout(data: Any, name: str, ndim: int | None) -> None:
    if data.dtype.kind == "c":
        places: Any = np.argwhere(np.atleast_1d(data).imag) if isinstance(data, np.ndarray) else []
        where = f" at {_where(places[0])}" if len(places) else ""
        raise InputError(f"{name} is complex{where}, but must be real here.")
    if data.dtype.kind not in "biuf":
        raise InputError(f"{name} has dtype {data.dtype}. Convert it to real numbers.")
    if ndim is not None and data.ndim != ndim:
        raise InputError(f"{name} must be {ndim}-dimensional, but has shape {data.shape}.")
    if 0 in data.shape:
        raise InputError(f"{name} is empty: its shape is {data.shape}.")
