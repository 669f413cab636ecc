"""Sets that are unions of pieces, one for each pattern of zeros."""

from abc import abstractmethod

from ratioopt._core.arrays import Array
from ratioopt.domains._base import Domain


class Pieces(Domain):
    """A descent stays on one piece, so only swaps lead to the others."""

    _solver = "swaps"

    @abstractmethod
    def _piece_of(self, x: Array) -> Domain:
        """The piece that x is on, as a domain of the same shape."""
