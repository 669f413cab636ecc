"""A problem's numerator and denominator as trees, however they were declared."""

from collections.abc import Callable, Iterable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from ratioopt._core.alignment import Labels
from ratioopt._core.arrays import Array
from ratioopt._core.errors import ProblemError
from ratioopt._numerics.autodiff import (
    IN_NUMPY,
    Differenced,
    Differentiable,
    PullBack,
    differentiable,
)
from ratioopt._tape import Unrecorded, record
from ratioopt.domains._packing import Packing, RealValues
from ratioopt.terms import Dot, Linear, Map, Stack, Sum, Term
from ratioopt.terms._function import Function
from ratioopt.terms._vector_function import VectorFunction

Problem = Any  # a `RatioProblem`, which is built on this layer

FORMS = "smooth_form", "split_form", "majoriser_form"


def sign_of(problem: Problem) -> float:
    """The factor that turns the ratio into something to minimise."""
    return -1.0 if problem.sense == "max" else 1.0


def side(
    problem: Problem, name: str, packing: Packing | None = None, labels: Labels | None = None
) -> Sum:
    """One part of one ratio. Given a packing, it is compiled."""
    declared, label = getattr(problem, name, None), f"{type(problem).__name__}.{name}"
    if isinstance(declared, Map) or not (callable(declared) or isinstance(declared, Real)):
        raise ProblemError(
            f"{label} must be a method, terms or a number: {declared!r}. For several ratios, "
            "subclass SumOfRatios or WorstRatio."
        )
    if isinstance(declared, Real):
        return Sum([], float(declared))
    if not isinstance(declared, Term):
        return Function(label, *_methods(problem, name, packing)).expanded()
    tree = declared.expanded()
    return tree._compiled(packing, label, labels) if packing and labels else tree


def vector_side(
    problem: Problem,
    name: str,
    packing: Packing,
    labels: Labels,
    rows: Labels,
) -> Map:
    """The numerators or denominators of several ratios, compiled, and in the order of `rows`."""
    declared, label = getattr(problem, name, None), f"{type(problem).__name__}.{name}"
    if callable(declared) and not isinstance(declared, Term | Map):
        return VectorFunction(label, *_methods(problem, name, packing))
    of = declared if isinstance(declared, Map) else _stacked(rows.align(declared, label, 0), label)
    order = rows.order(of._row_labels or [], f"the rows of {label}")
    of = of._compiled(packing, label, labels)
    if not of.affine:
        return of
    zero = np.zeros(packing.domain.shape)
    if zero.ndim == 1 and isinstance(of, Linear) and not order:
        return of
    A, offset = sparse.csr_array(of.jacobian(zero))[order or slice(None)], of(zero).ravel()
    if zero.ndim == 1:  # one matrix is far quicker than a term for each row
        return Linear(A, offset=offset[order or ...])
    return Stack(Dot(a.reshape(zero.shape)) + c for a, c in zip(A.toarray(), offset, strict=True))


def _stacked(declared: Any, label: str) -> Stack:
    is_list = isinstance(declared, Iterable) and not isinstance(declared, Term)
    entries = list(declared) if is_list else [declared]
    if not entries or not all(isinstance(entry, Real | Term) for entry in entries):
        raise ProblemError(
            f"{label} must be a method that returns a vector, or a list of terms or numbers: "
            f"{declared!r}."
        )
    return Stack(entries)


def _methods(
    problem: Problem, name: str, packing: Packing | None
) -> tuple[Differentiable, Callable[[Array], Array] | None]:
    """A method and its hand-written gradient, in NumPy and of the packed x."""
    label, library = f"{type(problem).__name__}.{name}", problem.autodiff
    value = differentiable(getattr(problem, name), label, library)
    given = getattr(problem, f"{name}_gradient", None)
    gradient = given and differentiable(given, f"{label}_gradient", library)
    if packing:
        value.why_unrecorded = partial(_why_unrecorded, value.method, packing)
    if packing and not (packing.is_identity and library in IN_NUMPY):
        value = _Packed(value, packing)
        gradient = gradient and partial(_packed_gradient, gradient, packing)
    # A hand-written form needs no derivative to solve, and differences can test its answer.
    if library == "differences" or any(map(problem._gives, FORMS)):
        data = packing and packing.domain._constraint_data
        value = Differenced(value, data.upper - data.lower if data else 1.0)
    return value, gradient


def _why_unrecorded(method: Callable[[Any], Any], packing: Packing) -> str:
    found = record(method, packing.domain.shape, packing.unpack)
    return f", because {found.reason}" if isinstance(found, Unrecorded) else ""


class _Packed(Differentiable):
    """A method of x, as one of the packed v."""

    def __init__(self, method: Differentiable, packing: Packing) -> None:
        super().__init__(method, method.name)
        self._inner, self._packing, self._real = method, packing, RealValues(method.name)

    def __call__(self, v: Array) -> Any:
        return self._real(self._inner(self._packing.unpack(v)))

    def vjp(self, v: Array) -> tuple[Array, PullBack]:
        value, pull_back = self._inner.vjp(self._packing.unpack(v))
        return value, lambda weights: self._packing.pull(v, pull_back(weights))


def _packed_gradient(method: Differentiable, packing: Packing, v: Array) -> Array:
    given = method(packing.unpack(v))
    return given if packing.is_identity else packing.pull_given(v, given, method.name)
