"""Riemannian optimisation of the smooth form."""

from dataclasses import dataclass

from ratioopt._core.arrays import Array, as_columns
from ratioopt._core.inputs import as_choice, as_count, as_positive
from ratioopt._core.tolerances import DENSE_LIMIT
from ratioopt.domains import Constrained, SmoothDomain
from ratioopt.forms import Subproblem
from ratioopt.forms._curvature import Curvature
from ratioopt.forms._hand_written import own_smooth
from ratioopt.forms._majoriser import derive_majoriser
from ratioopt.registry import solvers
from ratioopt.solvers._base import InnerResult, Solver

_LEAST_SMOOTHING = 1e-9  # below it, a smoothed slope is rounding
_SHARPENING = 5.0  # of the smoothing, once it limits the gain
_SOLVED = 0.1  # a run that gains under this share of the smoothing's error has solved its form


@solvers.register("manifold")
@dataclass(frozen=True, kw_only=True)
class Manifold(Solver):
    """Run a pymanopt optimiser on the smooth form, with the smoothing driven toward zero.

    Each variable is measured in its own unit. Where the terms have a quadratic majoriser on
    `Sphere` or `Stiefel`, its eigenvalues precondition the steps instead, as in `Reweighted`, which
    takes a p x p decomposition for each λ.

    Parameters
    ----------
    method : {"conjugate_gradient", "steepest_descent", "trust_regions"}
        Trust regions take their Hessian from differences of the gradient.
    max_steps : int
        Steps of the optimiser for each λ.
    smoothing : float
        The first width over which kinks are rounded off, relative to each term's size.
    """

    method: str = "conjugate_gradient"
    max_steps: int = 30
    smoothing: float = 1e-2

    def __post_init__(self) -> None:
        as_choice(
            self.method, "method", ["conjugate_gradient", "steepest_descent", "trust_regions"]
        )
        as_count(self.max_steps, "max_steps")
        as_positive(self.smoothing, "smoothing")

    def obstacle(self, subproblem: Subproblem) -> str | None:
        domain = (own_smooth(subproblem, self.smoothing) or subproblem).domain
        if isinstance(domain, Constrained):
            return "pymanopt takes no constraints besides its manifold's"
        return None if isinstance(domain, SmoothDomain) else f"{domain} is not a smooth manifold"

    def minimise(self, subproblem: Subproblem) -> InnerResult:
        from ratioopt.solvers._pymanopt import optimise  # pymanopt imports torch, if there is one

        subproblem = subproblem._for_gradients()
        # The smoothed minimiser may be worse in truth, so the path goes on from itself.
        x, smoothing = subproblem.memory or (subproblem.x, self.smoothing)
        form = subproblem.smooth(smoothing)
        if form.domain is subproblem.domain and form.value(subproblem.x) < form.value(x):
            x = subproblem.x
        before, enough = form.value(x), subproblem.tol * subproblem.scale
        own = form.domain is subproblem.domain
        curvature = _curvature(subproblem, x, smoothing) if own else None
        # The majoriser knows the units already, and too many columns make them costly.
        alike = form.domain.orthonormal and (curvature or not own or len(x) > DENSE_LIMIT)
        units = None if alike else subproblem._units
        precondition = curvature.precondition if curvature else None
        x, history = optimise(self.method, form, x, subproblem, self.max_steps, units, precondition)
        after = form.value(x)
        bias = abs(after - subproblem.value(x))
        solved = before - after <= max(enough, _SOLVED * bias)
        settled = solved and (bias <= enough or smoothing <= _LEAST_SMOOTHING)
        if (solved and not settled) or before - after <= bias:
            smoothing = max(smoothing / _SHARPENING, _LEAST_SMOOTHING)
        return InnerResult(x, history=history, memory=(x, smoothing), settled=settled)


def _curvature(subproblem: Subproblem, x: Array, smoothing: float) -> Curvature | None:
    if not subproblem.domain.orthonormal or len(x) > DENSE_LIMIT:
        return None
    form = derive_majoriser(subproblem.terms, x, smoothing)
    if isinstance(form, str) or form.quadratic is None or form.linear is not None:
        return None
    return Curvature(form.quadratic, as_columns(x).shape[1])
