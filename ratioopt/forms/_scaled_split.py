"""The split form in each variable's own unit, with weights and multipliers fitted to the point."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from ratioopt._core.arrays import Array, as_columns, finite_slope, norm
from ratioopt._core.tolerances import PROBE_SEED
from ratioopt._numerics.linalg import eigh
from ratioopt.admm._splitting import Arrays, Update
from ratioopt.domains import Affine, Domain, Euclidean, Simplex, SmoothDomain
from ratioopt.domains._product import _Joined
from ratioopt.forms._blocks import BilinearPiece, Weight
from ratioopt.forms._manifold_step import ManifoldStep, sees_only_the_span
from ratioopt.forms._split import Split
from ratioopt.terms import L2p, Penalty, Sum

_CONCAVITY = 2.5  # x and its copy drift apart unless their weight is over twice any concavity
_NEARBY = 0.1  # in units: a penalty's size is taken this far away, since at x it may be 0
_SHORT = 1e-6  # so small a share of a gradient step meets only the limits that x is on
_UNEQUAL = 30.0  # rows of an orthonormal x share one unit, unless theirs differ by this factor
_PROBES, _SAME = (3.0, 30.0), 1e-6  # in units: how far projections are tried, and their rounding


class ScaledSplit(Split):
    """Each weight is the curvature that its constraint stands for, so that mu has no unit.

    `measure` returns the units, and is called only where they are needed. With `on_manifold`, an
    orthonormal x has no copy if the penalties allow that.

    Attributes
    ----------
    least : float or ndarray
        The weight of the copy below which it would part from x.
    spans : bool
        Whether x is orthonormal, and only its span counts.
    """

    def __init__(
        self,
        terms: Sum,
        domain: Domain,
        x: Array,
        scale: float,
        measure: Callable[[], Array],
        *,
        on_manifold: bool = False,
    ) -> None:
        super().__init__(terms, domain, x)
        self.scale = scale
        self.spans = domain.orthonormal and sees_only_the_span(terms)
        self.least: Weight = 0.0
        nearby = x
        on_manifold = on_manifold and isinstance(domain, SmoothDomain)
        if not domain.orthonormal:
            self._fit_to_units(measure())
            nearby = x + _NEARBY * self.units * np.cos(np.arange(x.size)).reshape(x.shape)
        elif on_manifold and self.pieces and (self.spans or not self.smooth.functions.terms):
            self.answer = "x"
            del self.weights["copy"]
        else:
            self._fit_to_manifold(measure() if self.smooth.functions.terms else self.units)
        self.weights |= {p.name: p.factor * _curvature(p.penalty, nearby) for p in self.pieces}

    def _fit_to_units(self, units: Array) -> None:
        self.units, self._groups = units, _groups(self.domain, self.x, units)
        lengths = np.exp(self.pooled(np.log(units)))
        self.least = _CONCAVITY * self.smooth.concavity(lengths) / lengths**2
        self.weights["copy"] = np.maximum(self.least, self.scale / lengths**2)
        if self.rows:
            self.weights["rows"] = self.scale / (
                self.rows.data.matrix.power(2) @ units.ravel() ** 2
            )
        if type(self.domain) is Affine:
            self.normals = self.domain.normals
        elif type(self.domain) is Simplex:
            self.normals = np.ones((len(units), 1))

    def pooled(self, values: Array) -> Array:
        """The means of `values` over each group of entries that must share a weight."""
        groups = self._groups.ravel()
        return (np.bincount(groups, values.ravel()) / np.bincount(groups))[self._groups]

    def _fit_to_manifold(self, units: Array) -> None:
        W, smooth, self.units = as_columns(self.x), self.smooth, units
        rank = W.shape[1]
        force = (norm(W.T @ as_columns(self._force())) / math.sqrt(rank) + self.scale / rank) / 2
        rows = self.scale / as_columns(units)[:, 0] ** 2
        rows = rows if smooth.hessian is None else rows + np.abs(smooth.hessian.diagonal())
        if self.pieces or rows.max() < _UNEQUAL**2 * rows.min():
            self.least = max(force, _CONCAVITY * smooth.concavity(np.ones(units.shape)))
        else:
            lengths = np.broadcast_to(rows**-0.5, units.shape[::-1]).T
            self.least = force + _CONCAVITY * smooth.concavity(lengths) / lengths**2
        self.weights["copy"] = self.least

    def _force(self) -> Array:
        """The gradient of the terms that pull on x, and not on its copy."""
        on_x = [(p.factor, p.penalty) for p in self.pieces if not isinstance(p, BilinearPiece)]
        return finite_slope(Sum([*on_x, *self.rest]).gradient_at(self.x))

    def _multipliers(self, start: Arrays) -> dict[str, Array]:
        """The multipliers at which a stationary x is a fixed point of the sweep."""
        found, x = {piece.name: piece.multiplier(start) for piece in self.pieces}, self.x
        if self.answer == "x" or type(self.domain) in (Affine, Euclidean):
            return found
        # The copy's multiplier is the part of the gradient that is normal to the domain.
        force, beta = self._force(), self.weights["copy"]
        if self.domain.orthonormal and isinstance(self.domain, SmoothDomain):
            on_copy = Sum(
                (p.factor, p.penalty) for p in self.pieces if isinstance(p, BilinearPiece)
            )
            return found | {"copy": self.domain.tangent(x, force + on_copy.gradient_at(x)) - force}
        step = -_SHORT * force / beta
        return found | {"copy": (step - self.moved(x, step) + x) * beta / _SHORT}

    def _x_step(self, weights: Mapping[str, Weight]) -> Update:
        if self.answer == "copy":
            return super()._x_step(weights)
        smooth = None if self.spans else self.smooth
        return ManifoldStep(self.pieces, self.rest, smooth, self.domain, self.scale)

    def _copy_step(self, beta: Weight) -> Update:
        """The nearest point of the domain, in the metric of the weights."""
        if type(self.domain) in (Affine, Euclidean):
            return lambda x, u, mu: x["x"] + u["copy"]
        if not isinstance(beta, np.ndarray):
            return super()._copy_step(beta)
        if self.domain.orthonormal:
            return lambda x, u, mu: self._turned(x["copy"], x["x"] + u["copy"], beta)
        if self._groups.any():
            geometry = self.domain._geometry(beta**-0.5)
            return lambda x, u, mu: geometry.move(self.x, x["x"] - self.x + u["copy"])[0]
        return super()._copy_step(beta)

    def _turned(self, copy: Array, target: Array, beta: Array) -> Array:
        """Project with unequal row weights. That has no closed form, so use the tangent space."""
        H = as_columns(copy := self.domain.project(copy))
        step, normals = as_columns(target) - H, H / as_columns(beta)
        values, axes = eigh(H.T @ normals)
        overlap = axes.T @ (H.T @ step + step.T @ H) @ axes / (values[:, None] + values)
        return self.domain.retract(
            copy, (step - normals @ axes @ overlap @ axes.T).reshape(copy.shape)
        )


def _curvature(penalty: Penalty, x: Array) -> float:
    """The penalty's typical slope, over the typical size of its argument."""
    return penalty._unit(x) ** (penalty.p - 2 if isinstance(penalty, L2p) else -1)


def _groups(domain: Domain, x: Array, units: Array) -> Array:
    """A group for each entry of x. The projection needs the same unit within each group."""
    if isinstance(domain, _Joined):
        parts = [_groups(*part).ravel() for part in domain.blocks.each(domain.factors, x, units)]
        firsts = np.cumsum([0, *(part.max() + 1 for part in parts[:-1])])
        return np.concatenate([first + part for first, part in zip(firsts, parts, strict=True)])
    return np.arange(x.size).reshape(x.shape) * _projects_entrywise(domain, x, units)


def _projects_entrywise(domain: Domain, x: Array, units: Array) -> bool:
    """Whether the domain can be projected on in any units, or is a box known by its projection."""
    if (geometry := domain._geometry(units)).exact:
        return not geometry.curved
    rng = np.random.default_rng(PROBE_SEED)
    for distance in _PROBES:
        nearest = domain.project(v := x + distance * units * rng.standard_normal(x.shape))
        again = domain.project(nearest + rng.random(x.shape) * (v - nearest))
        if np.abs((again - nearest) / units).max() > _SAME:
            return False
    return True
