"""The surroundings of a point under examination, in the variables' own units."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ratioopt._core.arrays import EPS, Array, finite_slope
from ratioopt._core.clock import out_of_time
from ratioopt._core.errors import ProblemError
from ratioopt._core.tolerances import FEASIBLE, PROBE_SEED
from ratioopt._numerics.lbfgs import LONG_MEMORY, Pairs, lbfgs, new_pairs
from ratioopt._numerics.line_search import Position, Space
from ratioopt._objectives import Objective, Point
from ratioopt.terms import Term
from ratioopt.terms._quotient import Quotient

_NOTICEABLE = 1e-6, 1e-2  # the range of the least gain that counts, which is ten times `tol`
_FINEST = 1e-10  # no smaller `tol` asks for a smaller measure, which rounding would not allow


def noticeable_gain(tol: float) -> float:
    return float(np.clip(10 * tol, *_NOTICEABLE))


def small_measure(tol: float) -> float:
    return 3 * math.sqrt(max(tol, _FINEST))


class Improved(Exception):
    """A noticeably better point ends the examination. An `endless` gain goes on to infinity."""

    def __init__(self, point: Point, *, endless: bool = False) -> None:
        self.point, self.endless = point, endless


class Neighbourhood:
    """Descents and visits from a point, each of which raises `Improved` if it finds a better one.

    Attributes
    ----------
    loss : Term
        The objective, negated when it is maximised.
    target : float
        A loss below this is noticeably better.
    small : float
        A measure that leaves a gain of about `tol`, where the curvature is that of the units.
    """

    def __init__(
        self, objective: Objective, best: Point, tol: float, unit: float, *, thorough: bool
    ) -> None:
        self.objective, self.best, self.unit = objective, best, unit
        self.subproblem = subproblem = replace(objective.surrogate(best), tol=tol, _unit=unit)
        rough = subproblem.domain.orthonormal and not thorough
        self.loss = objective.loss(best)
        self.geometry = subproblem.domain._geometry(subproblem.units(rough=rough))
        if rough and isinstance(self.loss, Quotient):  # spares large data a pass
            self.loss.known = best.x, np.add(*subproblem._gradients) / best.denominator
        self.noticeable = noticeable_gain(tol) * unit
        self.target, self.small = best.loss - self.noticeable, small_measure(tol)
        self.rng = np.random.default_rng(PROBE_SEED)

    def measure(self, here: Position) -> float:
        own = here.space is self.geometry
        face = here.face if own else self.geometry.face(here.x, finite_slope(here.gradient))
        return self.geometry.length(face.steepest(face.slope)) / self.unit

    def visit(self, x: Array) -> float:
        """The true loss at x. A probe must not end a run whose own points were all sound."""
        model = self.objective.model
        if model.structure.constrained and not model.constraints.violation(x.ravel()) <= FEASIBLE:  # type: ignore[union-attr]
            return math.inf  # its projection would take a solver
        try:
            point = self.objective.evaluate(x)
        except ProblemError:
            return math.inf
        if point.loss < self.target:
            raise Improved(point)
        return point.loss

    def descent(
        self, model: Term, x: Array, pairs: Pairs | None = None, space: Space | None = None
    ) -> Iterator[Position]:
        pairs, enough = new_pairs(LONG_MEMORY) if pairs is None else pairs, EPS * self.unit
        value, gradient = model.value_at, model.gradient_at
        path = lbfgs(value, gradient, x, space or self.geometry, enough=enough, pairs=pairs)
        with suppress(ProblemError):
            for here in path:
                if model is self.loss and here.value < self.target:
                    self.visit(here.x)
                here.face  # noqa: B018  (an undefined gradient ends the descent here)
                yield here
                if out_of_time():
                    return
