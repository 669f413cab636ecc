"""The protocol of an objective, and feasible points with their true value."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from ratioopt._core.arrays import Array, as_double, norm
from ratioopt._core.errors import ProblemError
from ratioopt._model import Model
from ratioopt.forms import Subproblem
from ratioopt.forms._surrogate import Surrogate
from ratioopt.terms import Penalty, Term

_ON_MANIFOLD = 1e-11  # a smaller relative distance is rounding in the projection


@dataclass(frozen=True, eq=False)
class Point:
    """A feasible x with its true ratio. The driver compares only these, never a solver's claims."""

    x: Array
    numerator: float
    denominator: float
    sign: float
    unrefined_ratio: float | None = None
    ratios: Array | None = None  # where the ratio combines several
    denominators: Array | None = None
    subgradients: Mapping[Penalty, Array] = field(default_factory=dict)  # a solver's guesses

    @property
    def ratio(self) -> float:
        return self.numerator / self.denominator

    @property
    def each_denominator(self) -> Array:
        return np.array([self.denominator]) if self.denominators is None else self.denominators

    @property
    def loss(self) -> float:
        """Lower is better, in either sense. A point without a ratio is the worst."""
        defined = 0 < self.denominator < math.inf and math.isfinite(self.numerator)
        return self.sign * self.ratio if defined else math.inf

    def beats(self, other: "Point") -> bool:
        """Whether its loss is lower. If both ratios are zero, the larger denominator wins."""
        if self.loss == other.loss == 0:
            return self.denominator > other.denominator
        return self.loss < other.loss


class Objective(ABC):
    """One ratio, a sum of ratios, or the worst ratio."""

    start_factor: int = 1  # multiplies the default number of starts

    def __init__(self, model: Model) -> None:
        self.model, self.domain, self.sign = model, model.domain, model.sign

    @abstractmethod
    def evaluate(self, x: ArrayLike, *, zero: float = 0.0) -> Point:
        """Put x on the domain and evaluate it. A denominator down to `-zero` is rounding, so 0."""

    @abstractmethod
    def surrogate(self, at: Point) -> Subproblem:
        """A function that is 0 at the point, and negative only where the objective is better."""

    def subproblem(self, at: Point, surrogate: Surrogate) -> Subproblem:
        x = at.x.copy()  # a solver that writes to it cannot spoil the point
        return Subproblem(self.model.problem, x, at.ratio, _compiled=self.model, _given=surrogate)

    def loss(self, at: Point) -> Term:
        """The true objective near the point, negated when it is maximised."""
        return self.surrogate(at).objective

    def improved(self, at: Point, candidate: Point) -> Point:
        """The next iterate, given the solver's `candidate` for the surrogate at `at`."""
        return candidate

    def bound(self, at: Point, lower: float) -> float | None:
        """A limit on the objective, from a `lower` bound on the surrogate at the point."""
        return None

    def has_one_optimum(self, at: Point) -> bool:
        """Whether the declared curvatures prove that every local optimum is global."""
        return False


def feasible(model: Model, proposed: ArrayLike) -> Array:
    """The point of the domain that a proposal stands for, as a new array."""
    domain, x = model.domain, as_double(proposed).copy()
    if x.shape != domain.shape:
        raise ProblemError(f"A point of shape {x.shape} was proposed for {model.name}'s {domain}.")
    nearest = domain.project(x)
    if np.iscomplexobj(x) or np.iscomplexobj(nearest):
        raise ProblemError(f"A complex point turned up in {domain}. Give it dtype=complex.")
    if np.shape(nearest) != x.shape or not np.isfinite(nearest).all():
        raise ProblemError(f"{domain}.project must return a finite array of shape {x.shape}.")
    # Leaving a feasible x alone keeps its exact zeros, and the products cached for it.
    free = domain.orthonormal and not model.structure.constrained
    if free and norm(nearest - x) <= _ON_MANIFOLD * norm(x):
        return x
    return nearest


def negative_denominator(model: Model, value: float) -> ProblemError:
    return ProblemError(
        f"{model.name}.denominator is negative ({value:.3g}) at a feasible point. A denominator "
        "must be positive on the whole domain: restrict the domain, or negate both parts."
    )
