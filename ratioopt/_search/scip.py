"""Any problem whose formulas are known, on a bounded set, by SCIP's spatial branch and bound.

One ratio or the worst is proved as Dinkelbach would: no point has f - λg < 0 for the λ that the
gap allows. That keeps a convex problem convex, and needs no variable for the ratio.
"""

import math
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import numpy as np

from ratioopt._core.arrays import Array
from ratioopt._model import Model
from ratioopt._objectives.base import negative_denominator
from ratioopt._search.base import Declined, Incumbent, Progress, Search
from ratioopt._tape import Unrecorded, record
from ratioopt.terms._tree import Node

if TYPE_CHECKING:
    from ratioopt._search.scip_problem import ScipProblem

_MOST_ENTRIES = 1e6  # of data: stating more takes minutes, and SCIP could prove nothing
# SCIP must keep points that are worse than ours by this share, so that it shows if it loses ours.
_KEPT = 1e-3
_FLOOR = 1e-2  # of a denominator at the best point: a bound this high is good enough to divide by


class ScipSearch(Search):
    name = "scip"

    def __init__(self, model: Model) -> None:
        for name, tape in model.recordings.items():
            if isinstance(tape, Unrecorded):
                raise Declined(f"{model.name}.{name} is a black box, since {tape.reason}")
        if (data := model.constraints) is None:
            raise Declined(f"{model.domain} does not state its constraints")
        if model.structure.entries > _MOST_ENTRIES:
            raise Declined("it has too many data for SCIP")
        if not _has_scip():
            raise Declined("that takes SCIP here, so run `pip install ratioopt[scip]`")
        self._model, self._data, self._bound, self._nodes = model, data, -math.inf, 0
        problem = self._stated()
        # Only a convex denominator can be raised by a negative λ, and a concave by a positive.
        self._parts(problem, -1.0 if _curvature(model.denominator) == "convex" else 1.0)
        if not (model.domain.compact or _is_convex(model)):
            self._data = problem.bounded()

    def _stated(self, point: Array | None = None) -> "ScipProblem":
        from ratioopt._search.scip_problem import ScipProblem

        return ScipProblem(self._model, self._data, point)

    def _parts(self, problem: "ScipProblem", level: float) -> tuple[Array, Array]:
        """Numerators and denominators, whose largest ratio is the loss."""
        model = self._model
        if model.kind != "sum":
            above, below = (
                problem.side("numerator", model.sign),
                problem.side("denominator", -level),
            )
            return tuple(np.broadcast_arrays(above * model.sign, below))  # type: ignore[return-value]
        ratios = problem.side("numerator") / problem.side("denominator")
        combine = model.recordings.get("combine") or record(model.problem.combine, ratios.shape)
        whole = problem.reader.tape(combine, f"{model.name}.combine", ratios).ravel()
        return whole * model.sign, np.array([problem.statement.constant(1.0)])

    def run(self, best: Incumbent) -> Iterator[Progress]:
        floors = yield from self._least_denominators(best)
        if floors is None:
            return
        floors = np.ones(1) if self._model.kind == "sum" else floors
        careful = False
        while (outcome := (yield from self._attempt(best, floors, careful=careful))) != "ended":
            if outcome == "refuted" and careful:
                return
            careful |= outcome == "refuted"

    def _least_denominators(self, best: Incumbent) -> Generator[Progress, None, Array | None]:
        """Lower bounds, or None if one may be negative."""
        problem, below = self._stated(best.x), self._model.denominator
        try:
            parts = problem.side("denominator", 1.0)
        except Declined:  # a concave one that only its cones describe
            lows = np.ravel(below._value_range()[0])
            return lows if (lows >= 0).all() else None
        floors = np.maximum([g.least for g in parts], below._value_range()[0])
        for i in np.flatnonzero(floors <= 0):
            size = parts[i].size
            with problem.minimising([parts[i] / size]) as rounds:
                problem.aim_at(_FLOOR)
                for attempt, (bound, x) in enumerate(rounds):
                    if bound >= -2 * problem.doubt:  # a least value of 0 is known only so far
                        floors[i] = max(bound * size, 0.0)
                    elif (
                        x is not None
                        and (values := np.ravel(below(x))).min() < -problem.doubt * size
                    ):
                        raise negative_denominator(self._model, values.min())
                    yield Progress(self._bound, problem.nodes, x)
                    if floors[i] > 0 or (floors[i] == 0 and attempt >= _ROUNDS_FOR_A_FLOOR):
                        break
        self._nodes = problem.nodes
        return floors if (floors >= 0).all() else None

    def _attempt(
        self, best: Incumbent, floors: Array, *, careful: bool
    ) -> Generator[Progress, None, str]:
        """Bound f - λg for the best point's λ, until that is "overtaken", "refuted" or "ended"."""
        problem, start, level = self._stated(best.x), best.loss, best.cutoff
        try:
            above, below = self._parts(problem, level)
        except Declined:
            return "ended"
        size = abs(start) or max(f.size / g.size for f, g in zip(above, below, strict=True))
        units = size * np.array([g.size for g in below])
        fixed = not any(g.terms for g in below)
        units = size * np.array([g.constant for g in below]) if fixed else units
        # What f - λg can be at our own point, in those units.
        ours = (start - level) * float(np.max(_denominators(self._model, best.x) / units))
        if careful:
            problem.scip.setParams(_CAREFUL)
        reach, before = float(np.max(units / floors)), self._nodes
        with problem.minimising(list((above - below * level) / units), ours + _KEPT) as rounds:
            problem.aim_at(0.0)
            for least, x in rounds:
                self._nodes = before + problem.nodes
                bound = level + (least * reach if fixed or least < 0 else 0.0)
                if least > ours + problem.doubt or bound > best.loss:
                    self._bound = -math.inf
                    return "refuted"
                self._bound = max(self._bound, bound)
                yield Progress(self._bound, self._nodes, x)
                if fixed:
                    problem.aim_at((best.cutoff - level) / size)
                elif best.loss < (start + level) / 2:
                    return "overtaken"
        return "ended"


_ROUNDS_FOR_A_FLOOR = 5
_CAREFUL = {"presolving/maxrounds": 0, "misc/usesymmetry": 0, "propagating/obbt/freq": -1}


def _has_scip() -> bool:
    try:
        import pyscipopt  # noqa: F401
    except ImportError:
        return False
    return True


def _denominators(model: Model, x: Array) -> Array:
    return np.ones(1) if model.kind == "sum" else np.ravel(model.denominator(x))


def _curvature(part: Node) -> str:
    return getattr(part, "curvature", None) or part._derived_curvature()


def _is_convex(model: Model) -> bool:
    """Whether f - λg can be, apart from integers. Then SCIP needs no limits to branch on."""
    wanted = "affine", "convex" if model.sign > 0 else "concave"
    known = _curvature(model.numerator) in wanted and _curvature(model.denominator) != "unknown"
    return known and model.kind != "sum" and model.structure.convex
