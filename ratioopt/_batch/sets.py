"""Simple domains with a leading axis. Each row of X is a flat point of its own set."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from ratioopt._core.arrays import TINY, Array
from ratioopt.domains import Ball, Box, Domain, Euclidean, Simplex, Sphere, _ball
from ratioopt.domains._product import _Joined

Face = Callable[[Array], Array]

_ON_SPHERE = 1e-13  # of the radius: the rounding of a projection


def dots(A: Array, B: Array) -> Array:
    """The inner product of each pair of rows."""
    return np.einsum("ij,ij->i", A, B)


def column_of_dots(A: Array, B: Array) -> Array:
    return dots(A, B)[:, None]


def lengths(X: Array) -> Array:
    """The Euclidean norm of each row."""
    return np.sqrt(dots(X, X))


def stacked(parts: Sequence[Array]) -> Array:
    """Along a new first axis, which has length 1 if they are all equal."""
    whole = np.stack(parts)
    return whole[:1].copy() if (whole == whole[0]).all() else whole


def taken(array: Array, rows: Array) -> Array:
    return array if len(array) == 1 else array.take(rows, axis=0)


class Sets(ABC):
    """A subclass is a dataclass of arrays, each with a row for each set or one for all."""

    @property
    def key(self) -> Hashable:
        """Equal for sets that can be stacked."""
        return type(self), *(array.shape for array in self._arrays().values())

    def _arrays(self) -> dict[str, Array]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]

    def stack(self, each: Sequence[Self]) -> Self:
        whole = {name: stacked([getattr(one, name)[0] for one in each]) for name in self._arrays()}
        return replace(self, **whole)  # type: ignore[type-var]

    def take(self, rows: Array) -> Self:
        return replace(self, **{name: taken(a, rows) for name, a in self._arrays().items()})  # type: ignore[type-var]

    @property
    @abstractmethod
    def extent(self) -> Array:
        """About how far each variable can move."""

    @abstractmethod
    def project(self, X: Array) -> Array: ...

    @abstractmethod
    def face(self, X: Array, G: Array) -> Face:
        """The projection on the directions that stay open, where G is the gradient."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Starts in a single set."""


@dataclass(frozen=True)
class Boxes(Sets):
    lower: Array
    upper: Array

    @property
    def extent(self) -> Array:
        return self.upper - self.lower

    def project(self, X: Array) -> Array:
        return np.minimum(np.maximum(X, self.lower), self.upper)

    def face(self, X: Array, G: Array) -> Face:
        free = (((self.lower < X) | (G < 0)) & ((self.upper > X) | (G > 0))).astype(float)
        return lambda V: V * free

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Half of them are vertices, whose basins are often tiny."""
        low = np.where(np.isfinite(self.lower), self.lower, np.minimum(self.upper, 1.0) - 2.0)
        high = np.where(np.isfinite(self.upper), self.upper, low + 2.0)
        shares = rng.random((count, low.size))
        shares[1::2] = np.where(np.isfinite(self.extent), shares[1::2].round(), shares[1::2])
        shares[1:2] = 1.0
        return self.project(low + shares * (high - low))


@dataclass(frozen=True)
class Balls(Sets):
    centre: Array
    radius: Array

    @property
    def extent(self) -> Array:
        return self.radius + 0 * self.centre

    def _dots(self, A: Array, B: Array) -> Array:
        """For each variable, the inner product within its ball."""
        return column_of_dots(A, B)

    def _lengths(self, away: Array) -> Array:
        """In radii."""
        return np.sqrt(self._dots(away, away)) / self.radius + TINY

    def project(self, X: Array) -> Array:
        away = X - self.centre
        return self.centre + away / np.maximum(self._lengths(away), 1.0)

    def _is_held(self, radii: Array, outward: Array) -> Array | bool:
        return (radii >= 1 - _ON_SPHERE) & (outward <= 0)

    def face(self, X: Array, G: Array) -> Face:
        away = X - self.centre
        held = self._is_held(self._lengths(away), self._dots(away, G))
        normal = away * (held / self.radius)
        return lambda V: V - self._dots(V, normal) * normal

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        away = rng.standard_normal((count, self.centre.size))
        radii = rng.random((count, 1)) ** (1 / self.centre.size)
        return self.project(self.centre + away * (radii / self._lengths(away)))


@dataclass(frozen=True)
class SeveralBalls(Balls):
    members: Array  # shape (1, balls, variables): 1 where the variable is in the ball

    @property
    def key(self) -> Hashable:
        return super().key, self.members.tobytes()

    def _dots(self, A: Array, B: Array) -> Array:
        return (A * B) @ self.members[0].T @ self.members[0]


class Spheres(Balls):
    def project(self, X: Array) -> Array:
        return X / self._lengths(X)

    def _is_held(self, radii: Array, outward: Array) -> Array | bool:
        return True


@dataclass(frozen=True)
class Simplices(Sets):
    totals: Array  # the same for each variable

    @property
    def extent(self) -> Array:
        return self.totals

    def project(self, X: Array) -> Array:
        X = X - X.max(axis=1, keepdims=True)  # or a long step would round the total away
        sums = np.cumsum(-np.sort(-X, axis=1), axis=1)
        level = ((sums - self.totals) / np.arange(1, X.shape[1] + 1)).max(axis=1, keepdims=True)
        return np.maximum(X - level, 0.0)

    def face(self, X: Array, G: Array) -> Face:
        free = np.ones(X.shape)

        def along(V: Array) -> Array:
            return free * (V - (dots(V, free) / free.sum(axis=1))[:, None])

        while (held := (X == 0) & (along(G) > 0)).any():
            free[held] = 0.0
        return along

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """A quarter of them lie near an edge, and a half are vertices."""
        size = self.totals.size
        weights = rng.exponential(size=(count, size))
        weights[2::4] **= 8
        weights[1::2] = np.eye(size)[np.resize(rng.permutation(size), count // 2)]
        return self.totals * weights / weights.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class Products(Sets):
    factors: tuple[Sets, ...]
    places: tuple[slice, ...]

    @property
    def key(self) -> Hashable:
        return tuple(factor.key for factor in self.factors)

    def stack(self, each: Sequence[Self]) -> Self:
        columns = zip(*(one.factors for one in each), strict=True)
        return replace(self, factors=tuple(column[0].stack(column) for column in columns))

    def take(self, rows: Array) -> Self:
        return replace(self, factors=tuple(factor.take(rows) for factor in self.factors))

    @property
    def extent(self) -> Array:
        parts = [factor.extent for factor in self.factors]
        return np.hstack([part + np.zeros((max(map(len, parts)), 1)) for part in parts])

    def _blocks(self) -> Iterator[tuple[Sets, slice]]:
        return zip(self.factors, self.places, strict=True)

    def project(self, X: Array) -> Array:
        return np.hstack([factor.project(X[:, place]) for factor, place in self._blocks()])

    def face(self, X: Array, G: Array) -> Face:
        faces = [(each.face(X[:, place], G[:, place]), place) for each, place in self._blocks()]
        return lambda V: np.hstack([face(V[:, place]) for face, place in faces])

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        return np.hstack([factor.draw(rng, count) for factor in self.factors])


def sets_of(domain: Domain) -> Sets | None:
    """A packed domain as one row, if it is of a kind that is known here. A subclass is not."""
    size, kind = int(np.prod(domain.shape)), type(domain)
    if isinstance(domain, Box) and kind is Box and not domain.integrality.any():
        return Boxes(domain.lower.reshape(1, -1), domain.upper.reshape(1, -1))
    if kind is Euclidean:
        return Boxes(np.full((1, size), -np.inf), np.full((1, size), np.inf))
    if isinstance(domain, Ball) and kind is Ball:
        return Balls(domain.centre.reshape(1, -1), np.full((1, 1), domain.radius))
    if isinstance(domain, _ball.Balls) and kind.__module__ == _ball.__name__:
        groups = domain._groups.ravel()
        members = 1.0 * (groups == np.arange(len(domain.radius))[:, None])
        return SeveralBalls(
            domain.centre.reshape(1, -1), domain.radius[None, groups], members[None]
        )
    if isinstance(domain, Simplex) and kind is Simplex:
        return Simplices(np.full((1, size), domain.total))
    if kind is Sphere:
        return Spheres(np.zeros((1, size)), np.ones((1, 1)))
    if isinstance(domain, _Joined):
        factors = tuple(filter(None, map(sets_of, domain.factors)))
        places = tuple(place for place, _ in domain.blocks._places)
        return Products(factors, places) if len(factors) == len(places) else None
    return None
