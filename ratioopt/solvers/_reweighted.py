"""Iterative reweighting, the fast path."""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Literal

import numpy as np

from ratioopt._core.arrays import Array, as_columns, inner, norm
from ratioopt._core.errors import SolverMismatchError
from ratioopt._core.inputs import as_count
from ratioopt._core.tolerances import DENSE_LIMIT
from ratioopt._numerics.eigen import is_lowest, lowest_directions
from ratioopt._numerics.krylov import estimated_units, lobpcg, with_missed_direction
from ratioopt._numerics.lbfgs import Pairs, lbfgs, new_pairs
from ratioopt._numerics.linalg import orthogonal_part
from ratioopt._numerics.line_search import Face, Space
from ratioopt._rows.quadratic import LazyMatrix
from ratioopt.domains import Domain, SmoothDomain
from ratioopt.forms import Majoriser, Smooth, Subproblem
from ratioopt.forms._curvature import Curvature, affordable_rows, is_cheap
from ratioopt.forms._hand_written import own_smooth
from ratioopt.forms._majoriser import derive_majoriser
from ratioopt.registry import solvers
from ratioopt.solvers._base import InnerResult, Solver
from ratioopt.solvers._vanished import Vanished, without_convexity
from ratioopt.terms import Quadratic, SquaredL2

# LOBPCG steps for each λ: a majoriser that is not the subproblem itself is soon out of date.
_EXACT_STEPS, _MAJORISER_STEPS = 100, 10
# They end at a step that gains this share of the gain so far, or of the tolerance.
_NO_PROGRESS = 1e-3
# Smoothing this slight only picks a subgradient.
_SMOOTHING = 1e-9
# Gains, as shares of the ratio: where an estimated matrix still has useful eigenvectors, where one
# step has made the weights out of date, and where no column is left to exchange.
_FAR, _OUTDATED, _NEAR = 0.05, 2e-3, 1e-4
# Rows for each feature: of a rough first matrix, and from which matrices are worth sparing. With
# fewer, single rows vanish at the optimum, and only exact weights find such kinks.
_ROUGH_ROWS, _MANY_ROWS = 5, 30
# How many times `max_steps` are taken before a costly matrix is formed again.
_PATIENCE = 6
# Shares of the typical row, below which rows are held at 0 if that loses under `_HOLDING` of the
# ratio, which is the rounding of a root of 0.
_SHORT, _HOLDING = (1e-2, 1e-4, 1e-7), 1e-9
# Steps after which further rows may have vanished, unless they gain under this share of the ratio.
_HELD_STEPS, _HIDDEN = 4, 1e-6
_FREEING = 0.25 ** np.arange(1, 12)  # radians, of the step that frees a row


@solvers.register("reweighted")
@dataclass(frozen=True, kw_only=True)
class Reweighted(Solver):
    r"""Minimise the subproblem's majoriser in closed form.

    On `Stiefel` that takes the lowest eigenvectors of a weighted scatter matrix. For Eq. 6 it is
    $A^\top \operatorname{diag}(1 / \lVert W^\top a \rVert) A
    - \lambda B^\top \operatorname{diag}(1 / \lVert b - W W^\top b \rVert) B$.
    The same eigenvalues then precondition a few L-BFGS steps on the ratio itself, which cost far
    less than a new matrix. A costly matrix is extrapolated from the one before, and with many rows
    it is estimated from a share of them. Above 3,000 dimensions it is never formed, and LOBPCG
    steps lower the majoriser. A Rayleigh quotient takes its generalised eigenvector in one step.

    With `Capped` or `L2p`, rows that vanish are held at 0 until their multipliers free them, and
    the denominator's rows get weights too.

    Parameters
    ----------
    max_steps : int
        The most L-BFGS steps for each matrix, or six times as many for an estimated one. 0 gives
        plain reweighting, with exact matrices.
    """

    max_steps: int = 2

    def __post_init__(self) -> None:
        as_count(self.max_steps, "max_steps", minimum=0)

    def obstacle(self, subproblem: Subproblem) -> str | None:
        try:
            form, domain = self._form(subproblem), subproblem.domain
        except SolverMismatchError as error:
            return str(error)
        if form.quadratic is not None and form.linear is not None:
            return "its majoriser has a linear and a quadratic part, so no closed-form minimiser"
        kind: Literal["linear", "quadratic"] = "linear" if form.quadratic is None else "quadratic"
        if not domain.compact or not domain.minimises(kind):
            return f"{domain} has no closed-form minimiser for a {kind} function"
        return None

    def _form(self, subproblem: Subproblem) -> Majoriser:
        own = self.max_steps and "majoriser_form" not in subproblem._model.hooks
        return (own and _all_reweighted(subproblem, subproblem.x, 0.0)) or subproblem.majoriser()

    def minimise(self, subproblem: Subproblem) -> InnerResult:
        form, domain = self._form(subproblem), subproblem.domain
        matrix = form.quadratic
        if matrix is None:
            x = subproblem.x if form.linear is None else domain.minimise_linear(form.linear)
        elif not isinstance(matrix, LazyMatrix):
            x = domain.minimise_quadratic(matrix)
        elif domain.orthonormal and matrix.size > DENSE_LIMIT:
            return _matrix_free(subproblem, matrix)
        elif domain.orthonormal and self.max_steps and not _is_quadratic(subproblem):
            return _with_rows_held(subproblem) or self._accelerated(subproblem, matrix)
        elif _is_rayleigh(subproblem, matrix):
            return _generalised_eigenvector(subproblem, matrix)
        else:
            x = domain.minimise_quadratic(matrix.toarray())
        return InnerResult(x, history=[subproblem.value(x)])

    def _accelerated(self, subproblem: Subproblem, matrix: LazyMatrix) -> InnerResult:
        x, rank = subproblem.x, as_columns(subproblem.x).shape[1]
        scale = subproblem.scale  # now, while the products with x are still cached
        plan = subproblem.memory or _Plan.first(matrix)
        if plan.tol <= subproblem.tol and np.array_equal(x, plan.end):
            return InnerResult(x, memory=plan)
        form, history = _rescaled_objective(subproblem), list[float]()
        first = form.value(x)
        if (curvature := plan.curvature) is None:
            curvature = Curvature(matrix, rank, plan.n_rows, plan.earlier)
            # An estimated matrix has noisy eigenvectors, which help only from far away.
            if curvature.complete or curvature.promise(x) > _FAR * scale:
                x, history = _eigenvector_step(form, curvature, x, first)
        if plan.rough:
            plan = _Plan(affordable_rows(matrix))
            return InnerResult(x, history=history, memory=plan, settled=False)
        space, enough = _Subspaces(subproblem.domain, curvature), subproblem.tol * scale / 2
        pairs = plan.pairs if plan.curvature else new_pairs()
        path = lbfgs(form.value, form.gradient, x, space, enough=enough, pairs=pairs)
        costly, values = _has_many_rows(matrix) or not curvature.complete, [next(path).value]
        for step, here in enumerate(path, 1):
            x, gain = here.x, values[-1] - here.value
            values.append(here.value)
            # A step is far cheaper than a costly matrix, but only a matrix exchanges columns.
            near = gain < _NEAR * scale
            exact = plan.earlier is None or not curvature.extrapolated
            patient = not curvature.complete or (costly and near and exact)
            most = 1 if costly and gain > _OUTDATED * scale else self.max_steps
            if (
                step >= (_PATIENCE * self.max_steps if patient else most)
                or subproblem.out_of_time()
            ):
                earlier = curvature.matrix if costly and not (near or patient) else None
                plan = _Plan(plan.n_rows * (1 if curvature.complete else 2), earlier=earlier)
                break
        else:
            plan = _Plan(plan.n_rows, curvature if costly else None, pairs)
            plan = replace(plan, end=x, tol=subproblem.tol) if costly else plan
        return InnerResult(x, history=history + values[1:], memory=plan)


def _eigenvector_step(
    form: Smooth, curvature: Curvature, x: Array, first: float
) -> tuple[Array, list[float]]:
    """The lowest eigenvectors and their value, if that is below `first`. Otherwise x."""
    lowest = curvature.lowest.reshape(x.shape).copy()
    if (there := form.value(lowest)) < first:
        return lowest, [there]
    if not curvature.extrapolated:
        return x, []
    curvature.extrapolate(None)  # it overshot, and would mislead the steps that follow too
    return _eigenvector_step(form, curvature, x, first)


def _all_reweighted(subproblem: Subproblem, x: Array, smoothing: float) -> Majoriser | None:
    """Weights for the rows of both parts, where a penalty on `Stiefel` is not convex.

    That is no majoriser if the denominator has a penalty, but each step is held against the ratio.
    """
    domain = subproblem.domain
    smooth = isinstance(domain, SmoothDomain) and domain.orthonormal and len(x) <= DENSE_LIMIT
    if not smooth or not without_convexity(subproblem.terms):
        return None
    form = derive_majoriser(subproblem.terms, x, smoothing, tangents=False)
    return None if isinstance(form, str) or form.linear is not None else form


def subspaces(subproblem: Subproblem, smoothing: float) -> Space | None:
    """A metric in which descents of the ratio are short, where all its rows have weights."""
    if not (form := _all_reweighted(subproblem, subproblem.x, smoothing)):
        return None
    curvature = Curvature(form.quadratic, as_columns(subproblem.x).shape[1])
    return _Subspaces(subproblem.domain, curvature, subproblem._surrogate.weight)


def _with_rows_held(subproblem: Subproblem) -> InnerResult | None:
    """A descent with the vanished rows held at 0, unless there are none to hold."""
    if not (penalties := without_convexity(subproblem.terms)):
        return None
    x, loss = subproblem.x, subproblem.objective.value_at
    lowest = loss(x)
    for share in _SHORT:
        if (rows := Vanished.at(penalties, x, share)) is None:
            continue
        if loss(start := rows.held(x)) <= lowest + _HOLDING * abs(lowest):
            break
    else:
        return None
    if not (model := _all_reweighted(subproblem, start, _SHORT[0] / 10)):
        return None
    curvature = Curvature(model.quadratic, as_columns(x).shape[1])
    form, space = (
        _rescaled_objective(subproblem),
        _HeldSubspaces(subproblem.domain, curvature, rows),
    )
    enough = _NO_PROGRESS * subproblem.tol * subproblem.scale
    path = lbfgs(form.value, form.gradient, start, space, enough=enough)
    x, history = next(path).x, list[float]()
    for here in islice(path, _MAJORISER_STEPS * _HELD_STEPS):
        x, history = here.x, [*history, here.value]
        # Near the end it goes on, since the rounding of those roots would hide small gains.
        far = len(history) >= _HELD_STEPS and history[-2] - history[-1] > _HIDDEN * subproblem.scale
        if far or subproblem.out_of_time():
            break
    subgradients, step = rows.multipliers(x, form.gradient(x))
    if step.any():
        freed = (subproblem.domain.retract(x, t / norm(step) * step) for t in _FREEING)
        x = next((each for each in freed if loss(each) < loss(x)), x)
    return InnerResult(x, history=history, subgradients=subgradients)


@dataclass(frozen=True)
class _Plan:
    """What the next call is to do.

    Attributes
    ----------
    n_rows : int
        The most rows to form a matrix from.
    curvature, pairs
        A model that still serves, in place of a new matrix.
    earlier : ndarray, optional
        The last matrix. A majoriser overrates the columns that W has, so the weights creep, and
        extrapolating them crosses a plateau in fewer matrices.
    rough : bool
        Whether x is a start, which may be so far off that a rough matrix does as well as any.
    end, tol
        Where the last descent converged, and to what tolerance.
    """

    n_rows: int
    curvature: Curvature | None = None
    pairs: Pairs | None = None
    earlier: Array | None = None
    rough: bool = False
    end: Array | float = math.nan
    tol: float = math.inf

    @classmethod
    def first(cls, matrix: LazyMatrix) -> "_Plan":
        rough = _has_many_rows(matrix) and matrix.n_rows <= affordable_rows(matrix)
        return cls(_ROUGH_ROWS * matrix.size if rough else affordable_rows(matrix), rough=rough)


def _has_many_rows(matrix: LazyMatrix) -> bool:
    return not is_cheap(matrix) and matrix.n_rows >= _MANY_ROWS * matrix.size


def _rescaled_objective(subproblem: Subproblem) -> Smooth:
    """The ratio, with the value and slope of the subproblem at x. Its λ never goes out of date."""
    if own := own_smooth(subproblem, _SMOOTHING):
        return own
    ratio = subproblem.objective.smoothed(subproblem.x, _SMOOTHING)
    weight = subproblem._surrogate.weight
    start = ratio.value_at(subproblem.x)
    return Smooth(
        value=lambda x: weight * (ratio.value_at(x) - start),
        gradient=lambda x: weight * ratio.gradient_at(x),
        domain=subproblem.domain,
    )


def _is_quadratic(subproblem: Subproblem) -> bool:
    """Whether the majoriser is the subproblem itself."""
    return all(isinstance(term, Quadratic | SquaredL2) for _, term in subproblem.terms.terms)


def _is_rayleigh(subproblem: Subproblem, matrix: LazyMatrix) -> bool:
    """Whether the subproblem is x'(A + B)x for a unit vector, so that only its sign matters."""
    terms, x = subproblem.terms, subproblem.x
    pair = len(terms.terms) == len(matrix.matrices) == 2 and not terms.constant
    return pair and _is_quadratic(subproblem) and subproblem.domain.orthonormal and x.size == len(x)


def _generalised_eigenvector(subproblem: Subproblem, matrix: LazyMatrix) -> InnerResult:
    A, B = (LazyMatrix(matrix.size, matrices=(part,)).toarray() for part in matrix.matrices)
    x = subproblem.x
    if not (subproblem.memory and is_lowest(A, B)):
        x = lowest_directions(A, B, 1).reshape(x.shape)
    return InnerResult(x, history=[subproblem.value(x)], memory=True)


def _matrix_free(subproblem: Subproblem, matrix: LazyMatrix) -> InnerResult:
    """Lower the majoriser by products alone."""
    W, exact = as_columns(subproblem.x), _is_quadratic(subproblem)
    units, momentum = subproblem.memory or (1.0, W[:, :0])
    if not subproblem.memory and _is_rayleigh(subproblem, matrix):
        units = estimated_units(
            lambda V: np.hstack([weight * (M @ V) for weight, M in matrix.matrices]), len(W)
        )
    length = norm(units * W) / norm(W)
    units = units / length

    def multiply(V: Array) -> Array:
        return matrix @ (V / units) / units

    W = units * W
    start, history = inner(W, multiply(W)), [0.0]
    enough = _NO_PROGRESS * subproblem.tol * subproblem.scale
    steps = islice(lobpcg(multiply, W, momentum), _EXACT_STEPS if exact else _MAJORISER_STEPS)
    for W, momentum, trace in steps:  # noqa: B007
        history.append(trace - start)
        gain = history[-2] - history[-1]
        if gain <= max(enough, -_NO_PROGRESS * history[-1]) or subproblem.out_of_time():
            break
    if exact and -history[-1] <= subproblem.tol * subproblem.scale:
        W = with_missed_direction(multiply, W, subproblem.tol * subproblem.scale)
    x = W / units
    x = (x * (norm(W) / norm(x))).reshape(subproblem.x.shape)
    return InnerResult(x, history=history[1:], memory=(units, momentum))


class _Subspaces(Space):
    """Row penalties ignore rotations within the subspace, so only turns out of it count."""

    preconditioned = True

    def __init__(self, domain: Domain, curvature: Curvature, weight: float = 1.0) -> None:
        super().__init__(math.sqrt(curvature.lowest.shape[1]))  # the norm of W
        self._domain, self._curvature, self._weight = domain, curvature, weight

    def face(self, x: Array, gradient: Array) -> Face:
        horizontal = partial(orthogonal_part, basis=as_columns(x))
        return Face(
            horizontal(gradient),
            lambda v: self._weight * self._curvature.precondition(x, v),
            horizontal,
        )

    def move(self, x: Array, step: Array) -> tuple[Array, Array]:
        moved = self._domain.retract(x, step)
        return moved, moved - x


class _HeldSubspaces(_Subspaces):
    def __init__(self, domain: Domain, curvature: Curvature, rows: Vanished) -> None:
        super().__init__(domain, curvature)
        self._rows = rows

    def face(self, x: Array, gradient: Array) -> Face:
        free, along = super().face(x, gradient), self._rows.along
        return Face(along(free.slope), lambda v: along(free.steepest(v)), free.transport)

    def move(self, x: Array, step: Array) -> tuple[Array, Array]:
        moved = self._rows.held(x + step)
        return moved, moved - x
