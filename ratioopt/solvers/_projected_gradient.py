"""Quasi-Newton steps that stay feasible."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from ratioopt._core.arrays import Array
from ratioopt._core.inputs import as_count
from ratioopt._numerics.lbfgs import LONG_MEMORY, lbfgs, new_pairs
from ratioopt._numerics.line_search import Position
from ratioopt.domains import Constrained, Domain
from ratioopt.domains._geometry import Geometry
from ratioopt.forms import Smooth, Subproblem
from ratioopt.forms._hand_written import own_smooth
from ratioopt.registry import solvers
from ratioopt.solvers._base import InnerResult, Solver

_NEGLIGIBLE = 1e-3  # of `tol`: a step that promises less is not taken
# A run ends once its last few steps gain this share of all, so that the driver can judge it.
_SLOWED, _LAST_STEPS = 1e-3, 3
# Units are measured again after this many of them are covered, or the ratio changes by this factor.
_MOVED, _TOO_FAR = 1.0, 30.0
_RESCALE = 4  # points of a path between rescalings; each step can come ten times nearer a limit


@solvers.register("projected_gradient")
@dataclass(frozen=True, kw_only=True)
class ProjectedGradient(Solver):
    r"""Projected L-BFGS steps with a line search, for differentiable problems on any domain.

    Each variable is measured in its own unit, and those on a limit are held there while the
    gradient presses on them. It lowers $(f - \lambda g) / g$, which has the sign of the subproblem
    but still shows a gain where g is tiny. The problem is evaluated at feasible points only.
    Where it is singular on a limit, as a logarithm is, the units shrink toward that limit.

    Parameters
    ----------
    max_steps : int
        Steps for each λ.
    """

    max_steps: int = 30

    def __post_init__(self) -> None:
        as_count(self.max_steps, "max_steps")

    def obstacle(self, subproblem: Subproblem) -> str | None:
        if subproblem.domain.discrete:
            return f"{subproblem.domain} is discrete"
        if isinstance(subproblem.domain, Constrained):
            return "each projection on a Constrained domain would take a solver"
        return None if subproblem.differentiable else "a term has kinks, so it has no gradient"

    def minimise(self, subproblem: Subproblem) -> InnerResult:
        form, weight = own_smooth(subproblem, 0.0), 1.0
        if form is None:
            objective, weight = subproblem.objective, subproblem._surrogate.weight
            form = Smooth(
                value=objective.value_at, gradient=objective.gradient_at, domain=subproblem.domain
            )
        units, stale, singular, pairs = subproblem.memory or (
            None,
            True,
            False,
            new_pairs(LONG_MEMORY),
        )
        if stale or units is None:
            units, earlier = subproblem.units(units), units
            if earlier is not None and np.abs(np.log(units / earlier)).max() > np.log(_TOO_FAR):
                pairs.clear()
        geometry, size = form.domain._geometry(units), subproblem.scale / weight
        enough = _NEGLIGIBLE * subproblem.tol * size
        descend = partial(lbfgs, form.value, form.gradient, enough=enough, pairs=pairs)
        x = subproblem.x
        path = _rescaling(descend, x, geometry, form.domain) if singular else descend(x, geometry)
        here = start = next(path)
        gains, moved = [0.0], 0.0
        for here in islice(path, self.max_steps):
            gains.append(start.value - here.value)
            moved = max(geometry.length(here.x - start.x) / np.sqrt(units.size), gains[-1] / size)
            slowed = gains[-1] - gains[-1 - _LAST_STEPS :][0] < _SLOWED * gains[-1]
            shrunk = _TOO_FAR * abs(here.value) < abs(start.value)
            if slowed or shrunk or moved > _TOO_FAR or subproblem.out_of_time():
                break
        stale = moved > _MOVED / 2
        history = [-weight * gain for gain in gains[1:]]
        memory = units, stale, singular or geometry.singular, pairs
        return InnerResult(here.x, history=history, memory=memory)


def _rescaling(
    descend: Callable[[Array, Geometry], Iterator[Position]],
    x: Array,
    geometry: Geometry,
    domain: Domain,
) -> Iterator[Position]:
    """A descent whose units follow the distances to limits on which the problem is singular."""
    yield next(descend(x, geometry))
    while True:
        before = x
        for here in islice(descend(x, domain._geometry(geometry.interior_units(x))), 1, _RESCALE):
            x = here.x
            yield here
        if x is before:
            return
