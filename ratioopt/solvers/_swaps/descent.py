"""Descents of the objective on single pieces of a set."""

import copy
import math
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import cast

import numpy as np

from ratioopt._core.arrays import Array
from ratioopt._core.clock import out_of_time
from ratioopt._core.errors import ProblemError
from ratioopt._model import Model
from ratioopt._numerics.lbfgs import LONG_MEMORY, lbfgs, new_pairs
from ratioopt.domains import Constrained, Domain
from ratioopt.domains._pieces import Pieces
from ratioopt.forms import Subproblem
from ratioopt.forms._surrogate import Surrogate
from ratioopt.solvers._admm import ADMM
from ratioopt.solvers._base import Solver
from ratioopt.solvers._convex import Convex
from ratioopt.solvers._projected_gradient import ProjectedGradient
from ratioopt.solvers._scipy import SciPy, has_constraints
from ratioopt.terms import L2
from ratioopt.terms._quotient import Quotient
from ratioopt.terms._tree import leaves

_STEPS, _SUBPROBLEMS = 100, 30  # of one descent: by gradients, and by a solver
_RANKED = 1e-9  # of the objective: so much is left to gain where pieces are only compared


def model_on(model: Model, piece: Domain) -> Model:
    """The same problem on a part of its domain, of which its hooks know nothing."""
    (packing := copy.copy(model.packing)).domain = piece
    return replace(model, packing=packing, constraints=piece._constraint_data, hooks=frozenset())


class Descents:
    """
    Attributes
    ----------
    leader : ndarray or None
        The best point of the whole set that `offer` has seen.
    """

    def __init__(self, subproblem: Subproblem) -> None:
        self.subproblem, self.objective = subproblem, subproblem.objective
        self.leader, self._lowest = cast(Array | None, None), math.inf
        self._domain = cast(Pieces, subproblem.domain)

    @cached_property
    def _kinked(self) -> bool:
        """Whether it may stop on a kink. That of `L2`, where all of z is 0, is not met."""
        terms = leaves(self.objective)
        return any(s > 0 and not t.differentiable and type(t) is not L2 for s, t in terms)

    def loss(self, x: Array) -> float:
        """Infinite where it is undefined, since the user did not ask for these points."""
        with suppress(ProblemError):
            if not math.isnan(value := self.objective.value_at(x)):
                return value
        return math.inf

    def gains(self, loss: float, before: float) -> bool:
        return loss < before - 10 * _RANKED * abs(loss)

    def offer(self, loss: float, x: Array) -> None:
        if loss < self._lowest:
            self._lowest, self.leader = loss, x

    def on(self, piece: Domain, x: Array, units: Array, steps: int = _STEPS) -> tuple[float, Array]:
        """The loss and the point at which a descent from x ends."""
        if not math.isfinite(loss := self.loss(x)):
            return loss, x
        needs_solver = piece.convex or has_constraints(self.subproblem)
        if isinstance(piece, Constrained) or (self._kinked and needs_solver):
            x = self._solved(piece, x, _RANKED)
            if isinstance(piece, Constrained) or self.loss(x) < loss:
                return self.loss(x), x
        value, gradient = self.objective.value_at, self.objective.gradient_at
        enough, pairs = _RANKED * abs(loss), new_pairs(LONG_MEMORY)
        path = lbfgs(value, gradient, x, piece._geometry(units), enough=enough, pairs=pairs)
        with suppress(ProblemError):
            for here in islice(path, steps):
                loss, x = here.value, here.x
                if out_of_time():
                    break
        return loss, x

    def polished(self, x: Array) -> Array:
        """The end of a descent on x's own piece, to the tolerance of the solve."""
        if not math.isfinite(self.loss(x)):  # a pole, which is for the driver to report
            return x
        return self._solved(self._domain._piece_of(x), x, self.subproblem.tol)

    def _solved(self, piece: Domain, x: Array, tol: float) -> Array:
        model, memory = model_on(self.subproblem._model, piece), None
        with suppress(ProblemError):
            here = self.at(model, x, tol)
            solver = _solver(here)
            for _ in range(_SUBPROBLEMS if solver else 0):
                assert solver
                answer = solver.minimise(replace(here, memory=memory))
                found, memory = piece.project(answer.x), answer.memory
                gain = model.sign * here.ratio - self.loss(found)
                if gain > 0:
                    here = self.at(model, x := found, tol)
                solved = answer.settled or answer.objective_bound is not None
                if (solved and not gain > tol * abs(here.ratio)) or out_of_time():
                    break
        return x

    def at(self, model: Model, x: Array, tol: float) -> Subproblem:
        objective, loss = self.objective, self.objective.value_at(x)
        if isinstance(objective, Quotient):
            above, below = objective.numerator, objective.denominator
            given = Surrogate.dinkelbach(above, below, loss, below.value_at(x))
        else:
            parts = self.subproblem._surrogate.parts
            given = Surrogate((objective - loss).expanded(), objective, 1.0, parts)
        ratio = model.sign * loss
        return Subproblem(model.problem, np.array(x), ratio, tol=tol, _compiled=model, _given=given)


def _solver(subproblem: Subproblem) -> Solver | None:
    """The first that fits, in the order of "auto"."""
    if subproblem.differentiable:
        order: list[Solver] = [ProjectedGradient(), SciPy(), Convex()]
    else:
        order = [Convex(), *[SciPy()] * has_constraints(subproblem), ADMM()]
    return next((each for each in order if not each.obstacle(subproblem)), None)
