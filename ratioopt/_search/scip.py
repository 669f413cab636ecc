"""Any problem whose formulas are known, on a bounded set, by SCIP's spatial branch and bound.

One ratio or the worst is proved as Dinkelbach would: no point has f - λg < 0 for the λ that the
gap allows. That keeps a convex problem convex, and needs no variable for the ratio.
"""

import math
from collections.abc import Generator, Iterator
from contextlib import suppress
from importlib import import_module
from itertools import islice
from typing import TYPE_CHECKING, Literal

import numpy as np

from ratioopt._conic import Expression
from ratioopt._conic.engines import Answer, Standard
from ratioopt._core.arrays import Array
from ratioopt._core.errors import ProblemError, SolverMismatchError
from ratioopt._core.tolerances import PROBE_SEED
from ratioopt._model import Model
from ratioopt._objectives.base import negative_denominator
from ratioopt._search.base import Declined, Incumbent, Progress, Search
from ratioopt._tape import Unrecorded
from ratioopt.domains import Domain, Sparse, Stiefel
from ratioopt.domains._constraints import Constraints
from ratioopt.domains._nonnegative import NonnegativeStiefel
from ratioopt.domains._packing import packing_of
from ratioopt.forms._integers import with_positive_denominators
from ratioopt.terms import Sum
from ratioopt.terms._tree import Node

if TYPE_CHECKING:
    from ratioopt._search.scip_problem import ScipProblem

_MOST_ENTRIES = 1e6  # of data: stating more takes minutes, and SCIP could prove nothing
_SAMPLES = 6  # random feasible points, which show the usual sizes
# SCIP must keep points that are worse than ours by this share, so that it shows if it loses ours.
_KEPT = 1e-3
# Shares of a denominator's size: a lower bound that is good enough to divide by, and one that is 0.
_FLOOR, _ZERO = 1e-2, 1e-6
_HOPELESS = 12  # rounds, for a gap that SCIP's tolerances hide, as they do any at an optimum of 0


class ScipSearch(Search):
    name = "scip"

    def __init__(self, model: Model) -> None:
        for name, tape in model.recordings.items():
            if isinstance(tape, Unrecorded):
                raise Declined(f"{model.name}.{name} is a black box, since {tape.reason}")
        if (data := model.constraints or _enclosing(model.domain)) is None:
            raise Declined(f"{model.domain} does not state its constraints")
        if model.structure.entries > _MOST_ENTRIES:
            raise Declined("it has too many data for SCIP")
        _require_scip()
        data = _without_the_empty_choice(model, data)
        self._model, self._data, self._bound, self._nodes = model, data, -math.inf, 0
        rng = np.random.default_rng(PROBE_SEED)
        self._samples = [model.domain.random(rng) for _ in range(_SAMPLES)]
        problem = self._stated(self._samples[0])
        # A convex denominator suits a negative λ, and a concave one a positive.
        problem.parts(-1.0 if _curvature(model.denominator) == "convex" else 1.0)
        if not (model.domain.compact or _is_convex(model)):
            self._data = problem.bounded()

    def _stated(self, point: Array, *, careful: bool = False) -> "ScipProblem":
        from ratioopt._search.scip_problem import ScipProblem

        return ScipProblem(self._model, self._data, [point, *self._samples], careful=careful)

    def run(self, best: Incumbent) -> Iterator[Progress]:
        with suppress(Declined):  # in the units of a point that was not known before
            floors = yield from self._least_denominators(best)
            if not (floors >= 0).all():
                return
            floors, refuted = np.ones(1) if self._model.kind == "sum" else floors, 0
            while refuted < 2:
                if (end := (yield from self._attempt(best, floors, careful=refuted > 0))) == "done":
                    return
                refuted += end == "refuted"

    def _least_denominators(self, best: Incumbent) -> Generator[Progress, None, Array]:
        from ratioopt._search.scip_solver import FEW_ROUNDS

        problem, below = self._stated(best.x), self._model.denominator
        try:
            parts = problem.side("denominator", 1.0)
        except Declined:  # a concave one that only its cones describe
            return np.ravel(below._value_range()[0])
        floors = np.maximum([g.least for g in parts], below._value_range()[0])
        for i, size in enumerate(g.size for g in parts):
            if floors[i] > _ZERO * size:
                continue
            with problem.solver.minimising([parts[i] / size], enough=_FLOOR) as bounds:
                for done, bound in enumerate(bounds, 1):
                    x = problem.point()
                    if x is not None and (lowest := np.min(below(x))) < -_ZERO * size:
                        raise negative_denominator(self._model, lowest)
                    if bound >= -_ZERO:
                        floors[i] = max(bound * size, floors[i], 0.0)
                    yield Progress(self._bound, self._nodes)
                    if bound > _ZERO or (floors[i] >= 0 and done >= FEW_ROUNDS):
                        break
        return floors

    def _attempt(
        self, best: Incumbent, floors: Array, *, careful: bool
    ) -> Generator[Progress, None, Literal["done", "overtaken", "refuted"]]:
        """Bound f - λg for the best point's λ. Unless g is fixed, a better point needs another."""
        problem, start, level = self._stated(best.x, careful=careful), best.loss, best.cutoff
        (above, below), solver, before = problem.parts(level), problem.solver, self._nodes
        fixed = not any(g.terms for g in below)
        size = abs(start) or max(f.size / g.size for f, g in zip(above, below, strict=True))
        units = size * np.array([g.size for g in below])
        # At our own point, f - λg is at most this in those units.
        here = 1.0 if self._model.kind == "sum" else np.ravel(self._model.denominator(best.x))
        ours, reach = (start - level) * np.max(here / units), float(np.max(units / floors))
        excesses = list((above - below * level) / units)
        with solver.minimising(excesses, enough=0.0, ceiling=ours + _KEPT) as bounds:
            for least in islice(bounds, None if ours > solver.doubt else _HOPELESS):
                bound = level + (least * reach if least < 0 else least * size * fixed)
                if least > ours + solver.doubt or bound > best.loss:
                    self._bound = -math.inf
                    return "refuted"
                self._bound, self._nodes = max(self._bound, bound), before + solver.nodes
                yield Progress(self._bound, self._nodes, problem.point())
                if fixed:
                    solver.stop_at((best.cutoff - level) / size)
                elif best.loss < (start + level) / 2:
                    return "overtaken"
        return "done"


def scip_engine(form: Standard) -> Answer:
    """A good point of a cone programme with integers."""
    try:
        _require_scip()
        from ratioopt._search.scip_problem import good_point

        return good_point(form)
    except Declined as declined:
        raise SolverMismatchError(f"The model has integers and cones: {declined}.") from None


def _require_scip() -> None:
    try:
        import_module("pyscipopt")
    except ImportError:
        raise Declined('that takes SCIP, from the extra `scip`: pip install ".[scip]"') from None


def _enclosing(domain: Domain) -> Constraints | None:
    """The constraints of a set that has a search of its own, apart from any count of nonzeros."""
    if isinstance(domain, Sparse):
        return packing_of(domain.domain).domain._constraint_data
    if isinstance(domain, NonnegativeStiefel):
        zeros, gram = np.zeros(domain.shape), Stiefel(*domain.shape)._constraint_data
        return Constraints.within(zeros, zeros + 1, *gram.stated)
    return None


def _without_the_empty_choice(model: Model, data: Constraints) -> Constraints:
    """Without a corner of an integer box at which the ratio is 0 / 0, and no margin is left."""
    above, below, zero = model.numerator, model.denominator, np.zeros(model.domain.shape)
    if not (isinstance(above, Sum) and isinstance(below, Sum) and below.curvature == "affine"):
        return data
    slope = below.gradient_at(zero).ravel()
    corner = np.where(slope > 0, data.lower, data.upper)
    if not (data.integer.all() and slope.all() and np.isfinite(corner).all()):
        return data
    with suppress(ProblemError):
        there = Expression.constant(model.sign * above.value_at(corner.reshape(zero.shape)))
        return with_positive_denominators(
            data, there, Expression.of(slope[None], below.value_at(zero))
        )
    return data


def _curvature(part: Node) -> str:
    return getattr(part, "curvature", None) or part._derived_curvature()


def _is_convex(model: Model) -> bool:
    """Whether f - λg can be, apart from integers. Then SCIP needs no limits to branch on."""
    wanted = "affine", "convex" if model.sign > 0 else "concave"
    known = _curvature(model.numerator) in wanted and _curvature(model.denominator) != "unknown"
    return known and model.kind != "sum" and model.structure.convex
