"""From SciPy's constraint objects to constraints as data."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ratioopt._conic import ConicTerm, Expression
from ratioopt._core.alignment import Labels, labels_of
from ratioopt._core.arrays import Array
from ratioopt._core.errors import InputError, ProblemError
from ratioopt._core.inputs import as_array, as_matrix
from ratioopt._core.tolerances import NO_LIMIT, PROBE_SEED
from ratioopt._numerics.differences import slope_mismatch
from ratioopt.domains._base import Domain
from ratioopt.domains._constraints import Between, Nonlinear
from ratioopt.domains._packing import Packing
from ratioopt.domains._recorded import Source, recorded

if TYPE_CHECKING:
    from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint

    Constraint: TypeAlias = LinearConstraint | NonlinearConstraint | Bounds


def as_constraint(given: Any, name: str) -> Constraint:
    """One of SciPy's three classes, which it may have been given as a dictionary."""
    from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint

    if isinstance(given, dict) and str(given.get("type")).lower() in ("eq", "ineq"):
        fun, jac = (given.get(key) for key in ("fun", "jac"))
        if callable(fun):
            more, upper = tuple(given.get("args", ())), np.inf if len(given["type"]) > 2 else 0.0
            fun, jac = (_WithArguments(f, more) if more and callable(f) else f for f in (fun, jac))
            return NonlinearConstraint(fun, 0.0, upper, jac or "2-point")
    if not isinstance(given, Bounds | LinearConstraint | NonlinearConstraint):
        raise InputError(
            f"{name} is {given!r}. Use LinearConstraint, NonlinearConstraint or Bounds from "
            'scipy.optimize, or a dictionary with a "type" and a "fun".'
        )
    if not isinstance(given, Bounds) and np.any(given.keep_feasible):
        raise InputError(
            f"{name} has keep_feasible=True, which only Bounds can have: the solvers may evaluate "
            "the problem where another constraint is violated. Leave it out, and return NaN where "
            "the problem is undefined."
        )
    return given


def as_data(given: Constraint, name: str, domain: Domain, labels: Labels) -> Between | Nonlinear:
    """A constraint on a real domain, checked, and with its labelled parts in the order of x."""
    from scipy.optimize import Bounds, LinearConstraint

    n = int(np.prod(domain.shape))
    if isinstance(given, Bounds):
        shape = (n,) if np.size(given.lb) == n else domain.shape
        return Between(Expression._identity(n), *_limits(given, name, shape, Labels()))
    if not isinstance(given, LinearConstraint):
        return _nonlinear(given, name, domain, labels)
    A = as_matrix(given.A, f"{name}.A").astype(float)
    if A.shape[1] != n:
        raise InputError(
            f"{name}.A has {A.shape[1]} columns, but {domain} has {n} variables."
            + (" Transpose it." if A.shape[0] == n else "")
        )
    return Between(_rows_of(A), *_limits(given, name, A.shape[:1], Labels()))


def _rows_of(A: Array | sparse.sparray, offset: Array | float = 0.0) -> Expression:
    if sparse.issparse(A):
        (A := sparse.csr_array(A, copy=True)).eliminate_zeros()
    return Expression.of(A, offset)


def _limits(given: Any, name: str, shape: tuple[int, ...], rows: Labels) -> tuple[Array, Array]:
    limits = [rows.align(getattr(given, end), f"{name}.{end}", 0) for end in ("lb", "ub")]
    limits = [as_array(limit, name, finite=False) for limit in limits]
    try:
        low, high = (np.broadcast_to(limit, shape).ravel() for limit in limits)
    except ValueError as error:
        shapes = " and ".join(str(limit.shape) for limit in limits)
        raise InputError(f"The limits of {name} need the shape {shape}, not {shapes}.") from error
    if not ((low <= high) & (low < np.inf) & (high > -np.inf)).all():
        if np.isnan([low, high]).any():
            raise InputError(f"A limit of {name} is NaN or None. Write np.inf where there is none.")
        raise InputError(f"The feasible set is empty: a lower limit of {name} is above its upper.")
    return low, high


def _nonlinear(given: Any, name: str, domain: Domain, labels: Labels) -> Between | Nonlinear:
    fun, x = given.fun, domain.random(np.random.default_rng(0))
    if is_ours := hasattr(fun, "_compiled"):  # a term or a map, which this layer does not know
        if fault := fun.mismatch(domain):
            raise InputError(f"{name} does not fit {domain}: {fault}.")
        fun = fun._compiled(Packing(domain), name, labels)
    with np.errstate(all="ignore"):
        value = fun(x.copy())
    # Labelled limits follow the function's own labels, or else those of x if they are the same.
    rows = Labels(getattr(fun, "_row_labels", None) or labels_of(value, 0), f"{name}.fun")
    if not rows.names and labels.are(labels_of(given.lb, 0) or labels_of(given.ub, 0)):
        rows = labels
    lower, upper = _limits(given, name, (count := np.size(value),), rows)
    is_term, zero = isinstance(fun, ConicTerm), np.zeros(domain.shape)
    if is_ours and (fun.curvature == "affine" if is_term else fun.affine):
        slopes = fun.gradient_at(zero).reshape(1, -1) if is_term else fun.jacobian(zero)
        return Between(_rows_of(slopes, np.ravel(fun(zero))), lower, upper)
    lower, upper = (
        np.where(lower > -NO_LIMIT, lower, -np.inf),
        np.where(upper < NO_LIMIT, upper, np.inf),
    )
    if is_term:
        # As in 0 <= turnover <= 0.4: such a limit cuts nothing off, but would hide the convexity.
        return in_terms(
            fun, domain, np.where(lower <= fun._value_range()[0], -np.inf, lower), upper
        )
    function = _Flat(fun, domain.shape)
    derivative = _Flat(given.jac, domain.shape, count) if callable(given.jac) else None
    if derivative:
        with np.errstate(all="ignore"):
            _check_jacobian(function, derivative, x, f"{name}.jac", domain)
    with np.errstate(all="ignore"):
        if not is_ours and (source := Source.of(fun, domain.shape)):
            return recorded(source, lower, upper, derivative, domain._constraint_data)
    return Nonlinear(function, lower, upper, derivative)


def _check_jacobian(function: _Flat, jac: _Flat, x: Array, name: str, domain: Domain) -> None:
    given, rng = jac.called(x.ravel()), np.random.default_rng(PROBE_SEED)
    m, n = len(function(x.ravel())), x.size
    if given.size != m * n or (given.shape == (n, m) and 1 < m != n > 1):
        hint = " Transpose it." * (given.size == m * n)
        raise InputError(f"{name} has shape {given.shape}, but needs {m} x {n}.{hint}")
    geometry = domain._geometry(np.abs(x) + np.abs(x).mean() + (not x.any()))
    slopes = given.reshape(m, n)
    weights = rng.standard_normal(m) / (
        np.abs(slopes) @ geometry.units.ravel() + (slopes == 0).all(1)
    )
    gradient = (weights @ slopes).reshape(x.shape)
    with suppress(ProblemError):
        if fault := slope_mismatch(lambda y: weights @ function(y), gradient, x, geometry, rng):
            raise InputError(
                f"{name} is not the Jacobian of its function: {fault}. Is it transposed?"
            )


def in_terms(term: ConicTerm, domain: Domain, lower: Array, upper: Array) -> Nonlinear:
    value, gradient = _Flat(term.value_at, domain.shape), _Flat(term.gradient_at, domain.shape, 1)
    return Nonlinear(value, lower, upper, gradient, term)


@dataclass(frozen=True)
class _WithArguments:
    function: Callable[..., ArrayLike]
    arguments: tuple[object, ...]

    __wrapped__ = property(lambda self: self.function)

    def __call__(self, x: Array) -> ArrayLike:
        return self.function(x, *self.arguments)


@dataclass(frozen=True)
class _Flat:
    """A function of x as one of ``x.ravel()``, whose value is a vector or has `rows`."""

    function: Callable[[Array], ArrayLike | sparse.sparray]
    shape: tuple[int, ...]
    rows: int | None = None

    def called(self, v: Array) -> Array:
        value = self.function(v.reshape(self.shape).copy())
        return np.array(value.toarray() if sparse.issparse(value) else value, dtype=float)  # type: ignore[union-attr]

    def __call__(self, v: Array) -> Array:
        return self.called(v).reshape(-1 if self.rows is None else (self.rows, -1))
