"""Wild cells: single entries that are far out, where no similar row or must-link agrees.

Everything here takes deviations from the column medians, dense or CSR. A CSR array stays one.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from ratioopt._core.arrays import TINY, Array
from ratioopt._core.device import DeviceArray
from ratioopt._core.inputs import Matrix
from ratioopt._numerics.linalg import dense
from ratioopt.estimators._blockwise import in_memory, row_blocks, scale_columns

_SPREAD_QUANTILE = 0.8  # of a column's nonzero deviations, so a fifth of them may be wild
# In spreads, which is 3.2 Gaussian standard deviations. No two small integers have this ratio, so
# counts are judged alike in every unit.
_FAR = 2.5001
_SURELY_WILD = 4.0  # five deviations; a nearer cell may be genuine, and moves only part of the way
_ORDINARY = 0.003  # the share of far cells that is no sign of damage: twice that of a Gaussian
_HALFWAY = 0.5001  # how far another row must go toward a cell to agree with it
_NEIGHBOURS, _WITNESSES = 10, 3  # wild cells of a few percent rarely agree three times in ten
_AGREEING_SHARE = 1 / 3  # of the must-links into a tail; by chance it is the share of wild cells
_REFERENCE_ROWS = 1024  # the time of a repair grows with them
_TIE = 1e-7  # far above rounding, so that equally near rows are chosen alike in every storage


@dataclass(frozen=True)
class CellRepair:
    """Replaces each wild cell by the median of that feature over the row's nearest neighbours.

    Attributes
    ----------
    spread : ndarray, shape (p,)
    limits : ndarray, shape (2, p)
        How far a cell may lie below and above the median without suspicion.
    reference : ndarray or CSR array, shape (k, p)
        The rows among which neighbours are sought.
    """

    spread: Array
    limits: Array
    reference: Matrix

    @classmethod
    def of(cls, deviations: Matrix, must_link_ends: Iterable[list[Matrix]]) -> Self:
        spread = _spread(deviations)
        limits = np.tile(_FAR * spread, (2, 1))
        # Moving the cells of an ordinary tail would blur a signal in a direction of small variance.
        if len(_beyond(limits, deviations)[0]) < _ORDINARY * (deviations != 0).sum():
            limits *= _SURELY_WILD / _FAR
        limits = np.maximum(limits, _shared_tails(limits, must_link_ends) / _HALFWAY)
        return cls(spread, limits, deviations[:: deviations.shape[0] // _REFERENCE_ROWS + 1])

    def __call__(self, block: Matrix) -> Matrix:
        rows, columns, values = _beyond(self.limits, block)
        if not len(rows) or self.reference.shape[0] <= _NEIGHBOURS:
            return block
        suspects, position = np.unique(rows, return_inverse=True)
        nearest = self._neighbours(block[suspects])[position]
        others = dense(self.reference[nearest.ravel(), np.repeat(columns, _NEIGHBOURS)])
        others = np.reshape(others, nearest.shape)
        expected = np.median(others, axis=1)
        excess = values - expected
        agree = (others - expected[:, None]) * excess[:, None] > _HALFWAY * excess[:, None] ** 2
        spreads = np.abs(excess) / np.maximum(self.spread[columns], TINY)
        wildness = np.interp(spreads, [_FAR, _SURELY_WILD], [0, 1]) * (
            agree.sum(axis=1) < _WITNESSES
        )
        return _replaced(block, rows, columns, (1 - wildness) * values + wildness * expected)

    @cached_property
    def _candidates(self) -> tuple[Matrix, Matrix, Array]:
        """The reference in spreads, its squares with a row for each feature, and its norms."""
        others = self._without_far(self.reference)[0]
        squares = (others**2).T
        norms = squares.sum(axis=0) + _TIE * np.linspace(0, 1, others.shape[0])
        # SciPy would copy a transposed array for every product.
        return others, squares.copy() if isinstance(squares, np.ndarray) else squares, norms

    def _neighbours(self, block: Matrix) -> Array:
        """Positions in `reference`, shape (m, k), by the features in which a row is not far out."""
        (rows, far), (others, squares, norms) = self._without_far(block), self._candidates
        nearest = np.empty((rows.shape[0], _NEIGHBOURS), dtype=np.intp)
        for part in row_blocks(block, len(nearest), len(norms)):
            distances = norms - 2 * dense(rows[part] @ others.T) - dense(far[part] @ squares)
            distances[np.arange(len(distances)), distances.argmin(axis=1)] = np.inf  # itself
            order = np.argpartition(distances, _NEIGHBOURS - 1, axis=1)
            nearest[part] = in_memory(order[:, :_NEIGHBOURS])
        return nearest

    def _without_far(self, block: Matrix) -> tuple[Matrix, Matrix]:
        """The rows in spreads with their suspect cells at 0, and the pattern of those cells."""
        rows, columns, values = _beyond(self.limits, block)
        cleared, ones = _replaced(block, rows, columns, 0 * values), np.ones(len(rows))
        on_device = isinstance(block, DeviceArray)
        far = (
            block != cleared
            if on_device
            else sparse.csr_array((ones, (rows, columns)), block.shape)
        )
        return scale_columns(cleared, (self.spread > 0) / np.maximum(self.spread, TINY)), far


def _spread(deviations: Matrix) -> Array:
    """A quantile of each column's nonzero magnitudes, so that rare features are not all wild."""
    n, p = deviations.shape
    counts = (deviations != 0).sum(axis=0)
    above = np.floor((1 - _SPREAD_QUANTILE) * counts + _TIE).astype(np.intp)
    if not sparse.issparse(deviations):
        return np.sort(np.abs(deviations), axis=0)[n - 1 - above, np.arange(p)]
    columns, magnitudes = deviations.indices, np.abs(deviations.data)
    ordered = np.r_[0, magnitudes[np.lexsort((magnitudes, columns))]]
    return ordered[np.cumsum(np.bincount(columns, minlength=p)) - above] * (counts > 0)


def _shared_tails(limits: Array, must_link_ends: Iterable[list[Matrix]]) -> Array:
    """How far out, on each side of each feature, must-links agree. Such a tail marks a class."""
    reach, entered, agreed = np.zeros((3, *limits.shape))
    for ends in must_link_ends:
        for one, other in (ends, ends[::-1]):
            rows, columns, values = _beyond(limits, one)
            if not len(rows):
                continue
            ratios = dense(other[rows, columns]) / values
            agree, side = ratios > _HALFWAY, (values > 0).astype(np.intp)
            np.add.at(entered, (side, columns), 1)
            np.add.at(agreed, (side, columns), agree)
            np.maximum.at(reach, (side, columns), agree * np.abs(values))
    return reach * (agreed > _AGREEING_SHARE * entered)


def _beyond(limits: Array, block: Matrix) -> tuple[Array, Array, Array]:
    """The rows, columns and values of the cells outside `limits`."""
    if not sparse.issparse(block):
        rows, columns = np.nonzero((block < -limits[0]) | (block > limits[1]))
        return rows, columns, block[rows, columns]
    cells = block.tocoo()
    far = (cells.data < -limits[0, cells.col]) | (cells.data > limits[1, cells.col])
    return cells.row[far], cells.col[far], cells.data[far]


def _replaced(block: Matrix, rows: Array, columns: Array, values: Array) -> Matrix:
    block = block.copy()
    if len(rows):
        block[rows, columns] = values
    return block
