"""A model as SCIP takes it, and SCIP's solves of it."""

import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Any

import numpy as np

from ratioopt._conic import Expression, Programme
from ratioopt._conic.form import Form
from ratioopt._core.arrays import Array
from ratioopt._core.clock import out_of_time, seconds_left
from ratioopt._core.tolerances import NO_LIMIT, PROBE_SEED
from ratioopt._model import Model
from ratioopt._search.base import Declined
from ratioopt._search.scip_formulas import Formula, Statement, size_of
from ratioopt._search.scip_reading import Reader
from ratioopt.domains._constraints import Constraints
from ratioopt.terms import Map

Rounds = Iterator[tuple[float, Array | None]]

# SCIP may tighten it a thousandfold, and below 1e-10 its LP solver prints warnings.
TOLERANCE = 1e-7
_SETTINGS = {
    "numerics/feastol": TOLERANCE,
    "constraints/nonlinear/tightenlpfeastol": False,
    "limits/absgap": TOLERANCE,
    "misc/catchctrlc": False,  # its own handler prints
    "heuristics/multistart/freq": -1,  # the solve has tried its starts
}
_SAMPLES = 6  # random feasible points, which show the sizes
_ZERO = 1e-7  # an entry of the best point that is this small a share of its usual size shows none
_LEAST_UNIT = 1e-3  # of a variable's usual size, lest its powers leave the range that SCIP resolves
FEW_ROUNDS = 6  # of 32 nodes in all, for a bound that only helps the real one
_MOST_NODES = 200  # between two looks at the best point


class ScipProblem:
    """The variables and constraints of a model, in units that suit the feasible `point`."""

    def __init__(self, model: Model, data: Constraints, point: Array | None = None) -> None:
        self.model, self.data, rng = model, data, np.random.default_rng(PROBE_SEED)
        points = [model.domain.random(rng) for _ in range(_SAMPLES)]
        point = points[0] if point is None else point
        samples = np.reshape([point, *points], (_SAMPLES + 1, -1)).T
        self.statement = Statement(_SAMPLES + 1)
        self.scip, self.nodes = self.statement.scip, 0
        self.scip.setParams(_SETTINGS)
        data.impose_linear(programme := Programme(point))
        limits = Form.of(programme, Expression.constant(0.0)).limits
        self.x = np.array([*map(self._variable, samples, *limits, data.integer)])
        self.reader = Reader(self.statement, self.x.reshape(point.shape), point)
        rows = self.reader.rows(Expression.of(data.matrix))
        for row in zip(rows, data.row_lower, data.row_upper, strict=True):
            self.statement.require(*row)
        for constraint in data.nonlinear:
            self.reader.impose(constraint)
        self._level, self.doubt = self.scip.addVar("", "C", None, None), TOLERANCE
        self.scip.setObjective(self._level)

    def _variable(self, samples: Array, lower: float, upper: float, integer: bool) -> Formula:
        if lower >= upper:
            return self.statement.constant(float(samples[0]))
        if integer:
            return self.statement.variable(samples, 1.0, lower, upper, integer=True)
        # A short range far from 0 is measured from its end.
        origin = lower if min(abs(lower), abs(upper)) > upper - lower else 0.0
        samples, width = samples - origin, upper - lower
        usual = float(np.abs(samples).mean()) or (width if width < NO_LIMIT else 1.0)
        samples[0] *= abs(samples[0]) > _ZERO * usual
        unit = max(size_of(np.array([samples[0], usual, usual])), _LEAST_UNIT * usual)
        return self.statement.variable(samples, unit, lower - origin, upper - origin) + origin

    def side(self, name: str, sign: float = 0.0) -> Array:
        """The numerators or the denominators. `sign` is as for `Reader.term`."""
        model, reader, part = self.model, self.reader, getattr(self.model, name)
        if name in model.recordings:
            return reader.tape(model.recordings[name], f"{model.name}.{name}").ravel()
        return (
            reader.map(part, sign).ravel()
            if isinstance(part, Map)
            else np.array([reader.term(part, sign)])
        )

    @contextmanager
    def minimising(self, formulas: list[Formula], ceiling: float = NO_LIMIT) -> Iterator[Rounds]:
        """The solve for the least value of the largest formula, which is below `ceiling`."""
        rows = [self.scip.addCons(f.expression - self._level <= 0) for f in formulas]
        # The terms may cancel, and each is known only to a share of itself.
        sizes = [abs(c) for f in formulas for c in (f.constant, *f.terms.values())]
        self.doubt = TOLERANCE * (1 + max(sizes) / 10)
        self.scip.setObjlimit(ceiling)
        self.aim_at(NO_LIMIT)
        try:
            yield self._rounds()
        finally:
            _worker(os.getpid()).submit(self.scip.freeTransform).result()
            for row in rows:
                self.scip.delCons(row)

    def aim_at(self, bound: float) -> None:
        """Stop once the bound has risen to this."""
        self.scip.setParam("limits/dual", bound + 2 * self.doubt)

    def _rounds(self) -> Rounds:
        """Solve, and after ever more nodes yield the bound and SCIP's best point, if feasible."""
        scip, before, allowed = self.scip, self.nodes, 0
        while True:
            allowed += min(allowed or 1, _MOST_NODES)
            spent = scip.getSolvingTime() if allowed > 1 else 0.0
            limit = min(spent + seconds_left(), NO_LIMIT)
            scip.setParams({"limits/totalnodes": allowed, "limits/time": limit})
            if not _optimised(scip):
                return
            self.nodes, bound = before + scip.getNTotalNodes(), scip.getDualbound()
            if scip.getStatus() in ("unbounded", "inforunbd") or bound <= -NO_LIMIT:
                bound = -math.inf
            yield bound - self.doubt, self._point()
            if scip.getStatus() != "totalnodelimit" or out_of_time():
                return

    def _point(self) -> Array | None:
        if not self.scip.getNSols():
            return None
        found, atoms = self.scip.getBestSol(), self.statement.atoms
        v = [
            f.constant + sum(c * found[atoms[i].expression] for i, c in f.terms.items())
            for f in self.x
        ]
        restored = self.data.restored(np.array(v))
        return None if restored is None else restored.reshape(self.model.domain.shape)

    def bounded(self) -> Constraints:
        """The constraints with finite limits, which SCIP finds where the rows imply none."""
        limits = np.array([self.data.lower, self.data.upper])
        for j, entry in enumerate(self.x):
            for side, sign in enumerate((1.0, -1.0)):
                f = entry * sign
                if (least := f.least) <= -NO_LIMIT and not out_of_time():
                    with self.minimising([f / f.size]) as rounds:
                        bounds = (
                            b for b, _ in islice(rounds, FEW_ROUNDS) if abs(b) < 1 / TOLERANCE
                        )
                        least = next(bounds, -math.inf) * f.size
                    if least == -math.inf and not out_of_time():
                        raise Declined(
                            "its domain is unbounded, so give each variable finite limits"
                        )
                limits[side, j] = sign * least
        return replace(self.data, lower=limits[0], upper=limits[1])


@cache
def _worker(process: int) -> ThreadPoolExecutor:
    """One for each process: SCIP's derivatives crash once some dozens of threads have used them."""
    return ThreadPoolExecutor(1, "scip")


def _optimised(scip: Any) -> bool:
    """Whether SCIP came through. It runs in a thread, so that Python hears Ctrl-C meanwhile."""
    solve = _worker(os.getpid()).submit(scip.optimizeNogil)
    try:
        while not wait([solve], 0.1).done:
            pass
    finally:
        while not (solve.cancel() or solve.done()):
            with suppress(Exception):  # between two of its stages it takes no request
                scip.interruptSolve()
            wait([solve], 0.01)
    return solve.exception() is None
