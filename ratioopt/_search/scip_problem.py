"""A model, or a scaled cone programme with integers, as SCIP takes it."""

import math
from dataclasses import replace
from itertools import islice

import numpy as np

from ratioopt._conic import Expression, Programme
from ratioopt._conic.engines import Answer, Standard
from ratioopt._conic.form import Form
from ratioopt._core.arrays import Array
from ratioopt._core.clock import out_of_time
from ratioopt._core.tolerances import NO_LIMIT
from ratioopt._model import Model
from ratioopt._search.base import Declined
from ratioopt._search.scip_formulas import LEAST_UNIT, Formula, Statement, size_of
from ratioopt._search.scip_reading import Reader
from ratioopt._search.scip_solver import FEW_ROUNDS, TOLERANCE, Solver
from ratioopt._tape import record
from ratioopt.domains import Sparse
from ratioopt.domains._constraints import Constraints
from ratioopt.terms import Map

_ZERO = 1e-7  # an entry of the best point that is this small a share of its usual size shows none


class ScipProblem:
    """The variables and constraints of a model, in units that suit `points`, and most the first."""

    def __init__(
        self, model: Model, data: Constraints, points: list[Array], *, careful: bool = False
    ) -> None:
        self._model, self._data, self._statement = model, data, Statement(len(points))
        self.solver = Solver(self._statement, careful=careful)
        data.impose_linear(programme := Programme(points[0]))
        limits = Form.of(programme, Expression.constant(0.0)).limits
        samples = np.reshape(points, (len(points), -1)).T
        self._x = np.array([*map(self._variable, samples, *limits, data.integer)])
        self._reader = Reader(self._statement, self._x.reshape(points[0].shape), points[0])
        rows = self._reader.rows(Expression.of(data.matrix))
        for row in zip(rows, data.row_lower, data.row_upper, strict=True):
            self._statement.require(*row)
        for constraint in data.nonlinear:
            self._reader.impose(constraint)
        if isinstance(domain := model.domain, Sparse):
            self._statement.require_sparse(domain._items(self._x), domain.k)

    def _variable(self, samples: Array, lower: float, upper: float, integer: bool) -> Formula:
        if lower >= upper:
            return self._statement.constant(float(samples[0]))
        if integer:
            return self._statement.variable(samples, 1.0, lower, upper, integer=True)
        # A short range far from 0 is measured from its end.
        origin = lower if min(abs(lower), abs(upper)) > upper - lower else 0.0
        samples, width = samples - origin, upper - lower
        usual = float(np.abs(samples).mean()) or (width if width < NO_LIMIT else 1.0)
        samples[0] *= abs(samples[0]) > _ZERO * usual
        unit = size_of(np.array([samples[0], usual, usual]), LEAST_UNIT)
        return self._statement.variable(samples, unit, lower - origin, upper - origin) + origin

    def side(self, name: str, sign: float = 0.0) -> Array:
        """The numerators or the denominators. `sign` is as for `Reader.term`."""
        model, reader, part = self._model, self._reader, getattr(self._model, name)
        if name in model.recordings:
            return reader.tape(model.recordings[name], f"{model.name}.{name}").ravel()
        if isinstance(part, Map):
            return reader.map(part, sign).ravel()
        return np.array([reader.term(part, sign)])

    def parts(self, level: float) -> tuple[Array, ...]:
        """Numerators and denominators, whose largest ratio is the loss, which is near `level`."""
        model = self._model
        if model.kind != "sum":
            above = self.side("numerator", model.sign) * model.sign
            return np.broadcast_arrays(above, self.side("denominator", -level))
        ratios = self.side("numerator") / self.side("denominator")
        combine = model.recordings.get("combine") or record(model.problem.combine, ratios.shape)
        whole = self._reader.tape(combine, f"{model.name}.combine", ratios).ravel()
        return whole * model.sign, np.array([self._statement.constant(1.0)])

    def point(self) -> Array | None:
        """SCIP's best, if it can be brought to meet the user's own constraints."""
        domain, v = self._model.domain, self.solver.values(self._x)
        if v is not None and not self._model.structure.constrained:
            return domain.project(v.reshape(domain.shape))
        restored = None if v is None else self._data.restored(v)
        return None if restored is None else restored.reshape(domain.shape)

    def bounded(self) -> Constraints:
        """The constraints with finite limits, which SCIP finds where the rows imply none."""
        lower, upper = (np.array([*map(self._least, sign * self._x)]) for sign in (1.0, -1.0))
        return replace(self._data, lower=lower, upper=-upper)

    def _least(self, f: Formula) -> float:
        if f.least > -NO_LIMIT or out_of_time():
            return f.least
        with self.solver.minimising([f / f.size]) as bounds:
            for bound in islice(bounds, FEW_ROUNDS):
                if abs(bound) < 1 / TOLERANCE or out_of_time():
                    return bound * f.size
        raise Declined("its domain is unbounded, so give each variable finite limits")


def good_point(form: Standard) -> Answer:
    """SCIP's best after a few nodes, or else its first. The proof is left to the search."""
    (m, n), statement, ones = form.A.shape, Statement(1), np.ones(1)
    whole = np.zeros(n, dtype=bool) if form.integer is None else form.integer
    v = np.array([statement.variable(ones, 1.0, integer=each) for each in whole])
    reader, solver = Reader(statement, v, np.ones(n)), Solver(statement)
    z, first = reader.rows(Expression.of(form.A, form.b)), form.equations + form.inequalities
    for i, row in enumerate(z[:first]):
        statement.require(row, upper=0.0 if i < form.equations else math.inf)
    for cone, count in form.cones:
        reader.require_cones(cone, z[first : (first := first + count * cone.size)])
    found = None
    with solver.minimising(list(reader.rows(Expression.of(form.c[None])))) as bounds:
        for done, _ in enumerate(bounds, 1):
            if (found := solver.values(v)) is not None and done >= FEW_ROUNDS:
                break
        status = solver.status
    if status in ("infeasible", "unbounded") or found is None:
        outcome = status if status in ("infeasible", "unbounded") else "failed"
        return Answer(outcome, np.full(n, np.nan), np.zeros(m))  # type: ignore[arg-type]
    return Answer("solved", found, np.full(m, np.nan))
