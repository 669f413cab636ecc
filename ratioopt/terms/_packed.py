"""Terms of x, rewritten as terms of the packed real v. They keep what structure they can."""

from typing import Any

import numpy as np

from ratioopt._conic import Expression, Programme
from ratioopt._core.arrays import Array, as_stacked, from_stacked
from ratioopt._core.errors import ProblemError
from ratioopt._core.inputs import holds_complex, is_operator
from ratioopt._numerics.linalg import real_form
from ratioopt.domains import Euclidean
from ratioopt.domains._orthonormal import Whitened
from ratioopt.domains._packing import Packing, Stacked
from ratioopt.terms._algebra import Term
from ratioopt.terms._increasing import CVaR, Hinge, Max
from ratioopt.terms._maps import Constant, Identity, Linear, Map, Residual
from ratioopt.terms._penalties import L1, L2, L21, Penalty, SquaredL2
from ratioopt.terms._polynomials import Dot, Quadratic
from ratioopt.terms._region import Region
from ratioopt.terms._stack import Stack
from ratioopt.terms._tree import Node, leaves


def packed(node: Node, packing: Packing, name: str) -> Any:
    """The same function of v. If there is none, the error calls the term by `name`."""
    if isinstance(node, Term | Stack):
        return _packed_terms(node, packing, name)
    assert isinstance(node, Map)
    template = packing.template
    if isinstance(template, tuple) or np.iscomplexobj(template) or _has_complex_data(L1(node)):
        raise ProblemError(f"{name} can be {node} for one real array only. Write a method.")
    return node if packing.is_identity else _Chain(node, _Unpacking(packing))


def _packed_terms(term: Term | Stack, packing: Packing, name: str) -> Term | Stack:
    template, parts = packing.template, [leaf for _, leaf in leaves(term) if _reads_x(leaf)]
    if parts and (fault := _obstacle(parts, packing)):
        raise ProblemError(f"{name} cannot be declared in these terms here: {fault}.")
    if not parts or packing.is_identity:
        return term
    if fault := term.mismatch(Euclidean(template.shape, dtype=template.dtype)):
        raise ProblemError(f"{name} does not fit its domain: {fault}.")
    if template.dtype.kind == "c":
        term = term._substituted(lambda _, t: _over_reals(t) if _reads_x(t) else t)
    if not isinstance(packing, Stacked):
        inner = _Unpacking(packing)
        term = term._substituted(lambda _, t: _substituted(t, inner) if _reads_x(t) else t)
    return term


def _reads_x(term: Term) -> bool:
    """A penalty of a `Stack` sees only its entries' values."""
    return not isinstance(getattr(term, "of", None), Stack)


def _obstacle(parts: list[Term], packing: Packing) -> str | None:
    template = packing.template
    if isinstance(template, tuple) or (template.ndim > 2 and not packing.is_identity):
        return "a term takes one vector or matrix, and x is not one. Write a method"
    is_complex = template.dtype.kind == "c"
    for term in parts:
        of = getattr(term, "of", None)
        if not is_complex and _has_complex_data(term):
            return f"{term} has complex data, so give the domain dtype=complex"
        if isinstance(of, Residual) and not packing.is_identity:
            return f"{of} needs a real Sphere or Stiefel, without a metric. Write a method"
        if is_complex and not _takes_complex(term):
            return f"{term} is defined for real x only. Write a method"
    return None


def _has_complex_data(term: Term) -> bool:
    if isinstance(term, Dot | Quadratic):
        return holds_complex(term.c if isinstance(term, Dot) else term.A)
    of = getattr(term, "of", None)
    return isinstance(of, Linear) and (holds_complex(of._given) or holds_complex(of.offset))


def _takes_complex(term: Term) -> bool:
    """A user's own term is trusted to suit the domain that the user gave it."""
    if isinstance(term, Penalty) and type(term.of) not in (Identity, Linear, Constant):
        return False
    if isinstance(term, Penalty) and term.prox is None:
        return False
    if isinstance(term, Quadratic):
        return not is_operator(term.A)
    return type(term) not in (Hinge, Max, CVaR)


def _over_reals(term: Term) -> Term:
    """A term of a complex x, as one of its real part stacked on its imaginary part."""
    if type(term) is Dot:
        return Dot(as_stacked(term.c + 0j))
    if type(term) is Quadratic:
        return Quadratic(real_form(term.A))
    if not isinstance(term, Penalty):
        return _Composed(term, _Unstacking())
    of = term.of
    if isinstance(of, Constant):
        return term
    if isinstance(of, Linear):
        offset = None if of.offset is None else as_stacked(of.offset + 0j)
        of = Linear(real_form(of._matrix()), offset=offset)
    return type(term)(of) if type(term) in (L2, SquaredL2) else _OnComplex(term, of)


def _substituted(term: Term, unpacking: "_Unpacking") -> Term:
    """A real term of ``unpacking(v)``, as one of v."""
    T = unpacking.matrix
    if T is not None and type(term) is Dot:
        return Dot(T.T @ term.c)
    if T is not None and type(term) is Quadratic:
        return Quadratic(((M := T.T @ (term.A @ T)) + M.T) / 2)
    if not isinstance(term, Penalty):
        return _Composed(term, unpacking)
    of = term.of
    if T is not None and type(of) is Identity:
        return term._with([Linear(T)])
    if T is not None and type(of) is Linear:
        return term._with([Linear(of._matrix() @ T, offset=of.offset)])
    return term if isinstance(of, Constant) else term._with([_Chain(of, unpacking)])


class _OnComplex(Penalty):
    def __init__(self, penalty: Penalty, of: Map) -> None:
        self.penalty, self.differentiable = penalty, penalty.differentiable
        super().__init__(of)
        self._own_curvature = penalty._own_curvature

    def _has_conic(self) -> bool:
        return type(self.penalty) in (L1, L21)

    def conic(self, programme: Programme, z: Expression) -> Expression:
        """The magnitude of an entry is the norm of its real and imaginary parts."""
        index: Array = np.arange(len(z)).reshape(2, len(self.of(programme.point)) // 2, -1)
        index = index.reshape(2, -1).T if type(self.penalty) is L1 else index.swapaxes(0, 1)
        norms = programme.norms(z.placed(np.argsort(index.ravel()), len(z)), len(index))
        weights = getattr(self.penalty, "weights", None)
        return (norms if weights is None else weights * norms).sum()

    def _value_range(self, region: Region | None = None) -> tuple[float, float]:
        return self.penalty._value_range()

    def value(self, z: Array) -> float:
        return self.penalty.value(from_stacked(z))

    def prox(self, v: Array, step: float) -> Array:
        return as_stacked(self.penalty.prox(from_stacked(v), step))

    def __repr__(self) -> str:
        return repr(self.penalty)


class _Unstacking(Map):
    def __call__(self, x: Array) -> Array:
        return from_stacked(x)

    def pullback(self, x: Array, Z: Array) -> Array:
        return as_stacked(Z + 0j)


class _Unpacking(Map):
    """From v to x, stacked if it is complex. `matrix` holds the map if it is linear."""

    def __init__(self, packing: Packing) -> None:
        self._packing, self._complex = packing, packing.template.dtype.kind == "c"
        self.matrix = packing.matrix if isinstance(packing, Whitened) else None
        if self.matrix is not None and self._complex:
            self.matrix = real_form(self.matrix)

    def __call__(self, x: Array) -> Array:
        return as_stacked(self._packing.unpack(x))

    def pullback(self, x: Array, Z: Array) -> Array:
        return self._packing.pull(x, from_stacked(Z) if self._complex else Z)


class _Chain(Map):
    def __init__(self, outer: Map, inner: Map) -> None:
        self._map, self._inner = outer, inner

    def __call__(self, x: Array) -> Array:
        return self._map(self._inner(x))

    def pullback(self, x: Array, Z: Array) -> Array:
        return self._inner.pullback(x, self._map.pullback(self._inner(x), Z))

    def __repr__(self) -> str:
        return repr(self._map)


class _Composed(Term):
    def __init__(self, term: Term, inner: Map) -> None:
        self._term, self._inner, self.differentiable = term, inner, term.differentiable

    def value_at(self, x: Array) -> float:
        return self._term.value_at(self._inner(x))

    def gradient_at(self, x: Array) -> Array:
        return self._inner.pullback(x, self._term.gradient_at(self._inner(x)))

    def smoothed(self, x: Array, smoothing: float) -> Term:
        return _Composed(self._term.smoothed(self._inner(x), smoothing), self._inner)

    def __repr__(self) -> str:
        return repr(self._term)
