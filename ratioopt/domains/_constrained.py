"""A domain cut down by SciPy's constraints."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ratioopt._conic import (
    Expression,
    Multipliers,
    NoConicForm,
    Programme,
    Solution,
    minimise,
    proximal_step,
)
from ratioopt._core.alignment import Labels, labels_of
from ratioopt._core.arrays import Array, inner, mapped
from ratioopt._core.clock import out_of_time
from ratioopt._core.errors import InputError, NumericalError
from ratioopt._core.inputs import as_array
from ratioopt._core.tolerances import FEASIBLE
from ratioopt.domains._base import Domain
from ratioopt.domains._constraints import Constraints
from ratioopt.domains._engines import local_path
from ratioopt.domains._geometry import BoxGeometry, Geometry
from ratioopt.domains._moves import part_way, toward_feasible
from ratioopt.domains._packed_constraints import packed_constraints
from ratioopt.domains._packing import Packing, conformed, packing_of
from ratioopt.domains._recorded import with_signs
from ratioopt.domains._statement import as_constraint, as_data

if TYPE_CHECKING:
    from ratioopt.domains._statement import Constraint

# Up to this violation, Newton's steps alone end as near to the nearest point as a solver would.
_NEARLY = 1e-7
# Nonlinear constraints are met by local searches: from random points at these distances in units.
_SIZES = 1.0, 1.0, 1.0, 1.0, 10.0, 10.0, 1e-2, 1e3
_DRAWS = 20  # at each of them, since roots and logarithms may be undefined at most
_STEPS, _ENOUGH = 100, 1e-13  # of one such search
_SPREAD = 2.0  # in units, of the points whose projections are drawn


class Constrained(Domain):
    """The points of a domain that also meet linear or nonlinear constraints.

    Parameters
    ----------
    domain : Euclidean, Box, Simplex, Affine, Ball, Sphere or Stiefel, or a Product of them
        The set to cut down.
    constraints : LinearConstraint, NonlinearConstraint or Bounds, or a list of them
        SciPy's classes, or its dictionaries. A `LinearConstraint` may be sparse, and acts on
        ``x.ravel()``. The function of a `NonlinearConstraint` takes x in its own shape. It is
        recorded, which gives its exact Jacobian and may prove that the set is convex. Otherwise it
        is differentiated by its `jac`, or else by differences. It may also be a `Linear` map, or a
        term such as ``L1()``, which may have kinks.
    start : array_like, optional
        A point in or near the set. Only a set that a local search cannot find needs one.

    Raises
    ------
    InputError
        If the set is empty, or no point of it is found.
    """

    _packed: Packing | None = None
    _constraint_data: Constraints = None  # type: ignore[assignment]
    _labels: list[str] = []  # noqa: RUF012  (replaced, never written to)
    _engine = "auto"  # for integers

    def __init__(
        self,
        domain: Domain,
        constraints: Constraint | Iterable[Constraint],
        *,
        start: ArrayLike | None = None,
    ) -> None:
        several = isinstance(constraints, Iterable) and not isinstance(constraints, dict)
        given = constraints if several else [constraints]
        self.constraints = [as_constraint(c, f"constraints[{i}]") for i, c in enumerate(given)]
        self._state(domain, start, Labels())

    def _state(self, domain: Domain, start: ArrayLike | None, labels: Labels) -> None:
        self.domain, self._start = (
            domain._aligned(labels) if isinstance(domain, Domain) else domain,
            start,
        )
        if isinstance(self.domain, Domain) and (within := self.domain._within(self.constraints)):
            self._packed, self.shape, self.compact = Packing(within), within.shape, within.compact
            return
        whole = np.any(getattr(self.domain, "integrality", False))  # it is packed as a Constrained
        if not whole and (packing := packing_of(self.domain)).domain is not self.domain:
            self._pack(packing, start)
            return
        if (own := self.domain._constraint_data) is None:
            raise InputError(
                "domain must be Euclidean, Box, Simplex, Affine, Ball, Sphere, Stiefel or "
                f"Constrained, not {domain!r}. State any other set by its constraints."
            )
        stated = [
            as_data(each, f"constraints[{i}]", self.domain, labels)
            for i, each in enumerate(self.constraints)
        ]
        self._labels = labels.names
        given = None if start is None else as_array(start, "start")
        if given is not None and given.shape != domain.shape:
            raise InputError(f"start needs the shape {domain.shape}, not {given.shape}.")
        self.discrete = bool(own.integer.all())
        signed = with_signs(own.n, [*own.stated, *stated])
        self._take(Constraints.of(own.n, signed, own.integer), given)

    def _take(self, data: Constraints, given: Array | None) -> None:
        self._constraint_data, self.shape, self.orthonormal = (
            data,
            self.domain.shape,
            self.domain.orthonormal,
        )
        self.convex = data.convex and not data.integer.any()
        self.compact = self.domain.compact or bool(np.isfinite(data.upper - data.lower).all())
        for cached in "_feasible", "_units":  # this may be a copy of another set
            vars(self).pop(cached, None)
        with np.errstate(all="ignore"):
            linear = not (data.nonlinear or data.integer.any()) and (data.lower <= data.upper).all()
            if not (linear and given is None and data.contains(data.clip(np.zeros(data.n)))):
                self._feasible = self._first_point(given)

    @cached_property
    def _feasible(self) -> Array:
        """A point of the set, well inside it if it is convex. Many solves never ask for it.

        It is found when the set is made, unless a point at hand shows that it is not empty.
        """
        with np.errstate(all="ignore"), suppress(InputError, NumericalError):
            return self._first_point(None)
        return self._constraint_data.clip(np.zeros(self._constraint_data.n))

    def _aligned(self, labels: Labels) -> Domain:
        limits = [labels_of(end, 0) for each in self.constraints for end in (each.lb, each.ub)]
        moves = any(labels.are(own) and own != labels.names for own in limits)
        if not labels.order(self._labels, "the domain") and not moves:
            return self
        (other := copy.copy(self))._state(self.domain, self._start, labels)
        return other

    def _multipliers(self, found: Multipliers) -> tuple[Array, ...] | None:
        from scipy.optimize import Bounds

        each = self._constraint_data.multipliers(found)[::-1][: len(self.constraints)][::-1]
        shapes = (self.shape if isinstance(given, Bounds) else -1 for given in self.constraints)
        return tuple(map(np.reshape, each, shapes))

    def _pack(self, packing: Packing, start: object) -> None:
        """For complex arrays, tuples and the like, the set is a `Constrained` of packed points."""
        v = None if start is None else packing.pack(conformed(start, packing.template, "start"))
        stated = packed_constraints(self.constraints, packing)
        self._packed, real = copy.copy(packing), Constrained(packing.domain, stated, start=v)
        self._packed.domain, self.shape = real, mapped(np.shape, packing.template)
        self.compact, self.convex, self.discrete = real.compact, real.convex, real.discrete

    def _packing(self) -> Packing | None:
        return self._packed

    def violation(self, x: ArrayLike) -> float:
        """Return the largest violation of a constraint at `x`, as a share of its scale.

        The scale of ``a @ x <= b`` is ``abs(a) @ abs(x) + abs(b)``. A nonlinear constraint has its
        gradient in the place of a.
        """
        if packed := self._packed:
            v, real = packed.pack(x), packed.domain
            if isinstance(real, Constrained):
                return real.violation(v)
            return float(np.abs(real.project(v) - v).max())
        with np.errstate(all="ignore"):
            return self._constraint_data.violation(np.asarray(x, dtype=float).ravel())

    def project(self, v: Array) -> Array:
        """Return `v` if it is feasible. Otherwise solve for the nearest point, which is slow.

        With nonlinear constraints that are not convex, it is only nearer than those around it.
        """
        if packed := self._packed:
            return packed.unpack(packed.domain.project(packed.pack(v)))
        with np.errstate(all="ignore"):
            found = self._nearest(np.array(v, dtype=float).ravel())
        return self._centre if found is None else found.reshape(self.shape)

    def random(self, rng: np.random.Generator) -> Array:
        """Draw a point of the set. The points are spread over it, but not uniformly."""
        if packed := self._packed:
            return packed.unpack(packed.domain.random(rng))
        data, inside = self._constraint_data, self._feasible
        with np.errstate(all="ignore"):
            if self.domain.compact:
                v = self.domain.random(rng).ravel()
            elif self.compact:
                v = rng.uniform(data.lower, data.upper)
            else:
                v = inside + _SPREAD * self._units * rng.standard_normal(len(inside))
            if not data.violation(v := np.where(data.integer, v.round(), v)):
                return v.reshape(self.shape)
            if data.integer.any() and (part := part_way(data, inside, v, rng)) is not None:
                return part.reshape(self.shape)
            edge = self._nearest(v, self._units)
            edge = inside if edge is None else edge
            # Denominators often vanish on the boundary, so step back from it.
            back = data.restored(edge + rng.random() ** 2 * (inside - edge))
        return (edge if back is None else back).reshape(self.shape).copy()

    @property
    def _centre(self) -> Array:
        return self._feasible.reshape(self.shape).copy()

    def _geometry(self, units: Array) -> Geometry:
        """The geometry of the limits alone, or of the manifold, so that probes need no solver."""
        if self.orthonormal:
            return self.domain._geometry(units)
        data = self._constraint_data
        geometry = BoxGeometry(
            units, data.lower.reshape(self.shape), data.upper.reshape(self.shape)
        )
        geometry.extent = np.minimum(geometry.extent, self.domain._geometry(units).extent)
        return geometry

    @cached_property
    def _units(self) -> Array:
        return np.maximum(self._constraint_data.units, np.abs(self._feasible) * (not self.compact))

    def _programme(self, v: Array, data: Constraints) -> Programme:
        data.impose(programme := Programme(v.reshape(self.shape)))
        return programme

    def _restored(self, found: Solution, data: Constraints) -> Array | None:
        return None if found.x is None else data.restored(found.x.ravel(), found.units.ravel())

    def _nearest(self, v: Array, units: Array | None = None) -> Array | None:
        """The nearest point, with each variable measured in its unit if those are given."""
        data = self._constraint_data
        if data.contains(v):
            return v
        within = self.domain.project(v.reshape(self.shape)).ravel()
        for guess in (v, within):
            if data.violation(guess) <= _NEARLY and (found := data.restored(guess)) is not None:
                return found
        if units is None:
            units = np.full(len(v), np.abs(v - self._feasible).max() or 1.0)
        with suppress(NoConicForm):
            programme = self._programme(v, data)
            if not data.integer.any():
                return self._restored(
                    proximal_step(programme, Expression.constant(0.0), units), data
                )
            distance = _distance(programme, v, units)
            return self._restored(minimise(programme, distance, engine=self._engine), data)
        if data.integer.any():
            return self._whole_near(data.clip(v))
        searches = (self._search(v, start, units) for start in (data.clip(within), self._feasible))
        return next((found for found in searches if found is not None), None)

    def _whole_near(self, v: Array) -> Array | None:
        """A feasible point, by the changes and swaps of integers that violate the least."""
        data = self._constraint_data
        for each in toward_feasible(data, v):
            found = data.restored(each)
            if found is None and not data.integer.all():
                found = self._search(each, each, np.maximum(data.units, np.abs(each)))
            if found is not None:
                return found
        return None

    def _search(self, target: Array, start: Array, units: Array) -> Array | None:
        """A feasible point near `target`, by a local search from `start`."""
        data = self._constraint_data
        if not np.isfinite(data.values(start)).all():
            return None
        path = local_path(
            data.with_integers_at(start),
            lambda v: inner(away := (v - target) / units, away) / 2,
            lambda v: (v - target) / units**2,
            start,
            units,
            enough=_ENOUGH,
            max_steps=_STEPS,
        )
        return data.restored(path[-1], units)

    def _first_point(self, given: Array | None) -> Array:
        data = self._constraint_data
        if (data.lower > data.upper).any():
            position = int((data.lower > data.upper).argmax())
            raise InputError(
                f"The feasible set is empty: variable {position} must be at least "
                f"{data.lower[position]:.15g} and at most {data.upper[position]:.15g}."
            )
        if given is not None and (found := data.restored(given.ravel())) is not None:
            return found
        origin = data.clip(self.domain.project(np.zeros(self.shape)).ravel())
        point = origin.reshape(self.shape)
        conic = tuple(each for each in data.nonlinear if each.is_conic(point))
        if data.integer.any() and self._engine == "auto":
            if data.violation(origin) <= FEASIBLE:
                return origin
            conic = (
                conic if self._programme(origin, replace(data, nonlinear=conic))._is_linear else ()
            )
        if len(conic) == len(data.nonlinear):
            return self._convex_centre(data, origin)
        centre = self._convex_centre(replace(data, nonlinear=conic), origin)
        guesses = self._guesses(centre if given is None else given.ravel())
        for v in islice((v for v in guesses if np.isfinite(data.values(v)).all()), len(_SIZES) + 1):
            if data.integer.any():
                found = self._whole_near(v)
            elif (found := data.restored(v)) is None:
                found = self._search(v, v, np.maximum(data.units, np.abs(v)))
            if found is not None:
                return found
        raise InputError(
            "No feasible point was found, so the set seems to be empty: the nonlinear constraints "
            "may be infeasible. If you know a point that meets them, pass it as `start=`."
        )

    def _convex_centre(self, data: Constraints, origin: Array) -> Array:
        """A point well inside a convex set: an interior point method ends near its centre."""
        margin = np.minimum(data.units, data.upper - data.lower) / 2
        middle = origin.clip(data.lower + margin, data.upper - margin)
        for guess in (origin, middle):  # these spare the solver, on many simple sets
            if data.is_inside(moved := data.on_equations(data.clip(guess))):
                return moved
        programme, aim = self._programme(origin, data), Expression.constant(0.0)
        engines = [self._engine] if data.integer.any() else ["clarabel", "highs"]
        for engine in engines[: 2 if programme._is_linear else 1]:
            units = None if data.nonlinear else data.units
            if engine != "clarabel" and not data.integer.all():  # a vertex may lie at a loose limit
                aim = _distance(programme, origin, np.where(data.integer, np.inf, data.units))
            found = minimise(programme, aim, units=units, engine=engine)
            if (v := self._restored(found, data)) is not None:
                return v
            if found.lower == np.inf:
                raise InputError(
                    "The feasible set is empty: the constraints are infeasible together, so check "
                    "their signs and limits."
                )
        if out_of_time():
            raise NumericalError("No feasible point was found within max_time. Allow more time.")
        raise InputError(
            "No feasible point was found, so the set seems to be empty. Check the signs and limits "
            "of the constraints, which may be infeasible together."
        )

    def _guesses(self, first: Array) -> Iterator[Array]:
        data, rng = self._constraint_data, np.random.default_rng(0)
        yield data.clip(first)
        for size in _SIZES * _DRAWS:
            v = first + size * data.units * rng.standard_normal(len(first))
            v = self.domain.random(rng) if self.domain.compact and size == 1 else v
            yield data.clip(self.domain.project(v.reshape(self.shape)).ravel())

    def __repr__(self) -> str:
        if not (count := len(self.constraints)):
            return repr(self.domain)
        return f"Constrained({self.domain}, {count} constraint{'s' * (count != 1)})"


def _distance(programme: Programme, v: Array, units: Array) -> Expression:
    """The l1 distance of x from v, in these units."""
    counted = units < np.inf
    return programme.norms(((programme.x - v) * (1 / units)).where(counted), counted.sum()).sum()
