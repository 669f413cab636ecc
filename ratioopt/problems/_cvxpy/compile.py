"""From a `CvxpyRatio` to the same model that any problem in terms has."""

import math
from typing import TYPE_CHECKING, Any

import cvxpy as cp
import numpy as np

from ratioopt._conic import Expression, Programme
from ratioopt._conic.engines import CVXPY_LOCK
from ratioopt._conic.supplied import SCIP
from ratioopt._core.arrays import Array
from ratioopt._core.errors import SolverMismatchError
from ratioopt._core.inputs import as_choice
from ratioopt._model import Model, sign_of
from ratioopt._numerics.differences import jacobian_by_differences
from ratioopt.problems._cvxpy.canonical import Canonical
from ratioopt.problems._cvxpy.feasible import Feasible, is_linear
from ratioopt.problems._cvxpy.variables import Entries, Node, evaluated
from ratioopt.registry import solvers
from ratioopt.terms import Dot, Linear, Map, Stack, Sum, Term
from ratioopt.terms._region import Region

if TYPE_CHECKING:
    from ratioopt.problems._cvxpy.problem import CvxpyRatio


def cvxpy_model(problem: "CvxpyRatio", inner: object) -> Model:
    with CVXPY_LOCK:
        sets = [each for each in problem.constraints if isinstance(each, cp.FiniteSet)]
        entries = Entries(problem.variables, sets)
        parts = [entries.copy(part) for part in (problem.numerator, problem.denominator)]
        parts = [cp.reshape(part, (part.size,), order="C") for part in parts]
        stated = [entries.copy(each) for each in problem.constraints if each not in sets]
        sides = [*parts, *(side for each in stated for side in each.args)]
        domains = [each for side in sides for each in side.domain if each.is_dcp()]
        # An atom's cones imply most of its domain, but not all, as for a power.
        imposed = [*filter(is_linear, domains), *entries.implied, *stated]
        convex = [part if part.is_convex() else -part for part in parts]
        canonical = Canonical(entries.v, [each for each in imposed if each.size], convex)
    engine = _engine(problem, inner, canonical.is_linear, bool(entries.limits()[1].any()))
    entries.domain = Feasible(entries, canonical, stated, domains + entries.implied, engine)
    several = max(part.size for part in parts) > 1
    above, below = (_side(_Part(e, i, entries, canonical), several) for i, e in enumerate(parts))
    return Model(
        problem=problem,
        kind="worst" if several else "ratio",
        sign=sign_of(problem),
        numerator=above,
        denominator=below,
        packing=entries,
        constraints=entries.domain._constraint_data,
        engine=engine,
    )


def _engine(problem: "CvxpyRatio", inner: object, is_linear: bool, is_integer: bool) -> str:
    name = type(problem).__name__
    if not isinstance(inner, str) or inner in solvers:
        raise SolverMismatchError(
            f"{inner} cannot solve {name}: only cvxpy can work on its expressions. Solvers that "
            'fit: cvxpy, or one of its own by name, such as "SCS".'
        )
    if inner in ("auto", "cvxpy"):
        if is_integer and not is_linear and SCIP.get():
            return "SCIP"
        if is_integer and not is_linear:
            raise SolverMismatchError(
                f"This {name} has both integers and cones, which neither HiGHS nor Clarabel "
                "takes. With the extra `scip` installed, pass `gap=1e-4`. Or name a solver of "
                'cvxpy that takes both, as in inner="SCIP".'
            )
        return "auto"
    chosen = as_choice(inner.upper(), "solver", cp.settings.SOLVERS)
    with CVXPY_LOCK:  # cvxpy knows what each takes, so show it a model of the same kind
        x = cp.Variable(2, integer=is_integer)
        try:
            cp.Problem(cp.Minimize(cp.norm(x, 1 if is_linear else 2))).get_problem_data(chosen)
        except cp.SolverError as error:
            raise SolverMismatchError(f"{chosen} cannot solve this {name}: {error}") from error
    return chosen.lower() if chosen in ("CLARABEL", "HIGHS") else chosen


class _Part:
    """The numerators or the denominators, as a vector."""

    def __init__(
        self, expression: Node, index: int, entries: Entries, canonical: Canonical
    ) -> None:
        self.expression, self.index, self.canonical = expression, index, canonical
        self._entries, self.n = entries, entries.v.size
        self._last: tuple[bytes, Array] | None = None

    def __call__(self, v: Array) -> Array:
        if self._last is None or self._last[0] != v.tobytes():  # each entry is asked for in turn
            self._entries.hold(v)
            self._last = v.tobytes(), evaluated(self.expression).ravel().copy()
        return self._last[1]


class _Entry(Term):
    """One entry of a part that is not affine."""

    differentiable = False

    def __init__(self, part: _Part, position: int) -> None:
        self._part, self._position = part, position
        self._sign = 1.0 if part.expression.is_convex() else -1.0
        self.curvature = "convex" if self._sign > 0 else "concave"

    def value_at(self, x: Array) -> float:
        value = float(self._part(x)[self._position])
        return self._sign * math.inf if math.isnan(value) else value

    def gradient_at(self, x: Array) -> Array:
        """cvxpy has none for some atoms, and none for complex variables."""
        units = np.full(len(x), np.abs(x).max() or 1.0)
        return jacobian_by_differences(self._part, x, units)[self._position]

    def epigraph(self, programme: Programme, weight: float) -> Expression | None:
        if weight * self._sign < 0:
            return None
        return abs(weight) * self._part.canonical.above(programme, self._part.index, self._position)

    def _value_range(self, region: Region | None = None) -> tuple[Any, Any]:
        known = self._part.expression
        return 0.0 if known.is_nonneg() else -math.inf, 0.0 if known.is_nonpos() else math.inf

    def __repr__(self) -> str:
        return ("the numerator", "the denominator")[self._part.index]


def _side(part: _Part, several: bool) -> Sum | Map:
    if not part.expression.is_affine():
        terms = [_Entry(part, position) for position in range(part.expression.size)]
        return Stack(terms) if several else terms[0].expanded()
    z = part.canonical.affine(part.index)
    if several:
        return Linear(z.matrix(part.n), offset=z.offset)
    return Sum([(1.0, Dot._of(z.dense(part.n)[0]))], float(z.offset[0]))
