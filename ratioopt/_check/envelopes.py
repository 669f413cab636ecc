"""Smooth models that lie below an objective with convex kinks, and close in on it."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ratioopt._check.neighbourhood import Neighbourhood
from ratioopt._core.arrays import TINY, Array, inner, norm, squared_row_norms
from ratioopt._numerics.lbfgs import LONG_MEMORY, Pairs, new_pairs
from ratioopt._objectives import Point
from ratioopt.operators import prox_l21
from ratioopt.terms import Constant, Penalty, Residual, RowPenalty, Term
from ratioopt.terms._algebra import Pullback, gathered
from ratioopt.terms._penalties import _SLIGHT
from ratioopt.terms._sparsity import steepness
from ratioopt.terms._tree import leaves

_WIDTH = 1e-2  # of an envelope, as a share of how far one unit moves the penalty's argument
_NARROWING = 0.2  # after a round that did not close the gap by `_PROGRESS`
_PROGRESS = 0.25
_INEXACT = 0.03  # a round is solved to this share of the measure that its gap warrants
_SHARP = 1e-7  # a width of this share picks a subgradient
_LARGEST_RESIDUAL = 2**20  # entries; a larger one is not formed, and so counts as smooth
_NEAR_KINK = 1e-2  # of its row's length
_SHORT, _ROUNDED = 1e-4, 1e-13  # of the typical row: one that has vanished, and one that is 0


class Envelope(Term):
    """A penalty's augmented Lagrangian: smooth, never above it, and exact at its multiplier."""

    def __init__(self, penalty: Penalty, width: float, multiplier: Array) -> None:
        self.penalty, self.width, self.multiplier = penalty, width, multiplier
        self._last: tuple[Array, float, Array] | None = None

    def _at(self, x: Array) -> tuple[float, Array]:
        if self._last is None or self._last[0] is not x:
            z = self.penalty.of(x).astype(float, copy=False)
            nearest = self.penalty.prox(z + self.width * self.multiplier, self.width)
            pull = (z - nearest) / self.width
            rest = inner(self.multiplier + pull / 2, z - nearest)
            self._last = x, self.penalty.value(nearest) + rest, self.multiplier + pull
        return self._last[1:]

    def value_at(self, x: Array) -> float:
        return self._at(x)[0]

    def gradient_at(self, x: Array) -> Array:
        return gathered([self._pullback(x, 1.0)], x.shape)

    def _pullback(self, x: Array, weight: float) -> Pullback:
        return self.penalty.of._pullback(x, weight * self._at(x)[1])

    def updated(self, penalty: Penalty, x: Array, narrowing: float) -> "Envelope":
        """The next round's. Its `penalty` differs if there are envelopes inside it."""
        other = copy.copy(self)
        Envelope.__init__(other, penalty, narrowing * self.width, self._at(x)[1])
        return other


class RowEnvelope(Envelope):
    """For a row penalty that is not convex, or has no prox. Only its vanished rows are enveloped.

    Near 0 each of them is a multiple of its norm. The other rows are smooth, and stay as they are,
    since a prox that is not convex would jump to other basins.
    """

    penalty: RowPenalty

    def around(self, x: Array) -> "RowEnvelope":
        norms, unit = self.penalty.of._norms(x), self.penalty._unit(x)
        self._short = norms < _SHORT * unit
        self._floor = _SLIGHT * unit
        self._slopes = steepness(self.penalty, norms, self._floor)[self._short]
        # No step could gain what is left of a row that is 0 but for rounding.
        self._rest = np.where(norms < _ROUNDED * unit, norms, 0.0)[self._short]
        return self

    def _at(self, x: Array) -> tuple[float, Array]:
        if self._last is None or self._last[0] is not x:
            z, short, width = self.penalty.of(x).astype(float, copy=False), self._short, self.width
            (norms := np.sqrt(squared_row_norms(z)))[short] = self._rest
            slope = self.penalty._slope(z, self._floor)
            z, multiplier = z[short], self.multiplier[short]
            nearest = prox_l21(z + width * multiplier, width, weights=self._slopes)
            slope[short] = multiplier + (pull := (z - nearest) / width)
            kinks = inner(self._slopes, np.sqrt(squared_row_norms(nearest)))
            rest = inner(multiplier + pull / 2, z - nearest)
            self._last = x, self.penalty.of_norms(norms) + kinks + rest, slope
        return self._last[1:]


@dataclass(frozen=True)
class Envelopes:
    """The method of multipliers (Hestenes, 1969) on the convex kinks of an objective."""

    near: Neighbourhood
    model: Term
    envelopes: list[Envelope]
    pairs: Pairs
    gap: float = math.inf

    @classmethod
    def of(cls, near: Neighbourhood) -> "Envelopes | None":
        x, geometry = near.best.x, near.geometry
        if not any(sign > 0 and _is_kinked(term, x) for sign, term in leaves(near.loss)):
            return None
        step = geometry.units * near.rng.standard_normal(x.shape) / math.sqrt(x.size)
        first = partial(_first_envelope, best=near.best, away=geometry.move(x, step)[0])
        return cls(near, *_enveloped(near, first), new_pairs(LONG_MEMORY))

    def accuracy(self, value: float) -> float:
        """The measure at which a round ends: early while the multipliers are still far off."""
        return _INEXACT * math.sqrt(max(self.near.target - value, 0.0) / self.near.unit)

    def updated(self, x: Array, value: float) -> "Envelopes":
        gap = self.near.best.loss - value
        narrowing = _NARROWING if gap > max(_PROGRESS * self.gap, self.near.noticeable) else 1.0
        earlier = iter(self.envelopes)  # they are met in the same order each time
        found = _enveloped(self.near, lambda p: next(earlier).updated(p, x, narrowing))
        return Envelopes(
            self.near, *found, self.pairs if narrowing == 1 else new_pairs(LONG_MEMORY), gap
        )


def _enveloped(
    near: Neighbourhood, make: Callable[[Penalty], Envelope]
) -> tuple[Term, list[Envelope]]:
    envelopes: list[Envelope] = []

    def rule(sign: float, term: Term) -> Term:
        if sign <= 0 or not isinstance(term, Penalty) or not _is_kinked(term, near.best.x):
            return term
        envelopes.append(make(term))
        return envelopes[-1]

    return near.loss._substituted(rule), envelopes


def _is_kinked(term: Term, x: Array) -> bool:
    if not isinstance(term, Penalty) or term.differentiable or isinstance(term.of, Constant):
        return False
    if _goes_by_rows(term) and not (term.of._norms(x) < _SHORT * term._unit(x)).any():
        return False
    if not isinstance(of := term.of, Residual):
        return True
    # A residual is as large as the data, so it is formed only where a row of it nearly vanishes.
    affordable = of.rows.points.local and term._cost() <= _LARGEST_RESIDUAL
    return affordable and bool((of._norms(x) < _NEAR_KINK * of.rows.norms).any())


def _goes_by_rows(penalty: Penalty) -> bool:
    unusual = penalty.prox is None or penalty._own_curvature != "convex"
    return unusual and isinstance(penalty, RowPenalty)


def _first_envelope(penalty: Penalty, best: Point, away: Array) -> Envelope:
    x = best.x
    z, there = (penalty.of(point).astype(float) for point in (x, away))
    steepest = norm(penalty._slope(there, _SHARP * penalty._unit(away)))
    width = _WIDTH * norm(there - z) / (steepest + TINY) or penalty._unit(x)
    multiplier = best.subgradients.get(penalty)
    if multiplier is None:
        # Entries on a kink start with no force, which suits a multiplier that is still unknown.
        reach = penalty._unit(x) if _goes_by_rows(penalty) else width
        multiplier = penalty._slope(z, _WIDTH * reach)
    if _goes_by_rows(penalty):
        return RowEnvelope(penalty, width, multiplier).around(x)
    return Envelope(penalty, width, multiplier)
