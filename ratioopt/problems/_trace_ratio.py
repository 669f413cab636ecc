"""The ratio of two traces."""

from typing import Any, Self

from numpy.typing import ArrayLike

from ratioopt._core.tolerances import DENSE_LIMIT
from ratioopt.domains import Domain, Stiefel
from ratioopt.problems._subspace.differences import differences, in_order_of, weighted
from ratioopt.problems._subspace.quadratic import QuadraticRatio, Scatter
from ratioopt.registry import problems


@problems.register("trace_ratio")
class TraceRatio(QuadraticRatio):
    r"""The trace ratio: Eq. 3 of Liu et al. (2019), with its global certificate.

    $$\min_{W^\top W = I} \frac{\operatorname{tr} W^\top A W}{\operatorname{tr} W^\top B W}$$

    λ is the minimum exactly when the lowest `rank` eigenvalues of $A - \lambda B$ sum to zero.
    W has shape (p, rank). The problem and its certificate are defined on the span of the columns
    of A and B, because other directions would add 0 to both traces. Ties at a ratio of 0 are
    treated as in `LinkProblem`.

    Parameters
    ----------
    A, B : array_like, sparse matrix or LinearOperator, shape (p, p)
        Symmetric, with `B` positive semidefinite. Above p = 3,000, sparse matrices and operators
        are only multiplied with, never formed. Up to that size, Dask arrays are computed.
        Complex ones must be Hermitian. They make W complex, and are always formed.
    rank : int
        The number of columns of W.
    sense : {"min", "max"}
        Whether to minimise or to maximise the ratio.

    Attributes
    ----------
    span_dimension : int or None
        The dimension of the span. None on the matrix-free path, which gives no certificate.
    """

    def _domain(self, p: int) -> Domain:
        return Stiefel(p, self.rank, dtype=self._dtype)

    @classmethod
    def from_links(
        cls,
        X: Any,
        must_link: ArrayLike,
        cannot_link: ArrayLike,
        rank: int,
        *,
        sense: str = "min",
        must_weights: ArrayLike | None = None,
        cannot_weights: ArrayLike | None = None,
    ) -> Self:
        """Take A and B as the scatter matrices of the must-link and cannot-link differences.

        The parameters are those of `LinkProblem.from_links`. Wide data never give a (p, p) array.
        """
        must, cannot = weighted(
            *differences(X, must_link, cannot_link),
            in_order_of(must_link, "must_link", must_weights, "must"),
            in_order_of(cannot_link, "cannot_link", cannot_weights, "cannot"),
            power=0.5,
        )
        A, B = Scatter.of(must), Scatter.of(cannot)
        options = {} if sense == "min" else {"sense": sense}
        if cls.__init__ is not TraceRatio.__init__ and A.size <= DENSE_LIMIT:  # it expects arrays
            return cls(A.toarray(float), B.toarray(float), rank, **options)
        return cls(A, B, rank, **options)
