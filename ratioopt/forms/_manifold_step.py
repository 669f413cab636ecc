"""The x step of manifold ADMM, in which an orthonormal x needs no copy.

As in Kovnatsky, Glashoff and Bronstein (2016), x lowers the augmented Lagrangian on the manifold
itself. Here it takes one Newton step, whose Hessian is kept for a run of sweeps.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ratioopt._core.arrays import Array, as_columns, norm
from ratioopt._numerics.linalg import eigh, orthogonal_part
from ratioopt._rows.quadratic import LazyMatrix
from ratioopt.admm._splitting import Arrays
from ratioopt.domains import Domain
from ratioopt.forms._blocks import BilinearPiece, Piece, SmoothPart
from ratioopt.forms._free_step import Hessian, penalty_hessian
from ratioopt.terms import Constant, Identity, Linear, Quadratic, Residual, RowPenalty, Sum, Term

# Maps W and a Euclidean gradient there to the tangent vector that the inverse Hessian gives.
Inverse = Callable[[Array, Array], Array]

_INVARIANT = Identity, Residual, Constant
_LONGEST = 1.0  # a step of 45 degrees; a quadratic model says nothing of a longer one
_DAMPING = 0.05  # two curvatures may cancel, so this share of their sizes is added to their sum
# The least curvature, as a share of the scale: where only the span counts, and otherwise.
_FLATTEST = 1e-9, 1e-3
_SMOOTHING = 0.05  # rounds off a subtracted penalty, in the Hessian only


def sees_only_the_span(terms: Sum) -> bool:
    """Whether rotating the columns of x changes no term."""

    def invariant(term: Term) -> bool:
        if not isinstance(term, RowPenalty):
            return type(term) is Quadratic
        of = term.of
        return of.offset is None if isinstance(of, Linear) else isinstance(of, _INVARIANT)

    return all(invariant(term) for _, term in terms)


class ManifoldStep:
    """One Newton step for x.

    `rest` holds the terms without a block. `smooth` gives their curvature, and is None if only the
    span of x counts.
    """

    def __init__(
        self,
        pieces: Sequence[Piece],
        rest: Sum,
        smooth: SmoothPart | None,
        domain: Domain,
        scale: float,
    ) -> None:
        self._pieces, self._rest, self._smooth = pieces, rest, smooth
        self._domain, self._scale = domain, scale
        self._inverse: Inverse | None = None

    def __call__(self, x: Arrays, u: Arrays, mu: float) -> Array:
        gradient = -mu * sum(piece.pull(x, u) for piece in self._pieces)
        W, G = as_columns(x["x"]), as_columns(gradient + self._rest.gradient_at(x["x"]))
        if self._inverse is None:
            bend = -(W.T @ G + G.T @ W) / 2  # the manifold's own share of the Hessian
            self._inverse = (self._for_basis if self._smooth else self._for_span)(x, bend, mu)
        step = self._inverse(W, G).reshape(x["x"].shape)
        return self._domain.retract(x["x"], -step / max(norm(step) / _LONGEST, 1.0))

    def _for_span(self, x: Arrays, bend: Array, mu: float) -> Inverse:
        """A turn D out of the span has the Hessian M D + D bend, which two `eigh` diagonalise."""
        W = as_columns(x["x"])
        models = [term.majoriser_at(x["x"], 2 * factor, _SMOOTHING) for factor, term in self._rest]
        for piece in self._pieces:
            # A residual is quadratic in W, so its multiplier is curvature too, of twice its weight.
            share = 2 - mu if isinstance(piece, BilinearPiece) else mu
            weights = share * np.ravel(piece.weight) * np.ones(len(x[piece.name]))
            models.append(piece.penalty.of._model(x["x"], weights))
        parts = (model[0] for model in models if model and isinstance(model[0], LazyMatrix))
        M = sum(parts, LazyMatrix(len(W))).toarray(float)
        values, vectors = eigh(orthogonal_part(orthogonal_part(M, W).T, W))
        bends, axes = np.linalg.eigh(bend)
        damping = _DAMPING * (np.abs(values[:, None]) + np.abs(bends)) + _FLATTEST[0] * self._scale
        curvatures = np.abs(values[:, None] + bends) + damping

        def inverse(W: Array, G: Array) -> Array:
            turn = vectors.T @ orthogonal_part(G, W) @ axes / curvatures
            return orthogonal_part(vectors @ (turn @ axes.T), W)

        return inverse

    def _for_basis(self, x: Arrays, bend: Array, mu: float) -> Inverse:
        """Each column has its own Hessian, and multipliers keep the step tangent."""
        smooth = self._smooth
        assert smooth
        (ridge, parts), rank = penalty_hessian(self._pieces, mu), len(bend)
        parts += [] if smooth.hessian is None else [smooth.hessian[None]]
        least = np.abs(bend).sum(axis=0) + mu * _FLATTEST[1] * self._scale
        least += smooth.concavity(np.ones(x["x"].shape))
        hessian = Hessian(as_columns(np.zeros(x["x"].shape) + ridge) + least, parts)
        i, j = np.triu_indices(rank)

        def inverse(W: Array, G: Array) -> Array:
            each, v = hessian.whiten_by_each(W), hessian.whiten(G)
            normals = np.zeros((len(i), *W.shape))
            normals[np.arange(len(i)), :, j] = each[j, :, i]
            normals[np.arange(len(i)), :, i] = each[i, :, j]
            normals = normals.reshape(len(i), -1)
            v = v - (np.linalg.solve(normals @ normals.T, normals @ v.ravel()) @ normals).reshape(
                v.shape
            )
            return hessian.whiten(v, transposed=True)

        return inverse
