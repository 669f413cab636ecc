"""Every kind of variable as one real vector or matrix, which is all that the solvers know."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial, singledispatch
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ratioopt._core.arrays import (
    Array,
    Variable,
    arrays_of,
    as_stacked,
    from_stacked,
    mapped,
    refilled,
)
from ratioopt._core.errors import InputError, ProblemError
from ratioopt._core.inputs import as_complex
from ratioopt.domains._base import Domain, Projected, SmoothDomain, standard_normal
from ratioopt.domains._constraints import Constraints, Nonlinear
from ratioopt.domains._geometry import Geometry, ManifoldGeometry

# An imaginary part below this share of the largest value so far is rounding.
_IMAGINARY = 1e-6


class Packing:
    """A user's x as a point v of a real `domain`. This base is for an x that is one already.

    Attributes
    ----------
    template : Variable
        Has the tuples, shapes and dtypes of x.
    has_margin : bool
        Whether x stops a margin short of the boundary of an open set.
    given : object
        The user's own domain, for messages.
    """

    has_margin = False
    given: object = None

    def __init__(self, domain: Domain, template: Variable = None) -> None:
        self.domain = domain
        self.template = np.broadcast_to(0.0, domain.shape) if template is None else template

    @property
    def is_identity(self) -> bool:
        return type(self) is Packing

    @property
    def given_constraints(self) -> bool:
        """Whether the constraints of `domain` are those that the user gave."""
        return bool(getattr(self.domain, "constraints", None))

    @property
    def keeps_entries(self) -> bool:
        """Whether v holds the very entries of x, in their order."""
        return self.is_identity

    def unpack(self, v: Array) -> Variable:
        return v

    def pack(self, x: Variable) -> Array:
        """A v that unpacks to x, if x is in the user's domain."""
        return x

    def pull(self, v: Array, gradient: Variable) -> Array:
        """The gradient in v, from that in x."""
        return self.pack(gradient)

    def inward(self, x: Variable, margins: float) -> Variable:
        """x, moved so many margins away from the boundary."""
        return x

    def pull_given(self, v: Array, given: Variable, name: str) -> Array:
        """`pull` for a gradient by hand. That of a vector has a first axis more in each array."""
        first, like = given, self.template
        while isinstance(like, tuple) and isinstance(first, tuple | list) and first:
            first, like = first[0], like[0]
        if isinstance(like, tuple) or np.ndim(first) <= like.ndim:
            return self.pull(v, conformed(given, self.template, name, finite=False))
        several = mapped(lambda a: np.broadcast_to(a, (len(first), *a.shape)), self.template)
        rows = zip(*arrays_of(conformed(given, several, name, finite=False)), strict=True)
        return np.array([self.pull(v, refilled(several, iter(row))) for row in rows])


class RealValues:
    """Clears a function's values of the imaginary part that rounding leaves, as in x'Ax."""

    def __init__(self, name: str) -> None:
        self._name, self._largest = name, 0.0

    def __call__(self, given: ArrayLike) -> Array:
        if (value := np.asarray(given)).dtype.kind != "c":
            return value
        self._largest = max(self._largest, np.abs(value).max())
        if np.abs(value.imag).max() > _IMAGINARY * self._largest:
            raise ProblemError(
                f"{self._name} returned {value}, but its value must be real, as abs(h @ x)**2 is, "
                "or x.conj() @ A @ x for a Hermitian A. Is a conjugate missing?"
            )
        return value.real


def conformed(x: object, template: Variable, name: str, *, finite: bool = True) -> Variable:
    """x in the tuples, shapes and dtypes of `template`, or a refusal."""
    if isinstance(template, tuple):
        if not isinstance(x, tuple | list) or len(x) != len(template):
            raise InputError(f"{name} must be a tuple of {len(template)}, one for each factor.")
        pairs = enumerate(zip(x, template, strict=True))
        return tuple(conformed(*pair, f"{name}[{i}]", finite=finite) for i, pair in pairs)
    array, shape = as_complex(x, name, finite=finite), template.shape
    if array.shape != shape:
        hint = " Transpose it." if array.shape[::-1] == shape else ""
        raise InputError(f"{name} has shape {array.shape}, but the domain needs {shape}.{hint}")
    if array.dtype.kind == "c" and template.dtype.kind != "c":
        raise InputError(f"{name} is complex, but the domain is real. Give it dtype=complex.")
    return array.astype(template.dtype, copy=False)


@singledispatch
def packing_of(domain: object, *, given_complex: bool = False) -> Packing:
    """How a domain's points are packed. With `given_complex`, the user has named a complex one."""
    raise InputError(f"{domain!r} is neither one of ratioopt.domains nor a pymanopt manifold.")


@packing_of.register(Domain)
def _(domain: Domain, *, given_complex: bool = False) -> Packing:
    if own := domain._packing():
        return own
    is_complex = np.issubdtype(domain.dtype, np.complexfloating) or _has_complex_points(
        domain, given_complex
    )
    if is_complex or (len(domain.shape) > 2 and not _is_users(domain)):
        return Stacked(domain, complex if is_complex else float)
    return Packing(domain)


def _is_users(domain: Domain) -> bool:
    return isinstance(domain, Projected) or not type(domain).__module__.startswith("ratioopt.")


def _has_complex_points(domain: Domain, given_complex: bool) -> bool:
    """A user's own domain need not say so."""
    if not _is_users(domain):
        return False
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        if np.iscomplexobj(x := domain.random(rng)):
            return True
        return np.shape(x) == domain.shape and np.iscomplexobj(
            domain.project(x + 0j if given_complex else x)
        )


class Stacked(Packing):
    """An array's real part above its imaginary part. One of over two axes is flattened too."""

    def __init__(self, domain: Domain, dtype: type, real: Domain | None = None) -> None:
        self.template = np.broadcast_to(dtype(0), domain.shape)
        self._shape = as_stacked(self.template).shape
        kind = _SmoothRealified if isinstance(domain, SmoothDomain) else Realified
        self.domain = real or kind(domain, self)

    def unpack(self, v: Array) -> Array:
        v = v.reshape(self._shape)
        return from_stacked(v) if self.template.dtype.kind == "c" else v

    def pack(self, x: Array) -> Array:
        v = as_stacked(np.asarray(x, dtype=self.template.dtype))
        return v.ravel() if v.ndim > 2 else v


class Realified(Domain):
    """A domain, by its packed points. Packing keeps distances, so projections carry over."""

    def __init__(self, domain: Domain, packing: Stacked) -> None:
        self._domain, self._stacked = domain, packing
        self.shape = packing.pack(packing.template).shape
        self.compact, self.convex = domain.compact, domain.convex
        self.discrete, self.projects = domain.discrete, domain.projects

    @property
    def _constraint_data(self) -> Constraints | None:  # type: ignore[override]
        known = self._domain._constraint_data and getattr(self._domain, "_residuals", None)
        return by_residuals(known, self._stacked) if known else None

    def _through(self, method: Callable[..., Array], *arrays: Array) -> Array:
        return self._stacked.pack(method(*map(self._stacked.unpack, arrays)))

    def project(self, v: Array) -> Array:
        return self._through(self._domain.project, v)

    def retract(self, x: Array, step: Array) -> Array:
        return self._through(self._domain.retract, x, step)

    def random(self, rng: np.random.Generator) -> Array:
        if type(self._domain).random is Domain.random:  # it may not know that it is complex
            template = self._stacked.template
            x = self._domain.project(standard_normal(rng, template.shape, template.dtype))
            return self._stacked.pack(x)
        return self._stacked.pack(self._domain.random(rng))

    def minimise_linear(self, c: Array) -> Array:
        return self._through(self._domain.minimise_linear, c)

    def minimise_quadratic(self, M: Array) -> Array:
        """M is [[Re H, -Im H], [Im H, Re H]] for a Hermitian H, as every term's is."""
        return self._stacked.pack(
            self._domain.minimise_quadratic(from_stacked(M[:, : len(M) // 2]))
        )

    def minimises(self, kind: Literal["linear", "quadratic"]) -> bool:
        return self._domain.minimises(kind)

    def __repr__(self) -> str:
        return repr(self._domain)


class _SmoothRealified(Realified, SmoothDomain):
    _domain: SmoothDomain

    def tangent(self, x: Array, v: Array) -> Array:
        return self._through(self._domain.tangent, x, v)

    def _geometry(self, units: Array) -> Geometry:
        geometry = ManifoldGeometry(units, self.retract, self.tangent, orthonormal=False)
        geometry.extent = self._domain._geometry(units).extent
        return geometry


def by_residuals(residuals: Callable[[Array], Array], packing: Packing) -> Constraints:
    """A manifold's equations at packed points. They are quadratic, so differences are exact."""
    function, n = partial(_unpacked, residuals, packing), int(np.prod(packing.domain.shape))
    zeros = 0 * function(np.zeros(n))
    return Constraints.of(n, [Nonlinear(function, zeros, zeros)])


def _unpacked(function: Callable[[Array], Array], packing: Packing, v: Array) -> Array:
    return function(packing.unpack(v.reshape(packing.domain.shape)))


class Substitution(Packing, ABC):
    """x as a smooth function of a point y of a simpler domain."""

    def __init__(self, simpler: Domain) -> None:
        self.inner = packing_of(simpler)
        point = self.inner.unpack(self.inner.domain.random(np.random.default_rng(0)))
        super().__init__(self.inner.domain, self.forward(point))

    @abstractmethod
    def forward(self, y: Variable) -> Variable: ...

    @abstractmethod
    def backward(self, x: Variable) -> Variable:
        """A y that gives x, if any does."""

    @abstractmethod
    def adjoint(self, y: Variable, gradient: Variable) -> Variable:
        """The gradient in y, from that in x."""

    def unpack(self, v: Array) -> Variable:
        return self.forward(self.inner.unpack(v))

    def pack(self, x: Variable) -> Array:
        return self.inner.pack(self.backward(x))

    def pull(self, v: Array, gradient: Variable) -> Array:
        return self.inner.pull(v, self.adjoint(self.inner.unpack(v), gradient))
