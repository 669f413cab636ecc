"""A metric for data in which one class holds most rows, and the links are few.

K-means would rather split the large class than find the rare ones. A few must-links cannot measure
its scatter, and a few cannot-links miss some rare classes. But the rows show both: the central
ones are the large class, and the farthest are the rare ones.
"""

import numpy as np

from ratioopt._core.arrays import TINY, Array, squared_row_norms
from ratioopt._core.inputs import Matrix
from ratioopt._numerics.linalg import eigh
from ratioopt.estimators._blockwise import in_memory
from ratioopt.estimators._supervision import Supervision

_CENTRAL, _FARTHEST = 0.85, 0.1  # the shares of the rows that are taken as large and as rare
_ROUNDS = 3  # of choosing the central rows by the distance that the last choice gave
_RIDGE = 0.1  # of the mean variance, so that no direction in which they are constant takes all
_UNSTRETCHED = 0.1  # the weight left to directions in which no rare row lies out
_TO_FAR_ROWS = 2 / 3  # of the cannot-links: 1 if a class has 90% of the rows, and 0.28 by chance


def around_dominant_class(Z: Matrix, links: Supervision, columns: Array) -> Array:
    """The map `columns`, with the central rows made round and the rare classes drawn out."""
    points, cannot = in_memory(Z) @ columns, links.cannot  # with few links, Z is about a sample
    whitening, whitened = np.eye(columns.shape[1]), points - np.median(points, axis=0)
    outward = whitened[:0]
    # If the central rows held several classes after all, making them round would merge those.
    if cannot.shares @ cannot.touching(~_central(whitened)) > _TO_FAR_ROWS:
        for _ in range(_ROUNDS):
            central = points[_central(whitened)]
            centre = central.mean(axis=0)
            values, axes = eigh(_scatter(central - centre))
            whitening = axes / np.sqrt(values + _RIDGE / len(values))
            whitened = (points - centre) @ whitening
        far = whitened[~_central(whitened, 1 - _FARTHEST)]
        outward = far / np.sqrt(squared_row_norms(far))[:, None]  # so that no wild row leads
    apart = np.subtract(*whitened[cannot.pairs.T]) * np.sqrt(cannot.shares)[:, None]
    values, axes = eigh(_scatter(apart) + _scatter(outward))
    gains = np.sqrt(values / max(values[-1], TINY) + _UNSTRETCHED)
    return (columns @ whitening @ axes * gains)[:, ::-1]


def _central(centred: Array, share: float = _CENTRAL) -> Array:
    """A mask of the rows nearest the origin."""
    squares = squared_row_norms(centred)
    return squares <= np.quantile(squares, share)


def _scatter(rows: Array) -> Array:
    """With a trace of 1, or 0."""
    return rows.T @ rows / (np.vdot(rows, rows) or 1.0)
