"""SciPy's constrained optimisers, for plain methods and nonlinear constraints."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ratioopt._conic import NoConicForm
from ratioopt._core.arrays import Array
from ratioopt._core.errors import ProblemError
from ratioopt._core.inputs import as_choice, as_count
from ratioopt._core.tolerances import SHORT_OF_A_POLE
from ratioopt.domains._constraints import Constraints
from ratioopt.domains._engines import local_path
from ratioopt.forms import Subproblem
from ratioopt.forms._local import Lifted, Lifting
from ratioopt.registry import solvers
from ratioopt.solvers._base import InnerResult, Solver
from ratioopt.terms import Max
from ratioopt.terms._tree import leaves

# Both keep a dense Hessian. A step of SLSQP also factorises it with the constraints, in n^3.
_MOST_VARIABLES, _MOST_FOR_SLSQP = 5000, 1500
_MOST_WITHOUT_CONSTRAINTS = 300  # beyond that, `compare` would spend nearly all its time here
_REGION = 10.0  # in units: how far one subproblem may go on a domain that is not compact
_TRIED = 6  # of the iterates, back from the last, to find one that is feasible and lower
_FINER = 1e-3  # of `tol`: SLSQP stops at its first small step, which may be an early one


@solvers.register("scipy")
@dataclass(frozen=True, kw_only=True)
class SciPy(Solver):
    """Give the whole subproblem, with the domain's constraints, to `scipy.optimize.minimize`.

    Each variable is scaled by its own unit. Kinked terms become smooth constraints on further
    variables. The problem may be evaluated where a linear or nonlinear constraint is violated, but
    never outside the limits on single variables.

    Parameters
    ----------
    method : {"auto", "SLSQP", "trust-constr"}
        "auto" takes SLSQP up to 1,500 variables.
    max_steps : int
        Steps for each λ.
    """

    method: Literal["auto", "SLSQP", "trust-constr"] = "auto"
    max_steps: int = 200

    def __post_init__(self) -> None:
        as_choice(self.method, "method", ["auto", "SLSQP", "trust-constr"])
        as_count(self.max_steps, "max_steps")

    def obstacle(self, subproblem: Subproblem) -> str | None:
        subproblem = subproblem._for_gradients()
        domain, needed = subproblem.domain, has_constraints(subproblem)
        if domain.orthonormal and not needed:
            return f"{domain} has no further constraints, and is better left to its own geometry"
        most = _MOST_VARIABLES if needed else _MOST_WITHOUT_CONSTRAINTS
        too_many = f"it needs more than {most:,} variables"
        if subproblem.x.size > most:
            return too_many
        if (data := subproblem._model.constraints) is None:
            return f"{subproblem.domain} does not state its constraints"
        kinked = (
            term for weight, term in subproblem.terms if not term.differentiable and weight > 0
        )
        if any(rows.shape[0] > most for term in kinked for rows in term._rows()):
            return too_many
        try:
            programme = Lifting(data, subproblem.x, np.ones(subproblem.x.shape), 1.0)
            programme.objective(subproblem.terms)
        except NoConicForm as error:
            return str(error)
        if not all(block.cone.is_second_order for block in programme.blocks if block.cone):
            return "a term needs a semidefinite programme"
        if data.integer.any():
            return "it takes no integers"
        return too_many if programme.width > most else None

    def minimise(self, subproblem: Subproblem) -> InnerResult:
        subproblem = subproblem._for_gradients()
        x, units, data = subproblem.x, subproblem.units(), subproblem._model.constraints
        assert data is not None
        programme = Lifting(data, x, units, subproblem.scale)
        if not subproblem.domain.compact:
            programme.hold_within(_REGION * np.maximum(units, np.abs(x)))
        lifted = programme.lifted(programme.objective(subproblem.terms))
        # A first step of many units can land where the method is lost. A shorter one is then tried.
        for shrinking in (1.0, 1e-2):
            path = self._path(replace(lifted, units=shrinking * lifted.units), subproblem)
            if (found := _last_lower(path, data, units.ravel(), subproblem)) is not None:
                return InnerResult(found[0], history=[found[1]])
        return InnerResult(x, history=[0.0])

    def _path(self, lifted: Lifted, subproblem: Subproblem) -> list[Array]:
        small = len(lifted.start) <= _MOST_FOR_SLSQP
        return local_path(
            lifted.constraints,
            lifted.value,
            lifted.gradient,
            lifted.start,
            lifted.units,
            enough=_FINER * subproblem.tol * subproblem.scale,
            max_steps=self.max_steps,
            method=("SLSQP" if small else "trust-constr") if self.method == "auto" else self.method,
        )


def has_constraints(subproblem: Subproblem) -> bool:
    """Whether there are constraints that no projection handles: the domain's, or a maximum's."""
    maxima = (sign > 0 and isinstance(term, Max) for sign, term in leaves(subproblem.terms))
    return subproblem._model.structure.constrained or any(maxima)


def _last_lower(
    path: list[Array], data: Constraints, units: Array, subproblem: Subproblem
) -> tuple[Array, float] | None:
    positions = np.unique(np.linspace(1, len(path) - 1, _TRIED, dtype=int))[::-1]
    start, fault = subproblem.x.ravel(), None
    for position in positions[positions < len(path)]:
        end = path[position][: len(units)]
        for trial in (end, start + SHORT_OF_A_POLE * (end - start)):
            if (v := data.restored(trial, units)) is None:
                break
            try:
                value, fault = subproblem.value(x := v.reshape(subproblem.x.shape)), None
            except ProblemError as error:  # perhaps only on a limit, as x log x is
                fault = error
                continue
            if value < 0:
                return x, value
            break
    if fault:
        raise fault
    return None
