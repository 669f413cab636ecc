"""HiGHS, Clarabel and cvxpy's solvers. Each returns a point and multipliers, and proves nothing."""

import math
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Event, RLock
from typing import Any, Literal

import numpy as np
from scipy import sparse

from ratioopt._conic.cones import Cone
from ratioopt._conic.expression import Expression
from ratioopt._core.arrays import Array
from ratioopt._core.clock import seconds_left

Outcome = Literal["solved", "infeasible", "unbounded", "failed"]
Limits = tuple[Array, Array]

# cvxpy numbers its objects by one counter, and keeps its modes in globals.
CVXPY_LOCK = RLock()

# Certificates need a gap of 1e-8, after a margin for every residual.
_CLARABEL_TOL = 1e-12
_HIGHS = {
    "output_flag": False,
    "primal_feasibility_tolerance": 1e-10,  # the least that it accepts, as are the next two
    "dual_feasibility_tolerance": 1e-10,
    "small_matrix_value": 1e-12,
    "mip_feasibility_tolerance": 1e-9,
    "mip_rel_gap": 0.0,
    "mip_abs_gap": 0.0,
}
_CVXPY = {name: {"eps_abs": 1e-9, "eps_rel": 1e-9} for name in ("SCS", "OSQP")}
_LONG = 50_000  # entries; a larger solve may be slow, so Ctrl-C must be able to stop it
_PIVOTS = 20  # for each row and column; a solve that takes more is cycling
_LEAST_TIME = 0.25  # seconds that an engine always gets, so that even max_time=0 has a point


@dataclass(frozen=True)
class Standard:
    """Minimise ``v @ P @ v / 2 + c @ v``, with ``A @ v + b`` in the cones, in a `Form`'s order."""

    c: Array
    A: sparse.csc_array
    b: Array
    equations: int
    inequalities: int
    cones: list[tuple[Cone, int]]
    P: Array | sparse.csc_array | None = None
    integer: Array | None = None


@dataclass(frozen=True)
class Answer:
    """What an engine says. `z` are multipliers, and `lower` is an integer engine's own bound."""

    outcome: Outcome
    v: Array
    z: Array
    lower: float = -math.inf


def run(form: Standard, engine: str) -> Answer:
    """By "highs" or "highs-ipm", which leave cones to Clarabel, "clarabel", or one of cvxpy's."""
    if engine.isupper():
        return _cvxpy(form, engine)
    linear = not form.cones and form.P is None and len(form.b)
    if form.integer is not None:
        return _highs_integer(form, form.integer)
    if linear and engine == "highs-ipm":
        return _highs_interior(form)
    return _highs(form) if linear and engine == "highs" else _clarabel(form)


def _seconds() -> float:
    return max(seconds_left(), _LEAST_TIME)


def _clarabel(form: Standard) -> Answer:
    import clarabel

    def stated(cone: Cone) -> object:
        if cone.kind == "exponential":
            return clarabel.ExponentialConeT()
        if cone.kind == "semidefinite":
            return clarabel.PSDTriangleConeT(cone.order)
        if cone.is_second_order:
            return clarabel.SecondOrderConeT(cone.size)
        if cone.size == 3:
            return clarabel.PowerConeT(cone.weights[0])
        return clarabel.GenPowerConeT(cone.weights, cone.size - len(cone.weights))

    settings = clarabel.DefaultSettings()
    settings.verbose, settings.time_limit = False, _seconds()
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = _CLARABEL_TOL
    settings.equilibrate_enable = settings.chordal_decomposition_enable = False
    settings.direct_solve_method = "qdldl"  # the alternative is no faster, and starts threads
    cones = [clarabel.ZeroConeT(form.equations), clarabel.NonnegativeConeT(form.inequalities)]
    cones += [each for cone, count in form.cones for each in [stated(cone)] * count]
    P, n = form.P, len(form.c)
    if not sparse.issparse(P):  # Clarabel takes the upper triangle; a sparse P is diagonal
        half = Expression.of(np.zeros((n, 0)) if P is None else np.triu(P))
        P = half.matrix(n, sparse.csc_array)
    # Its rows read b - A u, so u is -v.
    found = clarabel.DefaultSolver(P, -form.c, form.A, form.b, cones, settings).solve()
    outcome: Outcome = "solved"  # one that has stalled may still have come near enough
    if (status := str(found.status)).endswith("Infeasible"):
        outcome = "infeasible" if "Primal" in status else "unbounded"
    return Answer(outcome, -np.array(found.x), np.array(found.z))


def highs_with(c: Array, A: sparse.sparray, limits: Limits, rows: Limits, integer: Array) -> Any:
    """HiGHS, set to minimise ``c @ v`` with v and ``A @ v`` within their limits."""
    import highspy

    highs, (m, n) = highspy.Highs(), A.shape
    for option in (_HIGHS | {"time_limit": _seconds()}).items():
        highs.setOptionValue(*option)
    layout = highspy.MatrixFormat.kColwise if A.format == "csc" else highspy.MatrixFormat.kRowwise
    sizes = n, m, A.nnz, int(layout), int(highspy.ObjSense.kMinimize)
    entries = A.indptr[:-1], A.indices, A.data
    highs.passModel(*sizes, 0.0, c, *limits, *rows, *entries, integer.astype(np.int32))
    return highs


def _run(highs: Any) -> None:
    stop = Event()
    for poll in (highs.cbMipInterrupt, highs.cbSimplexInterrupt, highs.cbIpmInterrupt):
        poll.subscribe(lambda event: event.interrupt(stop.is_set()))
    with ThreadPoolExecutor(1) as pool:  # Python sees Ctrl-C only between its own instructions
        try:
            pool.submit(highs.run).result()
        finally:
            stop.set()


def _highs(form: Standard) -> Answer:
    """Solve the dual programme, in which each slack variable is a mere limit on a multiplier."""
    m, n = form.A.shape
    limits = np.where(np.arange(m) < form.equations, -np.inf, 0.0), np.full(m, np.inf)
    highs = highs_with(form.b, form.A.T, limits, (form.c, form.c), np.zeros(m))
    highs.setOptionValue("simplex_iteration_limit", _PIVOTS * (m + n))
    highs.run() if form.A.nnz < _LONG else _run(highs)
    status, found = highs.getModelStatus().name, highs.getSolution()
    if status == "kIterationLimit":  # an interior point method cannot cycle
        return _clarabel(form)
    if status == "kUnbounded":
        return Answer("infeasible", np.full(n, np.nan), np.array(highs.getPrimalRay()[2]))
    if status == "kInfeasible" or not (found.value_valid and found.dual_valid):
        return Answer(
            "unbounded" if status == "kInfeasible" else "failed", np.full(n, np.nan), 0 * form.b
        )
    return Answer("solved", -np.array(found.row_dual), np.array(found.col_value))


class WarmCone:
    """Linear programmes on one cone, each solved from the basis of the last.

    The first `equations` of ``rows @ v`` are 0, and the others nonnegative. As in `_highs`, it is
    the dual programme that is solved.
    """

    def __init__(self, rows: Array, equations: int) -> None:
        m, n = rows.shape
        free = (np.arange(m + 1) < equations) | (np.arange(m + 1) == m)
        limits = np.where(free, -np.inf, 0.0), np.full(m + 1, np.inf)
        self._level, A = np.zeros(n), sparse.csc_array(np.vstack([rows, np.zeros(n)]).T)
        aim = -np.eye(1, m + 1, m)[0]
        self._highs = highs_with(aim, A, limits, (self._level, self._level), np.zeros(m + 1))
        self._highs.setOptionValue("presolve", "off")
        self._highs.setOptionValue("simplex_iteration_limit", _PIVOTS * (m + n))
        self._highs.setOptionValue("time_limit", math.inf)  # its clock adds up all the runs
        self._last = m

    def minimise(self, c: Array, level: Array) -> Answer:
        """``c @ v`` where ``level @ v`` is 1. The last multiplier is that of this equation."""
        highs = self._highs
        for j in np.flatnonzero(level != self._level).tolist():
            highs.changeCoeff(j, self._last, level[j])
        self._level = level
        highs.changeRowsBounds(len(c), np.arange(len(c), dtype=np.int32), c, c)
        highs.run()
        if highs.getModelStatus().name != "kOptimal":
            highs.clearSolver()
            return Answer("failed", np.full(len(c), np.nan), np.zeros(self._last + 1))
        found = highs.getSolution()
        return Answer("solved", -np.array(found.row_dual), np.array(found.col_value))


def _primal(form: Standard, integer: Array) -> Any:
    m, n = form.A.shape
    free, upper = np.full(n, np.inf), np.where(np.arange(m) < form.equations, -form.b, np.inf)
    return highs_with(form.c, form.A, (-free, free), (-form.b, upper), integer)


def _highs_interior(form: Standard) -> Answer:
    """Where there is no optimum, the simplex method is asked for the ray that shows it."""
    highs = _primal(form, np.zeros(len(form.c)))
    highs.setOptionValue("solver", "ipm")
    # Without an objective no vertex is wanted, and the crossover to one fails.
    highs.setOptionValue("run_crossover", "on" if form.c.any() else "off")
    _run(highs)
    status, found = highs.getModelStatus().name, highs.getSolution()
    if "Infeasible" in status or "Unbounded" in status or not found.value_valid:
        return _highs(form)
    return Answer("solved", np.array(found.col_value), np.array(found.row_dual))


def _highs_integer(form: Standard, integer: Array) -> Answer:
    (m, n), highs = form.A.shape, _primal(form, integer)
    _run(highs)
    status, found = highs.getModelStatus().name, highs.getSolution()
    v = np.array(found.col_value) if found.value_valid else np.full(n, np.nan)
    if status in ("kOptimal", "kTimeLimit"):
        return Answer("solved", v, np.zeros(m), highs.getInfo().mip_dual_bound)
    return Answer("infeasible" if status == "kInfeasible" else "failed", v, np.zeros(m))


def _cvxpy(form: Standard, solver: str) -> Answer:
    import cvxpy as cp

    (m, n), first = form.A.shape, form.equations + form.inequalities
    with CVXPY_LOCK, warnings.catch_warnings(action="ignore", category=UserWarning):
        v = cp.Variable(n)
        z = form.A @ v + form.b
        stated = [z[: form.equations] == 0] if form.equations else []
        stated += [z[form.equations : first] >= 0] if form.inequalities else []
        if form.integer is not None:
            stated.append(v[form.integer] == cp.Variable(form.integer.sum(), integer=True))
        for cone, count in form.cones:
            rows = z[first : (first := first + count * cone.size)]
            stated += _in_cvxpy(cone, cp.reshape(rows, (cone.size, count), order="F"))
        problem = cp.Problem(cp.Minimize(form.c @ v), stated)
        try:
            problem.solve(solver, **_CVXPY.get(solver, {}))
        except cp.SolverError:
            return Answer("failed", np.full(n, np.nan), np.zeros(m))
    kinds: list[Outcome] = ["unbounded", "infeasible"]
    outcome: Outcome = next((kind for kind in kinds if kind in problem.status), "solved")
    return Answer(outcome, np.full(n, np.nan) if v.value is None else v.value, np.full(m, np.nan))


def _in_cvxpy(cone: Cone, Z: Any) -> list[Any]:
    """The constraints that put each column of Z in the cone."""
    import cvxpy as cp

    if cone.kind == "exponential":
        return [cp.ExpCone(Z[0], Z[1], Z[2])]
    if cone.is_second_order:
        return [cp.SOC(Z[0], Z[1:])]
    if cone.kind == "power":
        return [cp.PowConeND(Z[:-1], Z[-1], np.outer(cone.weights, np.ones(Z.shape[1])))]
    i, j = np.tril_indices(cone.order)  # cvxpy reads a matrix as its symmetric part
    entries = np.where(i == j, 1.0, math.sqrt(2)), (i * cone.order + j, np.arange(cone.size))
    matrices = sparse.csr_array(entries, shape=(cone.order**2, cone.size)) @ Z
    shape = cone.order, cone.order
    return [cp.reshape(matrices[:, k], shape, order="C") >> 0 for k in range(Z.shape[1])]
