"""The worst of several ratios, by the method of Crouzeix, Ferland and Schaible (1985)."""

import numpy as np
from scipy import sparse

from ratioopt._core.arrays import Array
from ratioopt._core.tolerances import SHORT_OF_A_POLE
from ratioopt._objectives.base import Point
from ratioopt._objectives.several import Several
from ratioopt.forms import Subproblem
from ratioopt.forms._surrogate import Surrogate
from ratioopt.terms import Linear, Map, Max, Stack, Sum, Term
from ratioopt.terms._quotient import Quotient
from ratioopt.terms._ratios import Ratios, entries_of, weighted

_VANISHED = 1e-7  # a denominator that falls to this share in one step is 0 to the solver


class Worst(Several):
    def combine(self, ratios: Array) -> float:
        return self.sign * float((self.sign * ratios).max())

    def _pairs(self, at: Point) -> list[tuple[Sum, Sum]]:
        """Each ratio to minimise, as a numerator and a denominator that is 1 at the point."""
        g = self.ratios.parts(at.x)[1]
        above, below = (entries_of(side, len(g)) for side in (self.ratios.above, self.ratios.below))
        return [
            ((self.sign / size * top).expanded(), (bottom / size).expanded())
            for top, bottom, size in zip(above, below, g.tolist(), strict=True)
        ]

    def loss(self, at: Point) -> Term:
        if isinstance(self.ratios.above, Stack) or isinstance(self.ratios.below, Stack):
            return Max(Stack(Quotient(top, bottom, at.loss) for top, bottom in self._pairs(at)))
        return Max(Ratios(self.ratios.above, self.ratios.below, self.sign))

    def _gaps(self, at: Point) -> Map:
        """f - λg for each ratio. Dividing by g at the point makes the iteration superlinear."""
        above, below, x = self.ratios.above, self.ratios.below, at.x
        if not (isinstance(above, Linear) and isinstance(below, Linear)):
            return Stack(top - at.loss * bottom for top, bottom in self._pairs(at))
        g = self.ratios.parts(x)[1]
        f0, g0 = self.ratios.parts(np.zeros(x.shape))
        F, G = (side.jacobian(x)[np.arange(len(g)) % side.rows.shape[0]] for side in (above, below))
        rows = sparse.diags_array(self.sign / g)
        return Linear(rows @ (F - at.ratio * G), offset=rows @ (f0 - at.ratio * g0))

    def surrogate(self, at: Point) -> Subproblem:
        gaps = Max(self._gaps(at))
        f, g = self.ratios.parts(at.x)
        # A ratio gets less weight the further it is from being the worst.
        shares = abs(at.ratio) / (abs(at.ratio) + abs(f / g - at.ratio)) / g if at.ratio else 1 / g
        parts = weighted(self.ratios.above, shares), weighted(self.ratios.below, -at.ratio * shares)
        surrogate = Surrogate(gaps.expanded(), self.loss(at), 1.0, parts)
        return self.subproblem(at, surrogate)

    def improved(self, at: Point, candidate: Point) -> Point:
        """Stop short of a zero of some denominators, since the next surrogate divides by them."""
        vanished = candidate.each_denominator <= _VANISHED * at.each_denominator
        if not (vanished.any() and not vanished.all() and self.domain.convex):
            return candidate
        return self.evaluate(at.x + SHORT_OF_A_POLE * (candidate.x - at.x), zero=np.inf)

    def bound(self, at: Point, lower: float) -> float | None:
        return at.ratio if lower >= 0 else None

    def has_one_optimum(self, at: Point) -> bool:
        return self.model.structure.convex and self.surrogate(at).terms.curvature == "convex"
