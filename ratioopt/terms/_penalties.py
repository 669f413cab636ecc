"""Penalties: convex functions of a map's output."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ratioopt._conic import Expression, NoConicForm, Programme
from ratioopt._core.alignment import Labels, labels_of
from ratioopt._core.arrays import TINY, Array, inner, norm, scale_rows, squared_row_norms
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import as_positive, as_weights
from ratioopt._numerics.definiteness import bends_down
from ratioopt._numerics.linalg import svd
from ratioopt.domains import Domain
from ratioopt.registry import proximal
from ratioopt.terms._algebra import Model, Pullback, Term, gathered
from ratioopt.terms._maps import Constant, Identity, Map, Residual
from ratioopt.terms._region import Region
from ratioopt.terms._tree import Curvature, derived

# This much smoothing, relative to a term's scale, changes nothing but picks a subgradient.
_SLIGHT = 1e-9
# An interior point step on a semidefinite matrix of order k takes k^6 operations.
_LARGEST_SEMIDEFINITE = 50


class Penalty(Term, ABC):
    """A convex function of ``z = of(x)``. Subclass it to add your own.

    A subclass gives `value` and `prox`. `ADMM` uses the prox, and `Manifold` the Moreau envelope
    that follows from it.

    Parameters
    ----------
    of : Map, optional
        `Identity` by default.

    Attributes
    ----------
    prox : str or callable
        A name in `registry.proximal`, or a method ``prox(self, v, step)``.
    differentiable : bool
        Set it if the penalty has no kink, to gain `ProjectedGradient`.
    curvature : {"convex", "unknown"}
        Set it to "unknown" if the penalty is not convex in z. It then gets no certificate.
    """

    prox: Any = None  # a name until __init__, and a method or a function from then on
    differentiable = False
    _own_curvature: Curvature = "convex"

    def __init_subclass__(cls) -> None:
        # A subclass declares its curvature in z. That in x also depends on the map.
        if isinstance(declared := vars(cls).get("curvature"), str):
            cls._own_curvature, cls.curvature = declared, vars(Penalty)["curvature"]  # type: ignore[assignment,method-assign]

    def __init__(self, of: Map | None = None) -> None:
        if of is not None and not isinstance(of, Map):
            raise InputError(
                f"{type(self).__name__} takes a map, not {type(of).__name__}. Terms do not nest; "
                "for a matrix A, write Linear(A)."
            )
        if self.prox is None and not isinstance(self, RowPenalty):
            raise InputError(f"{type(self).__name__} has no prox. Define it, or name one.")
        self.of = of or Identity()
        if isinstance(self.prox, str):
            self.prox = proximal[self.prox]

    @derived
    def curvature(self) -> Curvature:
        """The curvature in x, from that of the penalty in z and that of its map."""
        return "affine" if isinstance(self.of, Constant) else self._derived_curvature()

    @property
    def _operands(self) -> tuple[Map]:  # type: ignore[override]
        return (self.of,)

    def _with(self, args: Sequence[Map]) -> Self:
        (other := copy.copy(self)).of = args[0]
        return other

    def _tested(self, domain: Domain) -> Self:
        """Test the declared convexity numerically, unless a conic form proves it."""
        if self._has_conic() or self._own_curvature != "convex":
            return self
        # A certificate would need tangent planes, which come from the prox.
        if self.prox is None or (
            domain.convex and bends_down(self.value, self.of.output_shape(domain))
        ):
            (self := copy.copy(self))._own_curvature = "unknown"
        return self

    @abstractmethod
    def value(self, z: Array) -> float:
        """Return the penalty of the map's output `z`."""

    def _value_range(self, region: Region | None = None) -> tuple[float, float]:
        # The flag is not inherited, since a subclass may override `value`.
        if not vars(type(self)).get("_nonnegative"):
            return super()._value_range()
        z = self.of._over(region) if region else None
        return 0.0, math.inf if region is None or z is None else self._largest(z, region)

    def _largest(self, z: Expression, region: Region) -> float:
        """An upper limit in the region, for a penalty that rises with every magnitude in z."""
        sizes = np.abs(region.ends(z)).max(axis=0).reshape(self.of(region.centre).shape)
        return self.value(sizes) if np.isfinite(sizes).all() else math.inf

    def conic(self, programme: Programme, z: Expression) -> Expression | None:
        """Return an expression that `programme` holds at or above the penalty of `z`, or None.

        `z` holds the entries of the map's output, row by row. Optional: it gains `Convex`, and
        certificates.
        """
        return None

    def epigraph(self, programme: Programme, weight: float) -> Expression | None:
        if isinstance(self.of, Constant):
            return Expression.constant(weight * self.value_at(programme.point))
        if weight < 0 or not self._has_conic():
            return None
        with programme.at_scale(programme.scale / weight):
            above = self.conic(programme, self._argument(programme))
        return None if above is None else weight * above

    def _has_conic(self) -> bool:
        """Whether `conic` is given, and no subclass has changed the value since."""
        for kind in type(self).__mro__:
            if vars(kind).keys() & {"conic", "value", "of_norms", "value_at"}:
                return "conic" in vars(kind) and kind is not Penalty
        return False

    def _argument(self, programme: Programme) -> Expression:
        return self.of._expression(programme)

    def value_at(self, x: Array) -> float:
        return sum(self._parts(x))

    def gradient_at(self, x: Array) -> Array:
        return gathered([self._pullback(x, 1.0)], x.shape)

    def smoothed(self, x: Array, smoothing: float) -> Term:
        return _Smoothed(self, smoothing * self._unit(x)) if smoothing else self

    def mismatch(self, domain: Domain) -> str | None:
        return self.of.mismatch(domain)

    def _parts(self, x: Array, smoothing: float = 0.0) -> tuple[float, float]:
        z = self.of(x)
        if isinstance(self.of, Constant):
            return float(self.value(z)), 0.0
        if not smoothing:
            return 0.0, float(self.value(z))
        nearest = self.prox(z, smoothing)
        return 0.0, float(self.value(nearest)) + norm(z - nearest) ** 2 / (2 * smoothing)

    def _slope(self, z: Array, smoothing: float) -> Array:
        """The gradient of the Moreau envelope."""
        return (z - self.prox(z, smoothing)) / smoothing

    def _subgradient(self, x: Array) -> Array:
        return self._slope(self.of(x).astype(float), _SLIGHT * self._unit(x))

    def _pullback(self, x: Array, weight: float, smoothing: float = 0.0) -> Pullback:
        slope = self._slope(self.of(x).astype(float), smoothing or _SLIGHT * self._unit(x))
        return self.of._pullback(x, weight * slope)

    def _unit(self, x: Array) -> float:
        """The natural size of the smoothing parameter near x."""
        z = self.of(x)
        size, value = inner(z, z), abs(float(self.value(z)))
        return size / value if size and value else 1.0

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'' if isinstance(self.of, Identity) else self.of})"


class _Smoothed(Term):
    """A penalty with its kinks rounded off over an absolute `width`."""

    def __init__(self, penalty: Penalty, width: float) -> None:
        self.penalty, self.width = penalty, width

    def _parts(self, x: Array) -> tuple[float, float]:
        return self.penalty._parts(x, self.width)

    def _pullback(self, x: Array, weight: float) -> Pullback:
        return self.penalty._pullback(x, weight, self.width)

    def value_at(self, x: Array) -> float:
        return sum(self._parts(x))

    def gradient_at(self, x: Array) -> Array:
        return gathered([self._pullback(x, 1.0)], x.shape)


class RowPenalty(Penalty):
    r"""A sum over the rows of z of a function of the row norm $n_i$ that is concave in $n_i^2$.

    A subclass gives `of_norms` and `row_weights`, and so gains `Reweighted`. `ADMM` needs `prox`.
    The entries of a vector count as its rows.
    """

    @abstractmethod
    def of_norms(self, norms: Array) -> float:
        """Return the penalty, given the row norms, shape (m,)."""

    @abstractmethod
    def row_weights(self, norms: Array) -> Array:
        r"""Return $\partial\,\text{penalty} / \partial (n_i^2)$, shape (m,), at positive norms."""

    def value(self, z: Array) -> float:
        """Return the penalty of the map's output `z`."""
        return self.of_norms(np.sqrt(squared_row_norms(z)))

    def _floored(self, norms: Array, floor: float) -> Array:
        return np.maximum(norms, floor)

    def _slope(self, z: Array, smoothing: float) -> Array:
        if self.prox is not None and self._own_curvature == "convex":
            return super()._slope(z, smoothing)
        norms = self._floored(np.sqrt(squared_row_norms(z)), smoothing)
        return scale_rows(2 * self.row_weights(norms), z)

    def _drop(self, whole: Array, left: Array, captured: Array) -> float:
        """``of_norms(whole) - of_norms(left)``, where ``captured = whole**2 - left**2``."""
        return self.of_norms(whole) - self.of_norms(left)

    def _parts(self, x: Array, smoothing: float = 0.0) -> tuple[float, float]:
        norms = self.of._norms(x)
        if isinstance(self.of, Constant):
            return self.of_norms(norms), 0.0
        if isinstance(self.of, Residual):
            whole, captured = self.of.rows.norms, self.of.rows.image(x)[1]
            constant, varying = self.of_norms(whole), -self._drop(whole, norms, captured)
        else:
            constant, varying = 0.0, self.of_norms(norms)
        if smoothing and norms.min() < smoothing:
            # Rows shorter than `smoothing` take the quadratic that touches the penalty there.
            floored = self._floored(norms, smoothing)
            rise = (floored - norms) * (floored + norms)
            varying += self._drop(floored, norms, rise) - inner(self.row_weights(floored), rise)
        return constant, varying

    def _weights(self, x: Array, weight: float, smoothing: float) -> Array:
        floor = smoothing or _SLIGHT * self._unit(x)
        return weight * self.row_weights(self._floored(self.of._norms(x), floor))

    def _pullback(self, x: Array, weight: float, smoothing: float = 0.0) -> Pullback:
        return self.of._weighted_pullback(x, self._weights(x, weight, smoothing))

    def majoriser_at(self, x: Array, weight: float, smoothing: float) -> Model | None:
        return self.of._model(x, self._weights(x, weight, smoothing and smoothing * self._unit(x)))

    def _unit(self, x: Array) -> float:
        typical = float(self.of._norms(x).mean())
        if not typical and self.of.rows:
            typical = float(self.of.rows.norms.mean())
        return typical or 1.0


class L21(RowPenalty):
    r"""$\sum_i w_i \lVert z_i \rVert_2$, the sum of the row norms.

    Parameters
    ----------
    of : map, optional
        What it acts on. By default, x itself.
    weights : array_like, shape (m,), optional
        A nonnegative weight for each row.
    """

    _nonnegative = True

    def __init__(self, of: Map | None = None, *, weights: ArrayLike | None = None) -> None:
        super().__init__(of)
        if weights is not None:
            rows, labels = self.of.rows, Labels(self.of._row_labels, "the rows of the map")
            self._labels = labels_of(weights, 0) if type(self.of) is Identity else []
            weights = labels.align(weights, "weights", 0)
            weights = as_weights(
                weights, "weights", rows.shape[0] if rows else np.prod(np.shape(weights))
            )
        self.weights = weights

    def _snapshot(self, order: list[int] | None) -> Self:
        if order and self.weights is not None:
            weights, self = self.weights[order], copy.copy(self)
            self.weights, self._labels = weights, []
        return self

    def _total(self, terms: Array) -> float:
        return float(terms.sum() if self.weights is None else terms @ self.weights)

    def of_norms(self, norms: Array) -> float:
        return self._total(norms)

    def row_weights(self, norms: Array) -> Array:
        return (0.5 if self.weights is None else 0.5 * self.weights) / norms

    def _drop(self, whole: Array, left: Array, captured: Array) -> float:
        return self._total(captured / (whole + left + TINY))

    def prox(self, v: Array, step: float) -> Array:
        return proximal["l21"](v, step, weights=self.weights)

    def conic(self, programme: Programme, z: Expression) -> Expression:
        norms = programme.norms(z, len(self.of(programme.point)))
        return (norms if self.weights is None else self.weights * norms).sum()

    def mismatch(self, domain: Domain) -> str | None:
        if self.weights is not None and len(self.weights) != (m := self.of.output_shape(domain)[0]):
            return f"weights needs {m} entries"
        return super().mismatch(domain)


class L2(RowPenalty):
    r"""$\lVert z \rVert_F$."""

    _nonnegative = True
    prox = "l2"

    def of_norms(self, norms: Array) -> float:
        return norm(norms)

    def row_weights(self, norms: Array) -> Array:
        return np.full(len(norms), 0.5 / norm(norms))

    def conic(self, programme: Programme, z: Expression) -> Expression:
        return programme.norms(z)

    def _largest(self, z: Expression, region: Region) -> float:
        return region.longest(z)

    def _floored(self, norms: Array, floor: float) -> Array:
        """Its one kink is where all the rows vanish together."""
        return norms if norm(norms) >= floor else np.full(len(norms), floor / np.sqrt(len(norms)))


class SquaredL2(RowPenalty):
    r"""$\lVert z \rVert_F^2$. Being quadratic, it is kept exact under either sign."""

    _nonnegative = True
    prox = "squared_l2"
    differentiable = True

    def of_norms(self, norms: Array) -> float:
        return inner(norms, norms)

    def row_weights(self, norms: Array) -> Array:
        return np.ones(len(norms))

    def conic(self, programme: Programme, z: Expression) -> Expression:
        return programme.squares(z)

    def _largest(self, z: Expression, region: Region) -> float:
        return region.longest(z) * region.longest(z)

    def _drop(self, whole: Array, left: Array, captured: Array) -> float:
        return float(captured.sum())


class Huber(RowPenalty):
    r"""$\sum_i h(\lVert z_i \rVert_2)$: $h(s) = s^2/2$ up to $\delta$, then $\delta(s - \delta/2)$.

    Parameters
    ----------
    of : map, optional
        What it acts on. By default, x itself.
    delta : float
        The length at which the penalty turns from quadratic to linear.
    """

    _nonnegative = True
    differentiable = True

    def __init__(self, of: Map | None = None, *, delta: float = 1.0) -> None:
        super().__init__(of)
        self.delta = as_positive(delta, "delta")

    def of_norms(self, norms: Array) -> float:
        near = np.minimum(norms, self.delta)
        return inner(near, norms - near / 2)

    def row_weights(self, norms: Array) -> Array:
        return 0.5 * self.delta / np.maximum(norms, self.delta)

    def prox(self, v: Array, step: float) -> Array:
        return proximal["huber"](v, step, delta=self.delta)

    def conic(self, programme: Programme, z: Expression) -> Expression:
        here = self.of(programme.point)
        near = programme.variables(here - proximal["l21"](here, self.delta))
        return (
            0.5 * programme.squares(near) + self.delta * programme.norms(z - near, len(here)).sum()
        )


class L1(Penalty):
    r"""$\sum_{ij} |z_{ij}|$."""

    _nonnegative = True
    prox = "l1"

    def value(self, z: Array) -> float:
        return float(np.abs(z).sum(dtype=float))

    def _slope(self, z: Array, smoothing: float) -> Array:
        return np.clip(z / smoothing, -1.0, 1.0)

    def conic(self, programme: Programme, z: Expression) -> Expression:
        return programme.norms(z, len(z)).sum()


class Nuclear(Penalty):
    r"""$\sum_i \sigma_i(z)$, the sum of the singular values of a matrix."""

    _nonnegative = True
    prox = "nuclear"

    def value(self, z: Array) -> float:
        return float(svd(z)[1].sum())

    def _largest(self, z: Expression, region: Region) -> float:
        return math.sqrt(min(self.of(region.centre).shape)) * region.longest(z)

    def conic(self, programme: Programme, z: Expression) -> Expression:
        """Half the trace of a semidefinite matrix [[U, z], [z', V]]."""
        left, values, right = svd(here := self.of(programme.point))
        (m, r), both = here.shape, np.vstack([left, right.T])
        if m + r > _LARGEST_SEMIDEFINITE:
            raise NoConicForm(f"the matrix of {self} is too large for a semidefinite programme")
        i, j = np.tril_indices(m + r)
        (own,) = np.nonzero((i < m) == (j < m))
        free = programme.variables((both * values @ both.T)[i[own], j[own]])
        row, column = np.divmod(np.arange(m * r), r)
        corner = z.placed((m + column) * (m + column + 1) // 2 + row, len(i))
        programme.require_semidefinite(free.placed(own, len(i)) + corner, m + r)
        return 0.5 * free.where(i[own] == j[own]).sum()

    def mismatch(self, domain: Domain) -> str | None:
        is_matrix = len(self.of.output_shape(domain)) == 2
        return super().mismatch(domain) if is_matrix else "it needs a matrix"
