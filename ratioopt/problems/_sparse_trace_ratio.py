"""Feature selection by a row-sparse trace ratio."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from ratioopt._core.arrays import TINY, Array
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import as_positive, as_rank
from ratioopt._model import side
from ratioopt._numerics.eigen import trace_ratio_root
from ratioopt._problem import RatioProblem
from ratioopt.domains import Stiefel
from ratioopt.problems._builtin import BuiltinProblem, Fixed, relies_on
from ratioopt.problems._subspace.pencil import as_pencil, rounding_of_ratio
from ratioopt.problems._trace_ratio import TraceRatio
from ratioopt.registry import problems
from ratioopt.terms import L21, Quadratic

# A start need only find its basin.
_START_TOL = 1e-2
# Reweighting shrinks an unused row geometrically, so one this short is on its way to zero.
_VANISHING = 1e-4
# Features whose rows of A and B agree to this many digits are copies.
_DIGITS = 10


@problems.register("sparse_trace_ratio")
class SparseTraceRatio(BuiltinProblem):
    r"""A trace ratio that selects features, by setting whole rows of W to exactly zero.

    $$\min_{W^\top W = I} \frac{\operatorname{tr} W^\top A W + \gamma\, s \lVert W \rVert_{2,1}}
    {\operatorname{tr} W^\top B W}$$

    W has shape (p, rank), and s is the mean magnitude of A's diagonal, so γ has no unit. Constant
    features, and copies of earlier ones, are left out. At γ = 0 this is `TraceRatio`.

    Parameters
    ----------
    A, B : array_like, shape (p, p)
        Symmetric, with `B` positive semidefinite.
    rank : int
        The number of columns of W.
    gamma : float
        Larger values keep fewer features, down to `rank` of them.
    """

    rank = cast(int, Fixed())

    def __init__(self, A: Any, B: Any, rank: int, *, gamma: float = 1.0) -> None:
        self._A, self._B, *_, self._precisions = as_pencil(A, B, dense=True)
        self.rank, self._kept = as_rank(rank, len(self._A)), _distinct_features(self._A, self._B)
        if rank > len(self._kept):
            raise InputError(
                f"rank={rank} is above the {len(self._kept)} distinct features that vary."
            )
        self.gamma = gamma

    @property
    def gamma(self) -> float:
        """The weight of the penalty. It can be set."""
        return self._gamma

    @gamma.setter
    def gamma(self, gamma: float) -> None:
        A, B, self._gamma = self._A, self._B, as_positive(gamma, "gamma", or_zero=True)
        unit = np.abs(A.diagonal()[self._kept]).mean() or B.diagonal()[self._kept].mean()
        self._declare(
            domain=Stiefel(len(A), self.rank),
            numerator=Quadratic(A) + self._gamma * unit * L21(),
            denominator=Quadratic(B),
        )

    @relies_on()
    def reduced(self) -> tuple[RatioProblem, Array] | None:
        A, B, axes = self._A, self._B, np.eye(len(self._A))
        if not self.gamma:
            plain = TraceRatio(A, B, self.rank)
            return plain.reduced() or (plain, axes)
        if len(self._kept) == len(A):
            return None
        smaller, kept = self._copy(), np.ix_(self._kept, self._kept)
        SparseTraceRatio.__init__(smaller, A[kept], B[kept], self.rank, gamma=self.gamma)
        return smaller, axes[:, self._kept]

    @relies_on()
    def starts(self, rng: np.random.Generator) -> Iterator[Array]:
        """Yield the dense solution, the principal directions of B, and a random point."""
        yield trace_ratio_root(
            self._A, self._B, self.rank, np.trace(self._A) / np.trace(self._B), _START_TOL
        )[0]
        yield self.domain.minimise_quadratic(-self._B)
        yield self.domain.random(rng)

    @relies_on()
    def refine(self, x: Array) -> Array | None:
        """Zero the rows that are tending to zero, and orthonormalise the rest."""
        support = np.linalg.norm(x, axis=1) > _VANISHING
        sparse = np.zeros_like(x)
        sparse[support] = self.domain.project(x[support])
        return sparse

    @relies_on("numerator", "denominator")
    def _rounding_share(self, x: Array) -> float:
        penalty = side(self, "numerator")(x) - np.vdot(x, self._A @ x)
        return rounding_of_ratio(self._A, self._B, self._precisions, x, penalty)


def _distinct_features(A: Array, B: Array) -> Array:
    """The positions of the features that vary, and do not repeat an earlier one."""
    both = np.hstack([A / (np.abs(A).max() or 1.0), B / np.abs(B).max()])
    sizes = np.abs(both).max(axis=1)
    keys = np.column_stack([both / np.maximum(sizes, TINY)[:, None], np.log(sizes + TINY)])
    first = np.unique(np.round(keys, _DIGITS) + 0.0, axis=0, return_index=True)[1]
    return np.sort(first[sizes[first] > 0])
