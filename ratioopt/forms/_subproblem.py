"""Step 2 of Dinkelbach's algorithm, as an inner solver sees it."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ratioopt._core.arrays import TINY, Array
from ratioopt._core.clock import out_of_time
from ratioopt._core.errors import SolverMismatchError
from ratioopt._model import Model, model_of
from ratioopt._model.declaration import Problem
from ratioopt.admm import Splitting
from ratioopt.domains import Domain
from ratioopt.forms._hand_written import own_majoriser, own_smooth, own_split
from ratioopt.forms._majoriser import Majoriser, derive_majoriser
from ratioopt.forms._scaled_split import ScaledSplit
from ratioopt.forms._smooth import Smooth, derive_smooth, with_proximal_term
from ratioopt.forms._split import Split
from ratioopt.forms._surrogate import Surrogate
from ratioopt.forms._tangent import with_tangents
from ratioopt.forms._units import measure_units
from ratioopt.terms import Sum, Term

_ROUNDS = 10  # each halves the orders of magnitude by which a unit is off
_TRUSTED = 10.0  # units that each variable may move on an open domain, for one λ


@dataclass(frozen=True, eq=False)
class Subproblem:
    r"""Minimise $f(x) - \lambda g(x)$ over the domain, or its negative when maximising.

    It is 0 at `x`, and any point where it is negative has a better ratio.

    Attributes
    ----------
    problem : RatioProblem
    x : ndarray
        The best feasible point so far. Do not write to it.
    ratio : float
        $\lambda$, the ratio at `x`.
    tol : float
        A decrease below ``tol * scale`` is not worth working for.
    memory : object
        What the solver returned as `InnerResult.memory` last time in this descent, or None.
    """

    problem: Problem
    x: Array
    ratio: float
    tol: float = field(default=1e-10, kw_only=True)
    memory: Any = field(default=None, kw_only=True)
    _compiled: Model | None = field(default=None, kw_only=True, repr=False)
    _given: Surrogate | None = field(default=None, kw_only=True, repr=False)
    _unit: float = field(default=0.0, kw_only=True, repr=False)  # of the ratio
    # None forbids a global search.
    _rng: np.random.Generator | None = field(default=None, kw_only=True, repr=False)

    @cached_property
    def _model(self) -> Model:
        return self._compiled or model_of(self.problem)

    @cached_property
    def _surrogate(self) -> Surrogate:
        """The objective's surrogate. A subproblem that is built by hand gets that of one ratio."""
        if self._given:
            return self._given
        sign, above, below = self._model.sign, self._model.numerator, self._model.denominator
        assert isinstance(above, Sum)
        assert isinstance(below, Sum)
        weight = abs(below.value_at(self.x))
        return Surrogate.dinkelbach((sign * above).expanded(), below, sign * self.ratio, weight)

    @cached_property
    def domain(self) -> Domain:
        """The problem's domain."""
        return self._model.domain

    @property
    def terms(self) -> Sum:
        """The function to minimise, as weighted terms and a constant."""
        return self._surrogate.terms

    @property
    def objective(self) -> Term:
        """The ratio itself, negated when maximising. A solver may lower it in place of `terms`."""
        return self._surrogate.objective

    @cached_property
    def scale(self) -> float:
        """The size of f near `x`. A decrease of ``t * scale`` improves the ratio by a share t."""
        return (self._unit or abs(self.ratio) or 1.0) * self._surrogate.weight + TINY

    def units(self, near: Array | None = None, *, rough: bool = False) -> Array:
        """Return how far each variable must move to change f or λg by about `scale`.

        Steps measured in these lengths do not depend on the units that the variables came in.

        Parameters
        ----------
        near : ndarray, optional
            The units at an earlier point, which shorten the search.
        rough : bool
            Judge by the gradients at `x` alone, and not at a few feasible points around it.

        Returns
        -------
        ndarray, in the shape of `x`
        """
        parts, rounds = self._surrogate.parts, 0 if rough else _ROUNDS
        return measure_units(parts, self._gradients, self.domain, self.x, self.scale, near, rounds)

    @cached_property
    def _gradients(self) -> list[Array]:
        return [part.gradient_at(self.x) for part in self._surrogate.parts]

    def _for_gradients(self) -> "Subproblem":
        """The same subproblem, for a solver that needs no convexity."""
        if (direct := self._surrogate.direct) is None:
            return self
        return replace(self, _given=replace(self._surrogate, terms=direct))

    def tangent_terms(self) -> Sum:
        """Return `terms` with each subtracted convex penalty replaced by its tangent at `x`."""
        return with_tangents(self.terms, self.x)

    @cached_property
    def _units(self) -> Array:
        return self.units()

    @property
    def _trust_region(self) -> Array:
        """The axes of the ellipsoid around `x` within which the subproblem is trusted."""
        return _TRUSTED * math.sqrt(self.x.size) * self._units

    @property
    def radius(self) -> float:
        """How far from `x` to go at most: a few `units`, or infinity on a compact domain."""
        return math.inf if self.domain.compact else float(self._trust_region.max())

    @property
    def differentiable(self) -> bool:
        """Whether no term has a kink. A method that was not recorded is taken to have none."""
        return self.terms.differentiable

    def value(self, x: Array) -> float:
        """Return the true, unsmoothed value at a feasible `x`."""
        return self.terms.value_at(x)

    def out_of_time(self) -> bool:
        """Return whether `max_time` has passed, so that the solver should return."""
        return out_of_time()

    def smooth(self, smoothing: float = 0.0) -> Smooth:
        """Return the smooth form, with kinks rounded off over the relative width `smoothing`.

        On a domain that is not compact it includes a proximal term that keeps x within `radius`.
        """
        if form := own_smooth(self, smoothing):
            return form
        form = derive_smooth(self.terms, self.domain, self.x, smoothing)
        if self.domain.compact:
            return form
        return with_proximal_term(form, self.x, self._trust_region, self.scale)

    def split(self, *, scaled: bool = True) -> Splitting:
        """Return the split form. For `scaled`, see `solvers.ADMM`."""
        if form := own_split(self):
            return form
        if scaled:
            return ScaledSplit(self.terms, self.domain, self.x, self.scale, self.units).splitting()
        return Split(self.terms, self.domain, self.x).splitting()

    def majoriser(self) -> Majoriser:
        """Return the majoriser at `x`, or raise `SolverMismatchError` if a term gives none."""
        form = own_majoriser(self) or derive_majoriser(self.terms, self.x)
        if isinstance(form, str):
            raise SolverMismatchError(form)
        return form
