"""A sum of ratios, or another monotone function of them."""

from contextlib import suppress

import numpy as np

from ratioopt._core.arrays import Array
from ratioopt._core.errors import ProblemError
from ratioopt._model import Model
from ratioopt._objectives.base import Point
from ratioopt._objectives.several import Several
from ratioopt.forms import Subproblem
from ratioopt.forms._surrogate import Surrogate
from ratioopt.terms import Linear, Stack, Sum, Term
from ratioopt.terms._ratios import Combined, Ratios, entries_of, weighted
from ratioopt.terms._stack import Reciprocal, Sqrt

_STRETCHES = 2.0 ** np.arange(1, 21)  # of a step along the line through a solver's answer


class SumOf(Several):
    start_factor = 3  # sums have local optima far more often than one ratio has

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        assert model.combine
        self._combine, method = model.combine, model.problem.method
        conic = all(isinstance(s, Stack | Linear) for s in (self.ratios.above, self.ratios.below))
        self._always = method == "quadratic_transform"
        self._transforms = self._always or (method == "auto" and conic and self.domain.convex)

    def combine(self, ratios: Array) -> float:
        return self._combine.value_at(ratios)

    def loss(self, at: Point) -> Combined:
        ratios = self.ratios(at.x)
        slopes = self.sign * self._combine.gradient_at(ratios)
        return Combined(self.ratios, self._combine, self.sign, slopes, ratios)

    def surrogate(self, at: Point) -> Subproblem:
        """Solvers that need terms get the transform. Those that follow gradients may go direct."""
        loss, (f, g) = self.loss(at), self.ratios.parts(at.x)
        objective, terms = loss, loss.expanded()
        if self._transforms:
            tops, bottoms = (
                entries_of(self.ratios.above, len(g)),
                entries_of(self.ratios.below, len(g)),
            )
            bounds = Stack(map(_transform, tops, bottoms, f.tolist(), g.tolist(), loss.slopes < 0))
            terms = weighted(bounds, loss.slopes)  # `combine` has no conic form: linearise
            if self._always:
                bounded = Ratios(bounds, Stack([1.0]))
                objective = Combined(bounded, self._combine, self.sign, loss.slopes, loss.levels)
        above = weighted(self.ratios.above, loss.slopes / g)
        terms = (terms - terms.value_at(at.x)).expanded()
        smooth = (objective - at.loss).expanded() if objective.differentiable else None
        surrogate = Surrogate(terms, objective, 1.0, (above, loss - above), smooth)
        return self.subproblem(at, surrogate)

    def improved(self, at: Point, candidate: Point) -> Point:
        """A line search, since the transform takes short steps and a linearisation overshoots."""
        if not self._transforms:
            return candidate
        best, step, gained = candidate, candidate.x - at.x, candidate.beats(at)
        with suppress(ProblemError):
            for stretch in _STRETCHES if gained else 1 / _STRETCHES:
                trial = self.evaluate(self.domain.retract(at.x, stretch * step))
                if best.beats(at) and not trial.beats(best):
                    break
                best = trial if trial.beats(best) else best
        return best


def _transform(top: Sum, bottom: Sum, f: float, g: float, raised: bool) -> Term:
    """A bound on top / bottom that touches it where they are f and g (Shen and Yu, 2018).

    It lies below a ratio that is to be raised, and above one that is to be lowered.
    """
    if f < 0:
        return -_transform((-top).expanded(), bottom, -f, g, not raised)
    if f == 0:  # the transform would hold the ratio at 0 for ever
        return top / g
    if raised:
        return 2 * f**0.5 / g * Sqrt(top) - f / g**2 * bottom
    return Reciprocal(2 * g**0.5 / f * Sqrt(bottom) - g / f**2 * top)
