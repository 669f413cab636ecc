"""From a programme to its minimiser, with a proved bound and the multipliers that prove it."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from ratioopt._conic import engines
from ratioopt._conic.continuous import solve_form
from ratioopt._conic.engines import Outcome
from ratioopt._conic.expression import Expression
from ratioopt._conic.form import Form, Multipliers
from ratioopt._conic.integer import solve_integer
from ratioopt._conic.programme import Programme
from ratioopt._conic.scaling import Scaling, natural_units, power_of_two, widths_of
from ratioopt._core.arrays import EPS, Array

_DUAL_RESIDUAL = 1e-8  # a scaled proximal step that leaves more has not been found
_OF_THE_START = 1e-4  # the share of a start's ratio below which a gap is left to the next solve


@dataclass(frozen=True)
class Solution:
    """What `minimise` found.

    Attributes
    ----------
    x : ndarray or None
        The last iterate, in the shape of the programme's point. It may be slightly infeasible.
    units : ndarray
        The scale of each entry of x, to which its error is relative.
    lower : float
        A proved lower bound on the minimum.
    direction : ndarray or None
        In place of x, for a ratio that is least far along this direction.
    multipliers : dict
        For each named constraint, the derivative of the minimum by its limits. For a ratio, that
        of the numerator less `lower` times the denominator.
    """

    outcome: Outcome
    x: Array | None
    units: Array
    lower: float = -math.inf
    direction: Array | None = None
    multipliers: Multipliers = field(default_factory=dict)

    def times(self, factor: float) -> "Solution":
        """With the multipliers of an objective that is `factor` times as large."""
        return replace(self, multipliers={k: factor * v for k, v in self.multipliers.items()})


def minimise(
    programme: Programme,
    objective: Expression,
    *,
    over: Expression | None = None,
    affine: bool = False,
    centred: bool = False,
    units: Array | None = None,
    engine: str = "auto",
) -> Solution:
    """Minimise `objective`, or its ratio to `over`, which is about 1 at the current point.

    A ratio takes one solve, after Charnes and Cooper's change of variables. `over` may be any lower
    estimate of the denominator if the objective is nonnegative, and must be `affine` if not.
    A `centred` solve measures the variables from the current point, and so refines it. `units`
    are those of x, where the objective does not show them.
    """
    form, n = Form.of(programme, objective, over, affine), programme.point.size
    if is_integer := programme.integer.any():
        integer = np.append(programme.integer, np.zeros(form.width - n, dtype=bool))
        found = solve_integer(form, integer, programme.scale, engine)
    else:
        centred = centred and not np.isnan(programme.current).any()
        size = programme.scale if over is None else _OF_THE_START
        scaling = _first_scaling(form, programme, centred, centred, units)
        found = solve_form(scaling, np.nan_to_num(programme.current), size, engine)
    u, units = (each[:n].reshape(programme.point.shape) for each in (found.u, found.units))
    solution = Solution(found.outcome, None, units, found.lower)
    if not is_integer and math.isfinite(found.lower):
        solution = replace(solution, multipliers=form.multipliers(found.z))
    if not np.isfinite(u).all():
        return solution
    return replace(solution, x=u / found.t) if found.t else replace(solution, direction=u)


def proximal_step(programme: Programme, objective: Expression, units: Array) -> Solution:
    """Minimise `objective` plus half the squared distance of x from the point, in `units`."""
    form, point, units = Form.of(programme, objective), programme.point, units.ravel()
    scaling, n = _first_scaling(form, programme, True, False, units), point.size
    scaling.factors[-1] = 1.0
    standard, shares = scaling.apply(), scaling.units[:n] / units
    curvatures, c = np.zeros(form.width), standard.c.copy()
    curvatures[:n] = shares**2
    c[:n] += shares * (scaling.origin[:n] - point.ravel()) / units
    size = max(np.abs(c).max(), curvatures.max())
    P = sparse.diags_array(curvatures / size, format="csc")
    answer = engines.run(replace(standard, c=c / size, P=P), "clarabel")
    residual = np.abs(c / size + P @ answer.v - answer.z @ standard.A).max()
    solved = residual <= _DUAL_RESIDUAL + 100 * EPS * np.abs(answer.z).max(initial=0.0)
    u, _, z = scaling.invert(answer)
    return Solution(
        "failed" if answer.outcome == "solved" and not solved else answer.outcome,
        u[:n].reshape(point.shape) if answer.outcome == "solved" and np.isfinite(u).all() else None,
        scaling.units[:n].reshape(point.shape),
        multipliers=form.multipliers(size * z),
    )


def _first_scaling(
    form: Form, programme: Programme, shifted: bool, refining: bool, given: Array | None
) -> Scaling:
    """Its units are the distances from its origin to the minimiser, as far as the data show."""
    (units, size), z, n = natural_units(form), form.z, programme.point.size
    current, last = np.nan_to_num(programme.current), z.rows == len(z) - 1
    origin = current * shifted
    origin[:n] = origin[:n].clip(programme.lower, programme.upper)
    if given is not None:
        size = float(np.median(given.ravel() / units[:n]))
    elif refining and last.any():
        size = programme.scale / np.abs(z.values[last] * units[z.columns[last]]).max()
    units = units * (size or np.abs((current - origin) / units).max() or 1.0)
    units[:n] = units[:n] if given is None else given.ravel()
    units[:n] = np.minimum(units[:n], widths_of(programme.lower, programme.upper))
    return Scaling(form, origin, power_of_two(units))
