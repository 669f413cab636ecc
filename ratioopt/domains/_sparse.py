"""A limit on the number of nonzero entries."""

import copy
import math
from collections.abc import Iterator
from functools import cached_property
from itertools import chain, combinations, islice
from typing import Any

import numpy as np

from ratioopt._conic import Expression
from ratioopt._core.alignment import Labels
from ratioopt._core.arrays import Array, as_stacked, from_stacked, squared_row_norms
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import as_count
from ratioopt._core.tolerances import PROBE_SEED
from ratioopt._numerics.line_search import Face
from ratioopt.domains._ball import Ball
from ratioopt.domains._base import Domain
from ratioopt.domains._box import Box
from ratioopt.domains._constrained import Constrained
from ratioopt.domains._constraints import Between, Constraints
from ratioopt.domains._flat import Euclidean, Simplex
from ratioopt.domains._geometry import Geometry
from ratioopt.domains._orthonormal import Sphere, Stiefel
from ratioopt.domains._packing import Packing, Stacked, packing_of
from ratioopt.domains._pieces import Pieces
from ratioopt.operators._supports import largest_mask
from ratioopt.registry import projections

_DRAWS, _LISTED = 3, 1000  # points that are thinned out, and then supports, to find a feasible one


class Sparse(Pieces):
    """The points of a domain with at most `k` nonzero entries, or on `Stiefel` nonzero rows.

    `solvers.Swaps` searches it. A result that has converged is a local optimum on its support, and
    no swap of one entry of the support for another leads to a better one.

    The projection is approximate on `Stiefel` and under constraints, and exact otherwise.

    Parameters
    ----------
    domain : Sphere, Stiefel, Simplex, Box, Euclidean, Ball, Affine or Constrained
        The first two, `Euclidean`, and a `Ball` about the origin may be complex.
    k : int
        The most nonzero entries, or rows.

    Raises
    ------
    InputError
        If the set is empty, or no point of it is found.
    """

    _parts = 1  # of an entry: two where x is the real part above the imaginary part

    def __init__(self, domain: Domain, k: int) -> None:
        self.domain, self.k, self._projection = domain, as_count(k, "k"), _projection_of(domain)
        self.shape, self.dtype, self.compact = domain.shape, domain.dtype, domain.compact
        self.orthonormal, self._labels = domain.orthonormal, getattr(domain, "_labels", [])
        by_rows = domain.orthonormal and len(self.shape) == 2
        self.approximate = by_rows or not self._projection
        self._count = self.shape[0] if by_rows else math.prod(self.shape)
        self._forced: Array = np.zeros(self._count, dtype=bool)  # the entries that cannot be 0
        if self.dtype is float and (data := domain._constraint_data):
            self._forced[:] = ((data.lower > 0) | (data.upper < 0)).reshape(self._count, -1).any(1)
        self._fewest = max(self.shape[1] if by_rows else 1, int(self._forced.sum()))
        if self._fewest > self.k:
            raise InputError(
                f"The feasible set is empty: every point of {domain} has at least {self._fewest} "
                f"nonzero {'rows' if by_rows else 'entries'}, but k is {k}."
            )
        self._size = min(self.k, self._count)
        if not self._projection:
            self._known = self._first_piece()

    def project(self, v: Array) -> Array:
        if self._projection:
            v = from_stacked(v) if self._parts == 2 else np.asarray(v, dtype=self.dtype)
            z = projections["sparse"](v, k=self.k, **self._projection)
            return as_stacked(z) if self._parts == 2 else z
        if len(self._support(x := self.domain.project(v))) <= self.k:
            return x
        return (self._piece(self._largest(x, self.k)) or self._thinned(x) or self._known).project(v)

    def random(self, rng: np.random.Generator) -> Array:
        """Draw a point on a random support."""
        if packing := self._packing():
            return packing.unpack(packing.domain.random(rng))
        piece = self._piece(self._drawn(rng))
        return self.project(self.domain.random(rng)) if piece is None else piece.random(rng)

    def _piece_of(self, x: Array) -> Domain:
        return self._piece(self._support(x), x) or self._known

    def _drawn(self, rng: np.random.Generator) -> Array:
        return np.flatnonzero(largest_mask(rng.random(self._count) + self._forced, self._size))

    def _items(self, x: Array) -> Array:
        """A view of x whose first axis runs over the entries or rows that count."""
        return x.reshape(self._parts, self._count, -1).swapaxes(0, 1)

    def _sizes(self, x: Array) -> Array:
        return np.sqrt(squared_row_norms(self._items(x).reshape(self._count, -1)))

    def _largest(self, x: Array, count: int) -> Array:
        return np.flatnonzero(largest_mask(np.where(self._forced, np.inf, self._sizes(x)), count))

    def _support(self, x: Array) -> Array:
        used = np.flatnonzero(self._items(x).any(axis=(1, 2)))
        return used if len(used) >= self._fewest else self._largest(x, self._fewest)

    def _piece(self, support: Array, near: Array | None = None) -> Domain | None:
        """The points that are 0 off the support, or None if there are none."""
        from scipy.optimize import Bounds

        free = np.zeros(self.shape, dtype=bool)
        self._items(free)[support] = True
        if self._projection:
            return _Embedded(self, _smaller(self.domain, support), free)
        limits = np.where(free, np.inf, 0.0).ravel()
        try:
            return Constrained(self.domain, Bounds(-limits, limits), start=near)
        except InputError:
            return None

    def _thinned(self, x: Array) -> Domain | None:
        """Drop the smallest entry that the others can do without, until k are left."""
        support, needed = np.arange(self._count), self._forced.copy()
        while len(spare := support[~needed[support]]):
            dropped = spare[self._sizes(x)[spare].argmin()]
            if (piece := self._piece(fewer := support[support != dropped], x)) is None:
                needed[dropped] = True
            elif len(support := fewer) <= self.k:
                return piece
            else:
                x = piece.project(x)
        return None

    def _first_piece(self) -> Domain:
        def pieces() -> Iterator[Domain | None]:
            rng = np.random.default_rng(PROBE_SEED)
            for _ in range(_DRAWS):
                yield self._piece(self._largest(x := self.domain.random(rng), self.k))
                yield self._thinned(x)

        listed = islice(combinations(range(self._count), self._size), _LISTED)
        each = chain(pieces(), (self._piece(np.array(support)) for support in listed))
        if found := next(filter(None, each), None):
            return found
        raise InputError(
            f"No point of {self.domain} with at most {self.k} nonzero entries was found, so the "
            "set seems to be empty. Raise k, or loosen the constraints."
        )

    def _aligned(self, labels: Labels) -> Domain:
        domain = self.domain._aligned(labels)
        return self if domain is self.domain else Sparse(domain, self.k)

    def _packing(self) -> Packing | None:
        if self.dtype is not complex:
            return None
        real = copy.copy(self)
        real.shape, real.dtype, real._parts = (2 * self.shape[0], *self.shape[1:]), float, 2
        real.orthonormal = self.orthonormal and len(self.shape) == 1
        return Stacked(self, complex, real)

    def __repr__(self) -> str:
        return f"Sparse({self.domain}, {self.k})"


def _projection_of(domain: Any) -> dict[str, Any]:
    """The options of `project_sparse`, or none for a set whose pieces take a solver."""
    kind, ours = type(domain), isinstance(domain, Domain)
    if kind in (Sphere, Stiefel) and domain.orthonormal:
        return {"within": kind.__name__.lower()}
    if kind is Euclidean:
        return {"within": None}
    if kind is Simplex:
        return {"within": "simplex", "total": domain.total}
    if kind is Box and not domain._constraint_data.integer.any():
        return {"within": "box", "lower": domain.lower, "upper": domain.upper}
    if kind is Ball and not domain.centre.any():
        return {"within": "ball", "radius": domain.radius}
    if ours and packing_of(domain).domain is domain and domain._constraint_data:
        return {}
    raise InputError(
        "domain must be Sphere, Stiefel without a metric, Simplex, Box, Euclidean or Ball, or a "
        f"real Affine or Constrained, not {domain!r}."
    )


def _smaller(domain: Domain, support: Array) -> Domain:
    """The same kind of set, of the entries in the support alone."""
    if isinstance(domain, Box):
        return Box(domain.lower.ravel()[support], domain.upper.ravel()[support])
    small = copy.copy(domain)
    small.shape = len(support), *domain.shape[1:] * domain.orthonormal
    if isinstance(small, Ball):
        small.centre = np.zeros(small.shape, dtype=small.dtype)
    return packing_of(small).domain


class _Embedded(Domain):
    """A `small` domain in the `free` entries of an array whose others are 0."""

    def __init__(self, sparse: Sparse, small: Domain, free: Array) -> None:
        self._sparse, self.small, self._free = sparse, small, np.flatnonzero(free)
        self.shape, self.compact, self.convex = free.shape, small.compact, small.convex

    def taken(self, x: Array) -> Array:
        return x.take(self._free).reshape(self.small.shape)

    def placed(self, y: Array) -> Array:
        (x := np.zeros(self.shape)).put(self._free, y)
        return x

    def project(self, v: Array) -> Array:
        return self.placed(self.small.project(self.taken(v)))

    def random(self, rng: np.random.Generator) -> Array:
        return self.placed(self.small.random(rng))

    @cached_property
    def _constraint_data(self) -> Constraints | None:  # type: ignore[override]
        if self._sparse._parts == 2 or not (whole := self._sparse.domain._constraint_data):
            return None
        limits = self.placed(np.full(self.small.shape, np.inf)).ravel()
        zeros = Between(Expression._identity(whole.n), -limits, limits)
        return Constraints.of(whole.n, [*whole.stated, zeros])

    def _geometry(self, units: Array) -> Geometry:
        return _EmbeddedGeometry(units, self)

    def __repr__(self) -> str:
        return repr(self._sparse)


class _EmbeddedGeometry(Geometry):
    def __init__(self, units: Array, piece: _Embedded) -> None:
        self.units, self._taken, self._placed = units, piece.taken, piece.placed
        self._small = small = piece.small._geometry(piece.taken(units))
        self.guarded, self.exact, self.curved = small.guarded, small.exact, small.curved
        self.extent = piece.placed(np.zeros(piece.small.shape) + small.extent)

    def move(self, x: Array, step: Array) -> tuple[Array, Array]:
        moved, made = self._small.move(self._taken(x), self._taken(step))
        return self._placed(moved), self._placed(made)

    def reach(self, x: Array, direction: Array) -> float:
        return self._small.reach(self._taken(x), self._taken(direction))

    def face(self, x: Array, gradient: Array) -> Face:
        taken, placed = self._taken, self._placed
        face = self._small.face(taken(x), taken(gradient))
        return Face(
            placed(face.slope),
            lambda v: placed(face.steepest(taken(v))),
            lambda v: placed(face.transport(taken(v))),
            lambda step: face.contains(taken(step)),
        )
