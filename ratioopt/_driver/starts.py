"""The points that descents begin at."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from ratioopt._check.resolution import is_noise
from ratioopt._core.arrays import EPS, Array
from ratioopt._core.errors import ProblemError
from ratioopt._core.tolerances import ZERO_DENOMINATOR
from ratioopt._numerics.lbfgs import lbfgs
from ratioopt._objectives import Objective, Point
from ratioopt.domains import Affine, Box, Constrained
from ratioopt.domains._geometry import Geometry
from ratioopt.forms import Subproblem
from ratioopt.forms._surrogate import Surrogate
from ratioopt.solvers import Convex, SciPy
from ratioopt.terms._quotient import Quotient
from ratioopt.terms._sparsity import relaxed

_SHRINKING = 1e-3 ** np.arange(6)  # of a random point at which the ratio overflows
_INWARD, _RESCALINGS = 1e-2, 8  # each step toward the origin, and enough of them for any unit
_FAR_BETTER = 1.0  # a point is passed over only for one that is better by this share of its ratio
_CENTRED, _CENTRING_STEPS = 1e-12, 40  # a start needs to be near, not exact
_DRAWS = 5  # of a random start, while the ratio is undefined there
_SPREAD = 3.0  # in units, of the starts around the first
_VERTICES = 300  # evaluations, which cost about as much as two descents
_SHARES_ON = 0.0, 1.0, 0.5, 0.5, 0.5, 0.5  # of the variables, at the vertices that flips begin at


def usable_starts(objective: Objective, starts: Iterable[Array]) -> list[Point]:
    """The starts at which the ratio is defined, of which there must be one."""
    name, starts = objective.model.name, list(starts)
    if not starts:
        raise ProblemError(f"{name}.starts gave no point.")
    try:
        points = [objective.evaluate(x, zero=math.inf) for x in starts]
        # Only beside the other starts can a negative denominator be told from rounding.
        largest = max((point.denominator for point in points if point.loss < math.inf), default=0)
        for point in points:
            if point.denominator == 0:
                objective.evaluate(point.x, zero=ZERO_DENOMINATOR * largest)
    except ProblemError as error:
        error.args = (f"In iteration 0, at the start: {error}",)
        raise
    if usable := [point for point in points if point.loss < math.inf]:
        return usable
    raise ProblemError(
        f"In iteration 0, at the start: {name}.numerator is {points[-1].numerator:g} and "
        f"{name}.denominator is {points[-1].denominator:g}. Both must be finite and the "
        "denominator positive. Pass an x0 where they are."
    )


def own_starts(objective: Objective, rng: np.random.Generator) -> Iterable[Array]:
    """The problem's starts, or else good ones for its domain."""
    model, domain = objective.model, objective.domain
    if "starts" in model.hooks or domain.orthonormal:
        return model.starts(rng)
    if isinstance(domain, Constrained):
        with suppress(ProblemError):  # a random point would take a solver
            centre = objective.evaluate(domain._centre)
            if is_usable(objective, centre) and (model.engine or objective.has_one_optimum(centre)):
                return [centre.x]
    for _ in range(_DRAWS):
        starts = [to_scale(objective, x) for x in model.starts(rng)]
        with suppress(ProblemError):  # it is reported when the start is evaluated
            if not is_usable(objective, objective.evaluate(starts[0], zero=math.inf)):
                continue
        break
    if isinstance(domain, Constrained | Affine):
        with suppress(ProblemError):
            return [_least_numerator(objective, objective.evaluate(starts[0]))]
    return starts


def is_usable(objective: Objective, point: Point, other: Point | None = None) -> bool:
    """Whether its ratio is defined, and is no noise, as may show beside an `other` point."""
    return point.loss < math.inf and not is_noise(objective, point, start=other)


def _least_numerator(objective: Objective, point: Point) -> Array:
    """Dinkelbach's own start, from λ = 0, for a kinked convex cost. Otherwise the point itself.

    For l1 / l2 it is the solution of least l1 norm, from which far better minima are reached.
    """
    ratio = objective.surrogate(point).objective if 0 < point.loss < math.inf else None
    if not isinstance(ratio, Quotient):
        return point.x
    if (cost := relaxed(ratio.numerator)).differentiable or cost.curvature != "convex":
        return point.x
    terms = (cost - cost.value_at(point.x)).expanded()
    surrogate = Surrogate(terms, cost, point.denominator, (cost,))
    subproblem = objective.subproblem(point, surrogate)
    solver = next((each for each in (Convex(), SciPy()) if not each.obstacle(subproblem)), None)
    x = point.x if solver is None else solver.minimise(subproblem).x
    return x if objective.evaluate(x).beats(point) else point.x


def to_scale(objective: Objective, x: Array) -> Array:
    """A random point knows nothing of the units, so draw it toward the origin where that is better.

    There it is in no variable's unit far out, as a 1 is for a variable of size 1e-6.
    """
    domain = objective.domain
    if domain.discrete or objective.model.engine:
        return x
    for factor in _SHRINKING[: 1 if domain.compact or not domain.projects else None]:
        with suppress(ProblemError):
            if (point := objective.evaluate(factor * x)).loss < math.inf:
                break
    else:
        return x
    inward = [point]
    with suppress(ProblemError):
        # Only the units' proportions count here, which the domain's size must not level.
        subproblem = replace(objective.surrogate(point), _unit=EPS * abs(point.ratio))
        geometry = domain._geometry(subproblem.units(rough=True))
        for x in (inward[-1].x for _ in range(_RESCALINGS)):
            x = geometry.move(x, (_INWARD - 1) * x)[0]
            if isinstance(domain, Constrained) and domain.violation(x):  # it would take a solver
                break
            if not is_usable(objective, point := objective.evaluate(x), inward[0]):
                break
            inward.append(point)
    least = min(each.loss for each in inward)
    return next(each.x for each in inward if each.loss <= least + _FAR_BETTER * abs(least))


def further_starts(objective: Objective, first: Point, rng: np.random.Generator) -> Iterator[Array]:
    """Points without end. An open domain has no size, so there the units spread every other."""
    domain, subproblem = objective.domain, objective.surrogate(first)
    if domain.orthonormal or domain.discrete:
        while True:
            yield domain.random(rng)
    if isinstance(domain, Box) and domain.compact:
        yield _best_vertex(objective, domain, rng)
    geometry, centres = domain._geometry(np.ones(domain.shape)), [first.x]
    with suppress(ArithmeticError, ValueError):  # a user's projection may have none of the origin
        geometry = domain._geometry(subproblem.units())
        yield (origin := geometry.move(first.x, -first.x)[0])
        centres.append(origin)
        if not domain.compact:
            yield _centre(subproblem, geometry)
    for centre in cycle(centres):
        yield domain.random(rng)
        if not domain.compact:
            yield geometry.move(
                centre, _SPREAD * geometry.units * rng.standard_normal(centre.shape)
            )[0]


def near_the_origin(objective: Objective) -> Iterator[Point]:
    """A second start, since a descent can stall far out at a loose limit, where all is level."""
    if isinstance(domain := objective.domain, Constrained) and domain.convex:
        with suppress(ProblemError):
            v = domain._nearest(np.zeros(domain.shape).ravel(), domain._constraint_data.units)
            point = None if v is None else objective.evaluate(v.reshape(domain.shape))
            if point and is_usable(objective, point):
                yield point


def _best_vertex(objective: Objective, box: Box, rng: np.random.Generator) -> Array:
    """The best that single flips reach from a few vertices.

    Where each variable is best on or off, every vertex may be a local optimum with a tiny basin.
    """
    losses: dict[bytes, float] = {}

    def loss(is_on: Array) -> float:
        if (key := is_on.tobytes()) not in losses and len(losses) < _VERTICES:
            losses[key] = math.inf
            with suppress(ProblemError):
                losses[key] = objective.evaluate(np.where(is_on, box.upper, box.lower)).loss
        return losses.get(key, math.inf)

    flips, ends = np.eye(box.lower.size, dtype=bool).reshape(-1, *box.shape), []
    for share in _SHARES_ON:
        is_on = rng.random(box.shape) < share
        while loss(is_on) > loss(flipped := min(is_on ^ flips, key=loss)):
            is_on = flipped
        ends.append(is_on)
    return np.where(min(ends, key=loss), box.upper, box.lower)


def _centre(subproblem: Subproblem, geometry: Geometry) -> Array:
    """Where the ratio's parts are smallest. From far off, the ratio barely slopes that way."""
    parts = subproblem._surrogate.parts

    def size(x: Array) -> float:
        return math.hypot(*(part.value_at(x) for part in parts))

    def slope(x: Array) -> Array:
        return np.sum([part.value_at(x) * part.gradient_at(x) for part in parts], axis=0) / size(x)

    path = lbfgs(size, slope, subproblem.x, geometry, enough=_CENTRED * size(subproblem.x))
    return list(islice(path, _CENTRING_STEPS))[-1].x
