"""Several blocks of variables, each in its own domain."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from ratioopt._core.arrays import Array, Variable, mapped
from ratioopt._core.errors import InputError
from ratioopt._numerics.line_search import Face
from ratioopt.domains._base import Domain, SmoothDomain
from ratioopt.domains._constrained import Constrained
from ratioopt.domains._constraints import Constraints
from ratioopt.domains._geometry import Geometry
from ratioopt.domains._packed_constraints import joined_constraints
from ratioopt.domains._packing import Packing, conformed, packing_of


class Product(Domain):
    """Tuples with one entry from each factor. So x, ``x0`` and ``result.x`` are tuples.

    Parameters
    ----------
    *factors : Domain or pymanopt manifold
        Flat or curved, real or complex, or products themselves.

    Attributes
    ----------
    factors : tuple
    shape : tuple
        The shape of each entry.
    """

    def __init__(self, *factors: Domain) -> None:
        if len(factors) == 1 and isinstance(factors[0], list | tuple):
            factors = tuple(factors[0])
        if not factors:
            raise InputError("Product needs factors, as in Product(Sphere(3), Stiefel(5, 2)).")
        self.factors, self._tuples = factors, Tuples(map(packing_of, factors))
        joined = self._tuples.domain
        self.compact, self.convex, self.discrete = joined.compact, joined.convex, joined.discrete
        self.shape = mapped(np.shape, self._tuples.template)

    def project(self, v: Variable) -> Variable:
        """Return the tuple of each entry's projection on its factor."""
        v = self._tuples.pack(conformed(v, self._tuples.template, "v"))
        return self._tuples.unpack(self._tuples.domain.project(v))

    def retract(self, x: Variable, step: Variable) -> Variable:
        """Return the tuple of each factor's retraction."""
        return tuple(f.retract(*pair) for f, *pair in zip(self.factors, x, step, strict=True))

    def random(self, rng: np.random.Generator) -> Variable:
        """Draw a point from each factor."""
        return self._tuples.unpack(self._tuples.domain.random(rng))

    def _packing(self) -> Packing:
        if type(self).project is not Product.project:
            raise InputError(f"{type(self).__name__} cannot change the projection of a Product.")
        return self._tuples

    def __repr__(self) -> str:
        return f"Product({', '.join(map(str, self.factors))})"


class _Blocks:
    """Arrays of given shapes, end to end in one vector."""

    def __init__(self, shapes: Sequence[tuple[int, ...]]) -> None:
        ends = list(accumulate(map(math.prod, shapes), initial=0))
        self.size = ends[-1]
        self._places = [(slice(*pair), s) for pair, s in zip(pairwise(ends), shapes, strict=True)]

    def split(self, v: Array) -> list[Array]:
        return [v[place].reshape(shape) for place, shape in self._places]

    def each(self, owners: Iterable[object], *vectors: Array) -> Iterator[tuple[Variable, ...]]:
        """Each owner, with its block of every vector."""
        return zip(owners, *map(self.split, vectors), strict=True)


def _joined(blocks: Iterable[Array]) -> Array:
    return np.concatenate([np.ravel(block) for block in blocks])


class Tuples(Packing):
    def __init__(self, parts: Iterable[Packing]) -> None:
        self._parts = list(parts)
        factors = [part.domain for part in self._parts]
        smooth = all(isinstance(factor, SmoothDomain) for factor in factors)
        joined = (_SmoothJoined if smooth else _Joined)(factors)
        self._blocks, self.has_margin = joined.blocks, any(part.has_margin for part in self._parts)
        # Its projection takes a solver, so it must go to the solvers that take constraints.
        stated = any(isinstance(factor, Constrained) for factor in factors)
        domain = Constrained(joined, []) if stated and joined._constraint_data else joined
        super().__init__(domain, tuple(part.template for part in self._parts))

    @property
    def keeps_entries(self) -> bool:
        return all(part.keeps_entries for part in self._parts)

    def unpack(self, v: Array) -> Variable:
        return tuple(part.unpack(block) for part, block in self._blocks.each(self._parts, v))

    def pack(self, x: Variable) -> Array:
        return _joined(part.pack(entry) for part, entry in zip(self._parts, x, strict=True))

    def inward(self, x: Variable, margins: float) -> Variable:
        return tuple(part.inward(each, margins) for part, each in zip(self._parts, x, strict=True))

    def pull(self, v: Array, gradient: Variable) -> Array:
        triples = zip(self._parts, self._blocks.split(v), gradient, strict=True)
        return _joined(part.pull(block, entry) for part, block, entry in triples)


class _Joined(Domain):
    """A product of real domains, whose points are one vector."""

    def __init__(self, factors: list[Domain]) -> None:
        self.factors, self.blocks = factors, _Blocks([factor.shape for factor in factors])
        self.shape = (self.blocks.size,)
        self.compact, self.convex, self.discrete, self.projects = (
            all(getattr(factor, fact) for factor in factors)
            for fact in ("compact", "convex", "discrete", "projects")
        )
        mixed = not self.discrete and any(factor.discrete for factor in factors)
        whole = any(
            isinstance(f, Constrained) and f._constraint_data.integer.any() for f in factors
        )
        if (mixed or (whole and not self.discrete)) and not self._constraint_data:
            raise InputError(
                f"{self} mixes discrete and continuous factors, which a solver takes only if all "
                "are among Box, with or without integrality, and the sets that Constrained takes."
            )
        if searched := next((factor for factor in factors if factor._solver), None):
            raise InputError(
                f"{searched} cannot be a factor, since nothing would search its supports. For a "
                "local optimum, use Projected(domain.shape, domain.project) in its place."
            )

    @cached_property
    def _constraint_data(self) -> Constraints | None:  # type: ignore[override]
        parts = [part for factor in self.factors if (part := factor._constraint_data)]
        return joined_constraints(parts) if len(parts) == len(self.factors) else None

    def project(self, v: Array) -> Array:
        return _joined(factor.project(block) for factor, block in self.blocks.each(self.factors, v))

    def retract(self, x: Array, step: Array) -> Array:
        return _joined(f.retract(*pair) for f, *pair in self.blocks.each(self.factors, x, step))

    def random(self, rng: np.random.Generator) -> Array:
        return _joined(factor.random(rng) for factor in self.factors)

    def _geometry(self, units: Array) -> Geometry:
        parts = [factor._geometry(u) for factor, u in self.blocks.each(self.factors, units)]
        return _JoinedGeometry(parts, self.blocks, units)

    def __repr__(self) -> str:
        return f"Product({', '.join(map(str, self.factors))})"


class _SmoothJoined(_Joined, SmoothDomain):
    def tangent(self, x: Array, v: Array) -> Array:
        return _joined(f.tangent(*pair) for f, *pair in self.blocks.each(self.factors, x, v))


class _JoinedGeometry(Geometry):
    def __init__(self, parts: list[Geometry], blocks: _Blocks, units: Array) -> None:
        self._parts, self._blocks, self.units = parts, blocks, units
        self.guarded, self.curved = any(p.guarded for p in parts), any(p.curved for p in parts)
        self.exact = all(part.exact for part in parts)
        self.extent = _joined(np.broadcast_to(p.extent, p.units.shape) for p in parts)

    def move(self, x: Array, step: Array) -> tuple[Array, Array]:
        moves = [part.move(*pair) for part, *pair in self._blocks.each(self._parts, x, step)]
        return _joined(move[0] for move in moves), _joined(move[1] for move in moves)

    def interior_units(self, x: Array) -> Array:
        return _joined(p.interior_units(block) for p, block in self._blocks.each(self._parts, x))

    def reach(self, x: Array, direction: Array) -> float:
        return min(p.reach(*pair) for p, *pair in self._blocks.each(self._parts, x, direction))

    def face(self, x: Array, gradient: Array) -> Face:
        each = self._blocks.each
        faces = [part.face(*pair) for part, *pair in each(self._parts, x, gradient)]
        return Face(
            _joined(face.slope for face in faces),
            lambda v: _joined(face.steepest(block) for face, block in each(faces, v)),
            contains=lambda step: all(face.contains(block) for face, block in each(faces, step)),
        )
