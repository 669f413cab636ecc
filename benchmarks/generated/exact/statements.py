"""A model as a user would hand it to ratioopt. Every float is passed on unchanged."""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint

from benchmarks.generated.case import InTerms
from benchmarks.generated.exact.model import Function, Model
from ratioopt import RatioProblem, WorstRatio, terms
from ratioopt.domains import Box, Constrained, Euclidean
from ratioopt.problems import CvxpyRatio, LinearFractional


class Style(NamedTuple):
    """How limits and rows are written, which does not change the problem."""

    limits: str
    rows: str


class Statement(NamedTuple):
    """`point` turns ``result.x`` into a vector in the model's order."""

    problem: RatioProblem
    point: Callable[[Any], np.ndarray] = np.asarray


ROWS = {"dense rows": 2, "sparse rows": 2, "rows one by one": 1}
LIMITS = {"Box": 3, "Bounds": 2, "Box and Bounds": 1}
CVXPY_LIMITS = {"nonneg": 2, "bounds": 2, "limits as constraints": 2, "scalar variables": 1}


class Worst(WorstRatio):
    def __init__(self, f, g, domain, sense: str) -> None:
        self.numerator, self.denominator, self.domain, self.sense = f, g, domain, sense


def _row_blocks(model: Model, style: Style, groups: list[np.ndarray]) -> list[tuple]:
    if style.rows == "rows one by one":
        groups = [np.array([i]) for group in groups for i in group]
    matrix = sparse.csr_array if style.rows == "sparse rows" else np.array
    return [(matrix(model.A[i]), model.lb[i], model.ub[i]) for i in groups if len(i)]


def _stacked(functions: tuple[Function, ...]) -> tuple[np.ndarray, np.ndarray]:
    return np.array([f.c for f in functions]), np.array([f.constant for f in functions])


def _in_terms(f: Function):
    total = terms.Dot(f.c) + f.constant
    for k in f.kinks:
        total = total + k.weight * getattr(terms, k.penalty)(terms.Linear(k.B, offset=k.offset))
    return total


def on_constrained(model: Model, style: Style) -> Statement:
    blocks = _row_blocks(model, style, [np.arange(len(model.A))])
    rows = [LinearConstraint(*block) for block in blocks]
    if style.limits == "Box":
        domain = Constrained(Box(model.lower, model.upper), rows)
    elif style.limits == "Bounds":
        domain = Constrained(Euclidean(model.n), [Bounds(model.lower, model.upper), *rows])
    else:
        domain = Constrained(Box(model.lower, np.inf), [*rows, Bounds(-np.inf, model.upper)])

    (f, g), *others = model.pairs
    if others:
        parts = map(_stacked, (model.numerators, model.denominators))
        return Statement(Worst(*(terms.Linear(C, offset=c) for C, c in parts), domain, model.sense))
    if f.kinks or g.kinks:
        return Statement(InTerms(_in_terms(f), _in_terms(g), domain, model.sense))
    constants = {"c0": f.constant, "d0": g.constant}
    return Statement(LinearFractional(f.c, g.c, domain, sense=model.sense, **constants))


def _variable(lower: np.ndarray, upper: np.ndarray, style: Style, whole: bool) -> tuple[Any, list]:
    """A cvxpy variable, and the constraints for the limits that its attributes leave out."""
    import cvxpy as cp

    n, kind = len(lower), {"integer": True} if whole else {}
    if whole and np.all((lower == 0) & (upper == 1)):
        return cp.Variable(n, boolean=True), []
    if style.limits == "bounds":
        return cp.Variable(n, bounds=[lower, upper], **kind), []
    if style.limits == "nonneg" and np.all(lower >= 0):
        x = cp.Variable(n, nonneg=True, **kind)
        return x, [x <= upper, *([x >= lower] if lower.any() else [])]
    if style.limits == "scalar variables":
        x = cp.Variable(**kind)
        return x, _between(x, lower[0], upper[0])
    x = cp.Variable(n, **kind)
    return x, [x >= lower, x <= upper]


def _between(z, lb, ub) -> list:
    """A side with no finite limit is left out. Other infinite limits are written as they are."""
    if np.all(lb == ub):
        return [z == ub]
    return [z >= lb] * bool(np.isfinite(lb).any()) + [z <= ub] * bool(np.isfinite(ub).any())


def _expression(functions: tuple[Function, ...], x, style: Style):
    import cvxpy as cp

    if len(functions) > 1:
        C, constants = _stacked(functions)
        return C @ x + constants
    if style.rows == "dense rows":
        atoms = {"L1": cp.norm1, "Hinge": lambda z: cp.sum(cp.pos(z)), "Max": cp.max}
    else:
        atoms = {
            "L1": lambda z: cp.sum(cp.abs(z)),
            "Hinge": lambda z: cp.sum(cp.maximum(z, 0)),
            "Max": lambda z: reduce(cp.maximum, (z[i] for i in range(z.size))),
        }
    (f,) = functions
    kinks = (k.weight * atoms[k.penalty](k.B @ x + k.offset) for k in f.kinks)
    return sum(kinks, f.c @ x + f.constant)


def in_cvxpy(model: Model, style: Style) -> Statement:
    import cvxpy as cp

    real = model.n - model.integers
    first = 1 if style.limits == "scalar variables" else max(real, 1)
    variables, constraints = [], []
    for block in np.split(np.arange(model.n), range(first, model.n)):
        variable, limits = _variable(
            model.lower[block], model.upper[block], style, block[0] >= real
        )
        variables.append(variable)
        constraints += limits
    x = variables[0] if len(variables) == 1 and variables[0].ndim else cp.hstack(variables)
    kinds = [model.lb == model.ub]
    if style.rows != "dense rows":  # only the dense style writes the infinite side of a row
        kinds += [np.isinf(model.lb), np.isinf(model.ub)]
    keys = 2 ** np.arange(len(kinds)) @ kinds
    groups = [np.flatnonzero(keys == key) for key in np.unique(keys)]
    for A, lb, ub in _row_blocks(model, style, groups):
        constraints += _between(A @ x, lb, ub)
    f, g = (_expression(part, x, style) for part in (model.numerators, model.denominators))
    problem = CvxpyRatio(f, g, constraints, sense=model.sense)

    def point(values) -> np.ndarray:
        values = values if len(variables) > 1 else [values]
        by_id = dict(zip((v.id for v in problem.variables), values, strict=True))
        return np.concatenate([np.ravel(by_id[v.id]) for v in variables])

    return Statement(problem, point)
