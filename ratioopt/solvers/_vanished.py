"""An active set for reweighting: rows of a penalty's argument that have vanished are held at 0.

Their weights grow without limit, so reweighting alone nears such a kink slowly, and cannot leave
it. With them held, W ranges over a subspace on which the ratio is smooth.
"""

from dataclasses import dataclass

import numpy as np

from ratioopt._core.arrays import TINY, Array, as_columns, squared_row_norms
from ratioopt._numerics.linalg import orthogonal_part, polar, svd
from ratioopt.terms import Identity, Linear, Penalty, RowPenalty, Sum
from ratioopt.terms._penalties import _SLIGHT
from ratioopt.terms._sparsity import steepness

_DEPENDENT = 1e-9  # a singular value of unit rows below which they count as dependent
_ALTERNATIONS = 30  # of the search for multipliers within their limits, where rows are dependent


def without_convexity(terms: Sum) -> list[tuple[float, RowPenalty]]:
    """The added row penalties that are not known to be convex, and whose rows can be held."""
    return [
        (weight, term)
        for weight, term in terms
        if weight > 0
        and isinstance(term, RowPenalty)
        and term._own_curvature != "convex"
        and not term.differentiable
        and (type(term.of) is Identity or (type(term.of) is Linear and term.of.offset is None))
        and all(rows.points.local for rows in term._rows())
    ]


@dataclass(frozen=True)
class Vanished:
    """The `chosen` rows of each penalty, which as rows of a matrix are ``left @ normals.T``."""

    penalties: list[tuple[float, RowPenalty]]
    chosen: list[Array]
    left: Array
    normals: Array

    @classmethod
    def at(
        cls, penalties: list[tuple[float, RowPenalty]], x: Array, share: float
    ) -> "Vanished | None":
        """The rows shorter than this share of the typical one, if they leave room for x."""
        chosen = [np.flatnonzero(t.of._norms(x) < share * t._unit(x)) for _, t in penalties]
        if not any(map(len, chosen)):
            return None
        A = np.vstack([_rows(t, c, len(x)) for (_, t), c in zip(penalties, chosen, strict=True)])
        _, values, right = svd(A / (np.sqrt(squared_row_norms(A))[:, None] + TINY))
        normals = right[values > _DEPENDENT].T
        if not 0 < normals.shape[1] <= len(x) - as_columns(x).shape[1]:
            return None
        return cls(penalties, chosen, A @ normals, normals)

    def along(self, v: Array) -> Array:
        """The part of v that keeps the rows at 0."""
        v = orthogonal_part(v, self.normals)
        for (_, term), rows in zip(self.penalties, self.chosen, strict=True):
            if type(term.of) is Identity:
                v[rows] = 0.0  # exactly
        return v

    def held(self, x: Array) -> Array:
        """The nearest orthonormal point at which the rows are 0."""
        return self.along(polar(as_columns(self.along(x))).reshape(x.shape))

    def multipliers(self, x: Array, gradient: Array) -> tuple[dict[Penalty, Array], Array]:
        """Each penalty's subgradient that best cancels the rest of the `gradient`.

        The step that comes with them frees the rows whose kink is too flat to hold them.
        """
        slopes, own, limits = {}, [], []
        for (weight, term), rows in zip(self.penalties, self.chosen, strict=True):
            floor, z = _SLIGHT * term._unit(x), term.of(x).astype(float)
            slopes[term] = term._slope(z, floor)
            own.append(weight * as_columns(slopes[term])[rows])
            limits.append(weight * steepness(term, term.of._norms(x), floor)[rows])
        limit, inverse = np.concatenate(limits), np.linalg.pinv(self.left)
        wanted = self.left.T @ np.vstack(own) - self.normals.T @ as_columns(gradient)
        within = np.zeros((len(limit), wanted.shape[1]))
        for _ in range(1 if len(limit) == len(wanted) else _ALTERNATIONS):
            exact = within + inverse.T @ (wanted - self.left.T @ within)
            lengths = np.sqrt(squared_row_norms(exact))
            within = exact * (limit / np.maximum(lengths, limit + TINY))[:, None]
            if (lengths <= limit).all():
                break
        parts = np.split(within, np.cumsum([len(rows) for rows in self.chosen])[:-1])
        for (weight, term), rows, part in zip(self.penalties, self.chosen, parts, strict=True):
            as_columns(slopes[term])[rows] = part / weight
        step = self.normals @ (inverse @ (exact - within)) * (lengths > limit).any()
        return dict(slopes.items()), step.reshape(x.shape)


def _rows(term: RowPenalty, chosen: Array, width: int) -> Array:
    if term.of.rows is None:
        return (chosen[:, None] == np.arange(width)).astype(float)
    return term.of.rows.take(chosen).dense().astype(float)
