"""The smooth form: a value and a gradient."""

from collections.abc import Callable
from dataclasses import dataclass

from ratioopt._core.arrays import Array, finite_slope, norm
from ratioopt.domains import Domain
from ratioopt.terms import Sum

_FARTHEST = 1e30  # a distance whose fourth power does not yet overflow


@dataclass(frozen=True, kw_only=True)
class Smooth:
    """A differentiable stand-in for the subproblem.

    Attributes
    ----------
    value, gradient : callable
        Functions of x. The gradient is the Euclidean one, in the shape of x.
    domain : Domain
        Where to minimise. A hand-written form may relax the problem's domain; the driver
        projects each answer back.
    """

    value: Callable[[Array], float]
    gradient: Callable[[Array], Array]
    domain: Domain


def derive_smooth(objective: Sum, domain: Domain, x: Array, smoothing: float) -> Smooth:
    """Round off each kink, over a width of `smoothing` times its term's size at x."""
    smoothed = objective.smoothed(x, smoothing)
    return Smooth(value=smoothed.value_at, gradient=smoothed.gradient_at, domain=domain)


def with_proximal_term(form: Smooth, centre: Array, axes: Array, scale: float) -> Smooth:
    """Bound a subproblem below. On an open domain it may be unbounded although the ratio is not.

    The term is zero within the ellipsoid with these `axes`, so it never slows convergence, and
    quartic outside, so it outgrows any quadratic.
    """
    weight = scale + norm(axes * finite_slope(form.gradient(centre)))

    def value(x: Array) -> float:
        excess = min(max(norm((x - centre) / axes) - 1, 0.0), _FARTHEST)
        return form.value(x) + weight * excess**4

    def gradient(x: Array) -> Array:
        distance = max(norm(away := (x - centre) / axes), 1.0)
        slope = 4 * weight * min(distance - 1, _FARTHEST) ** 3
        return form.gradient(x) + slope / distance * away / axes

    return Smooth(value=value, gradient=gradient, domain=form.domain)
