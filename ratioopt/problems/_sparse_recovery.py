"""Sparse recovery by the ratio of the l1 and l2 norms."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from ratioopt._core.arrays import Array, norm
from ratioopt._core.clock import out_of_time
from ratioopt._core.errors import InputError, warn
from ratioopt._core.result import Result
from ratioopt._numerics.basis_pursuit import basis_pursuit, complex_basis_pursuit
from ratioopt.domains import Affine
from ratioopt.problems._builtin import BuiltinProblem, relies_on
from ratioopt.registry import problems
from ratioopt.terms import L1, L2

# Basis pursuit has ordered the entries by the first of these relative gaps, and ends at the second.
_ORDERED, _SOLVED = 0.1, 1e-10
# A system is solved exactly once this share of its right side is left: rounding.
_EXACT = 1e-12
# A sparse solution further than this share of x away is in another basin.
_NEAR = 0.1
# A solution with this many times the l1 norm of the shortest one lies nearly in A's null space.
_RUN_OFF = 10.0


@problems.register("sparse_recovery")
class SparseRecovery(BuiltinProblem):
    r"""Find a sparse solution of a linear system, by a measure of sparsity that ignores scale.

    $$\min_{A x = b} \frac{\lVert x \rVert_1}{\lVert x \rVert_2}$$

    Recovery rests on the local minimum near the basis pursuit solution. Where the columns of A
    are coherent, the ratio is often lower still at a far, meaningless x, so use no `restarts`.
    A `DataWarning` says if the answer is such a point.

    Parameters
    ----------
    A : array_like, shape (m, n)
        If it or `b` is complex, so is x.
    b : array_like, shape (m,)
        Not zero. A pandas `b` is put in the order of the row labels of `A`.
    """

    domain: Affine

    def __init__(self, A: ArrayLike, b: ArrayLike) -> None:
        domain = Affine(A, b)
        self._declare(domain=domain, numerator=L1(), denominator=L2())
        if not domain.nearest.any():
            raise InputError("b is zero, so x = 0 solves A x = b and has no ratio. Give another b.")

    @relies_on()
    def starts(self, rng: np.random.Generator) -> Iterator[Array]:
        """Yield the basis pursuit solution, the one of least l1 norm."""
        normals, x = self.domain.normals, self.domain.nearest
        if np.iscomplexobj(x):
            yield complex_basis_pursuit(normals, x)
            return
        for x, gap in basis_pursuit(normals, x):  # noqa: B020
            if gap < _SOLVED or out_of_time():
                break
            sparse = self._sparse_solution(x) if gap < _ORDERED else None
            if sparse is not None and 2 * np.count_nonzero(sparse) <= normals.shape[1]:
                x = sparse
                break
        yield x

    @relies_on()
    def refine(self, x: Array) -> Array | None:
        """Solve the system exactly on as few of the largest entries of `x` as will do."""
        return self._sparse_solution(x)

    def _conclude(self, result: Result) -> None:
        if not result.converged or not isinstance(self.domain, Affine):
            return
        growth = np.abs(result.x).sum() / np.abs(self.domain.nearest).sum()
        if growth > _RUN_OFF and np.count_nonzero(result.x) >= self.domain.normals.shape[1]:
            warn(
                f"No sparse signal was recovered. The answer is a local minimum with {growth:.0f} "
                "times the l1 norm of the least-squares solution, and it lies nearly in the null "
                "space of A. Take more measurements, or use columns that are less alike."
            )

    def _sparse_solution(self, x: Array) -> Array | None:
        normals = self.domain.normals.conj()
        order, target = np.argsort(-np.abs(x))[: normals.shape[1]], self.domain.nearest @ normals
        order = order[x[order] != 0]
        R = np.asarray(np.linalg.qr(np.c_[normals[order].T, target], mode="r"))
        misfits = np.sqrt(np.cumsum(np.abs(R[::-1, -1]) ** 2))
        count = min(np.count_nonzero(misfits > _EXACT * norm(target)), len(order))
        sparse = np.zeros_like(x)
        try:
            sparse[order[:count]] = np.linalg.solve(R[:count, :count], R[:count, -1])
        except np.linalg.LinAlgError:  # two of the columns are equal
            return None
        exact = norm(sparse @ normals - target) <= 10 * _EXACT * norm(target)
        return sparse if exact and norm(sparse - x) <= _NEAR * norm(x) else None
