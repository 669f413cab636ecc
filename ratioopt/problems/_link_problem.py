"""What the problems over must-links and cannot-links share."""

from abc import abstractmethod
from collections.abc import Iterator
from heapq import nsmallest
from itertools import islice
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ratioopt._core.alignment import Labels
from ratioopt._core.arrays import Array, inner
from ratioopt._core.clock import out_of_time
from ratioopt._core.errors import InputError, ProblemError
from ratioopt._core.inputs import as_rank
from ratioopt._core.tolerances import DENSE_LIMIT
from ratioopt._model import side
from ratioopt._numerics.eigen import trace_ratio_root
from ratioopt._numerics.krylov import null_part
from ratioopt._numerics.linalg import eigh, polar, svd
from ratioopt._problem import RatioProblem
from ratioopt._rows import Rows, as_rows
from ratioopt.domains import Stiefel
from ratioopt.problems._builtin import relies_on
from ratioopt.problems._subspace.base import OBJECTIVE, SubspaceProblem
from ratioopt.problems._subspace.differences import differences, in_order_of, weighted
from ratioopt.problems._subspace.implicit import PRESENT
from ratioopt.problems._subspace.starts import Directions, distinct, exchanges, grown, novel
from ratioopt.terms import Linear, Penalty, RowPenalty, Term

# The search over starts and neighbours may spend about this many multiply-adds on one step of each.
_SEARCH_BUDGET = 2**31
# Column exchanges seldom pay after this many have failed.
_EXCHANGES = 12
# With fewer than this many angles to choose, this many random points come near every minimum.
_FEW_ANGLES, _SURVEY = 5, 300
# Differences of more entries than these get a tolerance closer to their sampling noise.
_LARGE = {2**21: 1e-6, 2**26: 1e-5}
# A sample's links of each kind: at least, and for each feature. It pays from 6 times as many.
_SAMPLE, _SAMPLE_A_FEATURE, _SAMPLE_PAYS = 2000, 4, 6
# A start, or a descent on the sample, need only find its basin.
_START_TOL, _SAMPLE_TOL, _ROOT_STEPS = 1e-2, 1e-3, 20
# The steps and tolerance of conjugate gradients that look for a tie too large to factorise.
_TIE_STEPS, _TIE_TOL = 500, 1e-9


class LinkProblem(SubspaceProblem):
    """Base of the problems that shrink must-link differences and spread cannot-link ones.

    A subclass gives `declare`: norm-like penalties of A above, of B below, and nothing else.
    It inherits `from_links`, starts, column exchanges and a sample for large data.

    The problem is defined on the span of the differences. Read literally, it could spend columns
    on directions in which no link varies, which add 0 to both sums. Where the must-links do not
    vary in `rank` or more directions of that span, the ratio is 0 on all of them. The largest
    denominator then breaks the tie, and a `DataWarning` says that this is overfitting.

    Parameters
    ----------
    A : array_like, sparse matrix or Dask array, shape (s, p)
        Each row is the difference of a must-link.
    B : array_like, sparse matrix or Dask array, shape (d, p)
        Each row is the difference of a cannot-link.
    rank : int
        The columns of W, at most the dimension of the span.
    must_weights, cannot_weights : array_like, shapes (s,) and (d,), optional
        Nonnegative factors on the differences. A link of weight 2 counts as two.

    Attributes
    ----------
    span_dimension : int or None
        The dimension of the span. None where it is above 3,000, and never computed.
    """

    def __init__(
        self,
        A: Any,
        B: Any,
        rank: int,
        *,
        must_weights: ArrayLike | None = None,
        cannot_weights: ArrayLike | None = None,
    ) -> None:
        must_weights = in_order_of(A, "A", must_weights, "must")
        cannot_weights = in_order_of(B, "B", cannot_weights, "cannot")
        features = Labels()
        A, B = (as_rows(features.align(D, name, 1), name) for D, name in ((A, "A"), (B, "B")))
        if A.shape[1] != B.shape[1]:
            hint = " Rows are differences, so transpose both." if A.shape[0] == B.shape[0] else ""
            raise InputError(
                f"A and B must have the same number of columns, but have shapes {A.shape} and "
                f"{B.shape}.{hint}"
            )
        self.rank = as_rank(rank, A.shape[1])
        self._declare_on(*weighted(A, B, must_weights, cannot_weights))
        self._set_span_of_rows(self._A, self._B)
        if type(self).tol is RatioProblem.tol:
            entries = (A.shape[0] + B.shape[0]) * A.shape[1]
            self.tol = max([self.tol, *(tol for size, tol in _LARGE.items() if entries > size)])

    @classmethod
    def from_links(
        cls,
        X: Any,
        must_link: ArrayLike,
        cannot_link: ArrayLike,
        rank: int,
        **options: Any,
    ) -> Self:
        """Build the problem from index pairs, without storing the differences.

        Parameters
        ----------
        X : array_like, sparse matrix, memory map or Dask array, shape (n, p)
            A large X is not copied, so leave it unchanged while the problem is in use.
        must_link, cannot_link : array_like, shapes (s, 2) and (d, 2)
            Row positions in `X`.
        rank : int
            The number of columns of W.
        **options
            Passed to the class, as `must_weights` and `cannot_weights` are.
        """
        A, B = differences(X, must_link, cannot_link)
        for kind, links in (("must", must_link), ("cannot", cannot_link)):
            if (name := f"{kind}_weights") in options:
                options[name] = in_order_of(links, f"{kind}_link", options[name], kind)
        return cls(A, B, rank, **options)

    @abstractmethod
    def declare(self, A: Any, B: Any) -> tuple[Term, Term]:
        """Return the numerator and the denominator. Pass `A` and `B` on to the maps as they are."""

    def _declare_on(self, A: Rows, B: Rows) -> None:
        self._A, self._B, self._directions = A, B, Directions(A, B, self.rank)
        numerator, denominator = self.declare(A, B)
        if not (_sees_only(numerator, A) and _sees_only(denominator, B)):
            raise ProblemError(
                f"{type(self).__name__}.declare must give penalties of A over penalties of B, with "
                "no other term, or it could not be solved in their span. Subclass RatioProblem."
            )
        domain = Stiefel(A.shape[1], self.rank)
        self._declare(domain=domain, numerator=numerator, denominator=denominator)

    def _declare_in(self, basis: Array) -> None:
        self._declare_on(*Rows.in_basis([self._A, self._B], basis))

    @relies_on(*OBJECTIVE)
    def sample(self, rng: np.random.Generator) -> RatioProblem | None:
        """Return the problem on a few thousand of the links, if there are many more."""
        return self._sample(rng) if self._effort(2 * self._sample_size) else None

    @property
    def _sample_size(self) -> int:
        return max(_SAMPLE, _SAMPLE_A_FEATURE * self.domain.shape[0])

    def _sample(self, rng: np.random.Generator) -> Self | None:
        few = self._A.shape[0] + self._B.shape[0] < _SAMPLE_PAYS * self._sample_size
        if few or self._tied or not self.span_dimension:
            return None
        A, B = (rows.sample(self._sample_size, rng) for rows in (self._A, self._B))
        if not B.norms.any():
            return None
        sample = self._copy()
        sample._declare_on(A, B)
        sample.tol = _SAMPLE_TOL
        return sample

    def _effort(self, n_links: int = 0) -> int:
        """How many descents the search can afford."""
        m, p = n_links or self._A.shape[0] + self._B.shape[0], self.domain.shape[0]
        return _SEARCH_BUDGET // (p * p * (m + 10 * p))

    def _can_search_widely(self) -> bool:
        return self.rank < (self.span_dimension or 0) and self._effort() >= _EXCHANGES * self.rank

    def _ratio(self, W: Array) -> float:
        """The ratio of up to `rank` orthonormal columns, while there is time to compare them."""
        if out_of_time():
            return np.inf
        W = np.hstack([W, np.zeros((len(W), self.rank - W.shape[1]))])
        spread = side(self, "denominator")(W)
        return side(self, "numerator")(W) / spread if spread > 0 else np.inf

    @relies_on()
    def starts(self, rng: np.random.Generator) -> Iterator[Array]:
        """Yield the principal directions of B, the trace-ratio solution, and random points.

        Small problems add the directions of least must-link share, and those of rare cannot-links.
        """
        if self.span_dimension is None or self.domain.shape[0] > DENSE_LIMIT:
            yield self._matrix_free_start(rng)
            return
        if not self._effort(2 * self._sample_size) and (sample := self._sample(rng)):
            # With so many features, a descent on the sample would only overfit it.
            yield min([*sample.starts(rng)][::-1], key=self._ratio)
            return
        (A, B), decompose = self._directions.scatters, self._A.points.eigh
        yield (W := decompose(B)[1][:, ::-1][:, : self.rank])
        if out_of_time():
            return
        if not self._tied:
            steps, ratio = _ROOT_STEPS, np.trace(A) / np.trace(B)
            if not self._effort():  # one step, from a better ratio
                steps, ratio = 1, min(ratio, inner(W, A @ W) / inner(W, B @ W))
            yield trace_ratio_root(A, B, self.rank, ratio, _START_TOL, steps, decompose)[0]
        for _ in range(min(self._effort() // max(10, self.rank), 2)):
            yield self.domain.random(rng)
        if self._can_search_widely() and not self._tied:
            yield from self._wider_starts(rng)

    def _wider_starts(self, rng: np.random.Generator) -> Iterator[Array]:
        p, rank = self.domain.shape
        least = self._directions.least_share(np.empty((p, 0)))[:, :rank]
        if least.shape[1] == rank:
            yield polar(least)
        if rank * (p - rank) < _FEW_ANGLES:
            survey = (self.domain.random(rng) for _ in range(_SURVEY))
            yield from nsmallest(2, survey, key=self._ratio)
            return
        rare = self._directions.rare
        for candidates in (rare, np.c_[least, rare]):
            if (W := grown(candidates, rank, self._ratio)).shape[1] == rank and not out_of_time():
                yield W

    def _matrix_free_start(self, rng: np.random.Generator) -> Array:
        """The principal directions of B, cleared of all that A sees if that leaves enough."""
        principal = self._directions.leading(self.domain.random(rng))
        if self._tied or not self._keeps(LinkProblem):
            return principal
        A = self._A
        null = null_part(lambda V: A.adjoint(A.project(V)), principal, _TIE_STEPS, tol=_TIE_TOL)
        if null is None or svd(null)[1][-1] < PRESENT:
            return principal
        self._warn_of_overfitting()
        return polar(null)

    @relies_on("domain")
    def neighbours(self, x: Array, rng: np.random.Generator) -> Iterator[Array]:
        """Yield `x` with one column exchanged for a leading direction of B's residual.

        Small problems go on to the other kinds of direction that `starts` uses.
        """
        p, rank = x.shape
        count = min(self._effort(), _EXCHANGES)
        if p == rank or 4 * count < min(rank, _EXCHANGES):  # too few columns would get a turn
            return
        image = self._B.project(x)
        x = x @ eigh(image.T @ image)[1]
        leading = self._directions.leading(rng.standard_normal((p, min(p - rank, 3))), x)
        yield from islice(exchanges(x, leading), count)
        if self._can_search_widely() and p > rank + 3:
            yield from islice(exchanges(x, self._directions.least_share(x)[:, :2]), count // 2)
            rare = distinct(novel(self._directions.rare, x))
            yield from sorted(exchanges(x, rare), key=self._ratio)[:3]


def _sees_only(part: Any, rows: Rows) -> bool:
    """Whether `part` depends on W only through ``rows @ W``, so that a basis leaves it alone."""
    if not isinstance(part, Term) or part.expanded().constant:
        return False
    return all(
        isinstance(term, Penalty)
        and term.of.rows is rows
        and (
            term.of.offset is None if isinstance(term.of, Linear) else isinstance(term, RowPenalty)
        )
        for _, term in part.expanded().terms
    )
