"""Checks of proximal operators, projections, penalties and domains."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ratioopt._core.arrays import Array, from_stacked, inner, norm
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import as_rng
from ratioopt._numerics.differences import slope_mismatch
from ratioopt._numerics.linalg import real_form
from ratioopt.domains import Constrained, Domain, Euclidean, SmoothDomain
from ratioopt.domains._packing import Realified, packing_of
from ratioopt.domains._pymanopt import AnyManifold
from ratioopt.registry import projections, proximal
from ratioopt.terms import Penalty, RowPenalty
from ratioopt.testing._faults import SLOPE_TOLERANCE, Faults, report


def check_operator(
    operator: Any,
    *,
    penalty: Callable[[Array], float] | None = None,
    shape: tuple[int, ...] = (6, 3),
    rng: int | np.random.Generator | None = 0,
) -> None:
    """Test that a proximal operator or a projection solves its own minimisation.

    Parameters
    ----------
    operator : Penalty, Domain, callable or str
        A function, or its registered name, is a prox ``(v, step)`` if `penalty` is given, and
        otherwise a projection ``(v)``. A `RowPenalty` also has its weights tested, and a `Domain`
        its tangents and minimisers. A projection or a domain whose attribute ``approximate`` is
        true must give a point of its set, but not the nearest.
    penalty : callable, optional
        The function whose prox `operator` claims to be.
    shape : tuple of int
        The shape of the test inputs. A domain uses its own.
    rng : int, numpy.random.Generator or None
        The seed for random draws. None takes a fresh one.

    Raises
    ------
    CheckError
    """
    generator, name = as_rng(rng), getattr(operator, "__name__", str(operator))
    if isinstance(operator, Penalty):
        checks = penalty_checks(operator, shape, generator)
    elif isinstance(operator, Domain | AnyManifold):
        checks = domain_checks(packing_of(operator).domain, generator)
    elif penalty is not None:
        prox = operator if callable(operator) else proximal[operator]
        checks = [_prox_faults(name, prox, penalty, shape, generator)]
    elif isinstance(operator, str) and operator in proximal:
        raise InputError(
            f"{operator!r} is a prox. Pass the function that it is the prox of, as penalty=."
        )
    else:
        project = operator if callable(operator) else projections[operator]
        nearest = not getattr(project, "approximate", False)
        checks = [_projection_faults(name, project, shape, generator, nearest)]
    report(name, checks)


def penalty_checks(
    penalty: Penalty, shape: tuple[int, ...], rng: np.random.Generator
) -> list[Faults]:
    name = type(penalty).__name__
    checks = []
    if penalty.prox is not None:
        checks.append(_prox_faults(f"{name}.prox", penalty.prox, penalty.value, shape, rng))
        if penalty._own_curvature == "convex":
            checks.append(_convexity_faults(name, penalty.value, shape, rng))
    if isinstance(penalty, RowPenalty):
        checks.append(_weight_faults(name, penalty, shape[0], rng))
    return checks


def domain_checks(domain: Domain, rng: np.random.Generator) -> list[Faults]:
    if not domain.projects:
        return [_tangent_faults(domain, rng)] if isinstance(domain, SmoothDomain) else []
    checks = [_minimiser_faults(domain, rng)]
    # A discrete domain can only round, since its true projection is a combinatorial problem.
    # Under constraints that are not convex, it is only nearer than the points around it.
    local = isinstance(domain, Constrained) and not domain.convex
    nearest = not (domain.discrete or domain.approximate or local)
    checks.append(
        _projection_faults(f"{domain}.project", domain.project, domain.shape, rng, nearest)
    )
    if isinstance(domain, SmoothDomain):
        checks.append(_tangent_faults(domain, rng))
    return checks


def _inputs(shape: tuple[int, ...], rng: np.random.Generator) -> Iterator[Array]:
    for size in (1.0, 0.1, 10.0):
        v = size * rng.standard_normal(shape)
        yield v
        yield v * (rng.random(shape[:1]) < 0.7).reshape(-1, *[1] * (len(shape) - 1))
    yield np.zeros(shape)


def _output_fault(name: str, output: Any, given: Array, original: Array) -> str | None:
    if not np.array_equal(given, original):
        return f"{name} writes to its input. Return a new array."
    if np.shape(output) != original.shape:
        return f"{name} returns shape {np.shape(output)} for an input of shape {original.shape}."
    if not np.isfinite(output).all():
        return (
            f"{name} returns NaN or infinity. Guard the division where a row, or all of v, is zero."
        )
    return None


def _rivals(z: Array, v: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Points around z. Those that keep its zeros matter, because others pay for every kink."""
    for size in 10.0 ** np.arange(-4, 1):
        noise = (norm(v) or 1.0) / np.sqrt(z.size) * rng.standard_normal(z.shape)
        single = noise * (np.arange(z.size) == rng.integers(z.size)).reshape(z.shape)
        for move in (z, v - z, (v - z) * (z == 0), noise, noise * (z != 0), single):
            yield z + size * move
            yield z - size * move


def _prox_faults(
    name: str, prox: Any, penalty: Any, shape: tuple[int, ...], rng: np.random.Generator
) -> Faults:
    for v in _inputs(shape, rng):
        for step in (0.3, 2.0):
            z = prox(given := v.copy(), step)
            if fault := _output_fault(name, z, given, v):
                yield fault
            lowest = penalty(z) + norm(z - v) ** 2 / (2 * step)
            rival = min(penalty(u) + norm(u - v) ** 2 / (2 * step) for u in _rivals(z, v, rng))
            if not lowest <= rival + 1e-10 * abs(rival) + 1e-14:
                yield (
                    f"{name} does not minimise penalty(z) + |z - v|^2 / (2 step): at step "
                    f"{step} it "
                    f"reaches {lowest:.8g}, and a nearby point {rival:.8g}."
                )


def _convexity_faults(
    name: str, value: Any, shape: tuple[int, ...], rng: np.random.Generator
) -> Faults:
    for a in _inputs(shape, rng):
        for b in (3 * a, 0 * a, rng.standard_normal(shape)):
            chord = (value(a) + value(b)) / 2
            if value((a + b) / 2) > chord + 1e-10 * abs(chord):
                yield (
                    f"{name}.value is not convex: it rises above a chord. If that is meant, set "
                    'curvature = "unknown".'
                )


def _weight_faults(name: str, penalty: RowPenalty, count: int, rng: np.random.Generator) -> Faults:
    def value(squares: Array) -> float:
        return penalty.of_norms(np.sqrt(squares))

    for size in (0.01, 1.0, 100.0):
        here, there = size * rng.uniform(0.1, 4, (2, count))
        weights = penalty.row_weights(np.sqrt(here))
        geometry = Euclidean(count)._geometry(here)
        if mismatch := slope_mismatch(value, weights, here, geometry, rng, SLOPE_TOLERANCE):
            yield f"{name}.row_weights is not the derivative in the squared norms: {mismatch}."
        if value(there) > value(here) + inner(weights, there - here) + 1e-10 * abs(value(here)):
            yield f"{name} is not concave in the squared norms, so its weights give no majoriser."


def _projection_faults(
    name: str, project: Any, shape: tuple[int, ...], rng: np.random.Generator, nearest: bool = True
) -> Faults:
    for v in _inputs(shape, rng):
        z = project(given := v.copy())
        if fault := _output_fault(name, z, given, v):
            yield fault
        if norm(project(z.copy()) - z) > 1e-9 * (norm(z) + norm(v)):
            yield f"{name} moves its own output, so that output is not in the set."
        rival = min(norm(project(u) - v) for u in _rivals(z, v, rng)) if nearest else np.inf
        if rival < norm(z - v) - 1e-9 * (norm(z) + norm(v)):
            yield (
                f"{name} is not the nearest point: it is {norm(z - v):.8g} away, and another "
                f"{rival:.8g}."
            )


def _tangent_faults(domain: SmoothDomain, rng: np.random.Generator) -> Faults:
    x, v = domain.random(rng), rng.standard_normal(domain.shape)
    length = 1e-6 * (norm(x) or 1.0) / norm(v)
    expected = (domain.retract(x, length * v) - domain.retract(x, -length * v)) / (2 * length)
    if norm(domain.tangent(x, v) - expected) > 1e-5 * norm(v):
        yield f"{domain}.tangent is not the derivative of its projection."


def _minimiser_faults(domain: Domain, rng: np.random.Generator) -> Faults:
    objectives: dict[str, tuple[Array, Any]] = {}
    if domain.compact and domain.minimises("linear"):
        c = rng.standard_normal(domain.shape)
        objectives["minimise_linear"] = c, lambda x: inner(c, x)
    if domain.minimises("quadratic") and domain.shape[0] <= 500:
        M = rng.standard_normal((domain.shape[0],) * 2)
        M = real_form(from_stacked(M[:, ::2])) if isinstance(domain, Realified) else M
        objectives["minimise_quadratic"] = M + M.T, lambda x: inner(x, M @ x)
    for method, (argument, value) in objectives.items():
        x = getattr(domain, method)(argument)
        if norm(domain.project(x) - x) > 1e-9 * norm(x):
            yield f"{domain}.{method} leaves the domain."
        rivals = [domain.project(u) for u in _rivals(x, domain.random(rng), rng)]
        if min(map(value, rivals)) < value(x) - 1e-9 * norm(argument):
            yield f"{domain}.{method} is beaten by a nearby point."
