"""The protocol of a search for the global optimum.

All values are losses: the objective, negated where it is maximised. So a bound is a lower one.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from ratioopt._core.arrays import Array
from ratioopt._model import Model


class Declined(Exception):
    """A search cannot take a model. The message says why, as "the domain is unbounded" does."""


@dataclass
class Incumbent:
    """The best point so far, in the model's shape, with its true loss. The driver updates it."""

    x: Array
    loss: float
    gap: float

    @property
    def cutoff(self) -> float:
        """A part whose bound reaches this is within the gap, with some room for rounding."""
        return self.loss - 0.99 * self.gap * abs(self.loss)


@dataclass(frozen=True)
class Progress:
    """
    Attributes
    ----------
    bound : float
        No feasible point has a lower loss, in the open parts or in those that were dropped.
    nodes : int
        How many have been used in all.
    x : ndarray, optional
        A point that may be better. The driver puts it on the domain and evaluates it.
    """

    bound: float
    nodes: int
    x: Array | None = None


class Search(ABC):
    """Built from a model, or else it raises `Declined`.

    A search that is built vouches that the denominators are positive wherever its bound holds.

    Attributes
    ----------
    default_nodes : int
        What a solve without `gap` may spend. It is a count and not a time, so that runs repeat.
    default_gap : float
        At which such a solve stops.
    tries_starts : bool
        Whether it climbs from many starts itself, so that the driver's are not needed.
    start : ndarray or None
        A feasible point with a ratio, which spares the driver drawing one.
    """

    name: ClassVar[str] = "branch_and_bound"
    default_nodes: int = 0
    default_gap: float = 1e-6
    tries_starts: bool = False
    start: Array | None = None

    @abstractmethod
    def __init__(self, model: Model) -> None: ...

    @abstractmethod
    def run(self, best: Incumbent) -> Iterator[Progress]:
        """Yield often, until the bound reaches `best.cutoff` or can rise no more.

        The driver stops asking when the gap is closed, or the nodes or the time are spent. `best`
        is up to date after each yield.
        """
