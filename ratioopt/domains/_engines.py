"""SciPy's constrained optimisers on `Constraints`, with variables and rows scaled to about 1."""

import warnings
from collections.abc import Callable
from typing import Literal

import numpy as np
from scipy import sparse

from ratioopt._core.arrays import Array, finite_slope, norm
from ratioopt._core.clock import out_of_time
from ratioopt._core.errors import ProblemError
from ratioopt._numerics.linalg import dense
from ratioopt.domains._constraints import Constraints

Method = Literal["SLSQP", "trust-constr"]

# Stands in for a value that is undefined outside the set, so that the line search steps back.
_UNDEFINED = 1e10
_DEPENDENT = 1e-10  # an equation this near to the span of others would make SLSQP give up


class _Stop(Exception):
    """The time is up, or the gradient is undefined."""


def local_path(
    constraints: Constraints,
    value: Callable[[Array], float],
    gradient: Callable[[Array], Array],
    start: Array,
    units: Array,
    *,
    enough: float,
    max_steps: int,
    method: Method = "SLSQP",
) -> list[Array]:
    """The iterates from `start` toward a local minimum. They need not be feasible."""
    from scipy.optimize import Bounds, NonlinearConstraint, minimize

    def point(u: Array) -> Array:
        return constraints.clip(start + units * u)

    (low, high), first = constraints.sides, constraints.jacobian(start, units) * units
    lengths = np.sqrt((first * first).sum(axis=1))
    lengths = np.where(lengths > 0, lengths, np.abs(constraints.values(start)) + (lengths == 0))
    size = norm(units * finite_slope(gradient(start))) or 1.0
    rows = 1 / lengths[:, None]

    def loss(u: Array) -> float:
        try:
            return min(value(point(u)) / size, _UNDEFINED)
        except ProblemError:
            return _UNDEFINED

    def slope(u: Array) -> Array:
        try:
            return units * finite_slope(gradient(point(u))) / size
        except ProblemError as error:
            raise _Stop from error

    def values(u: Array) -> Array:
        return constraints.values(point(u)) / lengths

    def jacobian(u: Array) -> Array | sparse.csr_array:
        if not constraints.nonlinear:
            return fixed
        key = u.tobytes()  # SLSQP asks twice, for the equations and for the inequalities
        if key not in latest:
            latest.clear()
            latest[key] = constraints.jacobian(point(u), units) * units * rows
        return latest[key]

    def note(u: Array, *_: object) -> None:
        path.append(point(u))
        if out_of_time():
            raise _Stop

    path, fixed, low, high = [start], first * rows, low / lengths, high / lengths
    latest: dict[bytes, Array | sparse.csr_array] = {}
    options: dict[str, float] = {"maxiter": max_steps}
    if method == "SLSQP":
        options["ftol"] = enough / size
        stated = _for_slsqp(values, lambda u: dense(jacobian(u)), dense(fixed), low, high)
    else:
        options |= {
            "gtol": np.sqrt(enough / size) / 1e3,
            "barrier_tol": enough / size,
            "xtol": 1e-14,
        }
        stated = [NonlinearConstraint(values, low, high, jacobian)] * bool(len(low))
    limits = Bounds((constraints.lower - start) / units, (constraints.upper - start) / units)
    with warnings.catch_warnings():  # about steps that it clips, and updates that it skips
        warnings.filterwarnings("ignore", module=r"scipy\.optimize|ratioopt\.domains\._engines")
        try:
            found = minimize(
                loss,
                np.zeros(len(start)),
                jac=slope,
                method=method,
                bounds=limits,
                constraints=stated,
                callback=note,
                options=options,
            )
            path.append(point(found.x))
        except _Stop:
            pass
    return [v for v in path if np.isfinite(v).all()]


def _for_slsqp(
    values: Callable[[Array], Array],
    jacobian: Callable[[Array], Array],
    first: Array,
    low: Array,
    high: Array,
) -> list[dict[str, object]]:
    from scipy.linalg import qr

    (equal,), (above,), (below,) = map(
        np.nonzero, (low == high, (low < high) & (low > -np.inf), (low < high) & (high < np.inf))
    )
    if len(equal) > 1:
        R, order = qr(first[equal].T, mode="r", pivoting=True)
        equal = equal[order[: np.count_nonzero(np.abs(R.diagonal()) > _DEPENDENT)]]

    def stated(kind: str, index: Array, signs: Array, limits: Array) -> dict[str, object]:
        def slack(u: Array) -> Array:  # fmax takes NaN to its other argument
            return np.minimum(np.fmax(signs * (values(u)[index] - limits), -_UNDEFINED), _UNDEFINED)

        return {"type": kind, "fun": slack, "jac": lambda u: signs[:, None] * jacobian(u)[index]}

    signs = np.repeat([1.0, -1.0], [len(above), len(below)])
    kinds = [
        ("eq", equal, np.ones(len(equal)), low[equal]),
        ("ineq", np.concatenate([above, below]), signs, np.concatenate([low[above], high[below]])),
    ]
    return [stated(*kind) for kind in kinds if len(kind[1])]
