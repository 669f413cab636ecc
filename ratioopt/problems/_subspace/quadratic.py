"""What the ratios of two quadratic forms share."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from ratioopt._core.arrays import EPS, Array, as_columns
from ratioopt._core.inputs import as_choice, as_count, as_rank, holds_complex
from ratioopt._model import sign_of
from ratioopt._numerics.eigen import trace_ratio_bound
from ratioopt._numerics.krylov import estimated_units
from ratioopt._numerics.linalg import real_form
from ratioopt._rows import Rows
from ratioopt._rows.quadratic import LazyMatrix
from ratioopt.domains import Domain
from ratioopt.domains._base import standard_normal
from ratioopt.problems._builtin import relies_on
from ratioopt.problems._subspace.base import OBJECTIVE, SubspaceProblem
from ratioopt.problems._subspace.hermitian import hermitian_pencil
from ratioopt.problems._subspace.implicit import ImplicitSpan, NullSpace
from ratioopt.problems._subspace.pencil import as_pencil, pencil_span, rounding_of_ratio
from ratioopt.terms import Quadratic


class Scatter(LazyMatrix):
    """``D.T @ D`` for rows D, from which its span is found more exactly."""

    @classmethod
    def of(cls, rows: Rows) -> "Scatter":
        return cls(rows.shape[1], grams=((rows, np.ones(rows.shape[0])),))


class QuadraticRatio(SubspaceProblem):
    _dtype: type = float
    _precisions: tuple[float, ...] = (EPS, EPS)

    def __init__(self, A: Any, B: Any, rank: int, *, sense: str = "min") -> None:
        self._declare(sense=as_choice(sense, "sense", ["min", "max"]))
        if holds_complex(A) or holds_complex(B):
            tied_rank = as_count(rank, "rank") if self.sense == "min" else np.inf
            (A, B, *_, self._precisions), span = hermitian_pencil(A, B, tied_rank)
            self.rank, self._dtype = as_rank(rank, len(A)), complex
            self._declare_on(A, B)
            self._set_span(span)
            return
        rows = [M.grams[0][0] for M in (A, B) if isinstance(M, Scatter)]
        if len(rows) < 2:
            A, B, *_, self._precisions = pencil = as_pencil(A, B)
        self.rank = as_rank(rank, A.shape[0])
        self._declare_on(A, B)
        if len(rows) == 2:
            self._set_span_of_rows(*rows)
            if self.span_dimension and self._span is None:
                self._declare_on(A.toarray(float), B.toarray(float))
        elif isinstance(A, np.ndarray) and isinstance(B, np.ndarray):
            span, self._A = pencil_span(pencil, rank if self.sense == "min" else np.inf)
            self._set_span(span)
        if self.span_dimension is None and not self._tied:
            self._span = ImplicitSpan(A, B)

    @abstractmethod
    def _domain(self, p: int) -> Domain: ...

    def _declare_on(self, A: Any, B: Any) -> None:
        self._A, self._B = A, B
        self._declare(
            domain=self._domain(A.shape[0]), numerator=Quadratic(A), denominator=Quadratic(B)
        )

    def _declare_in(self, basis: Array) -> None:
        if isinstance(self._A, Scatter):
            both = Rows.in_basis([M.grams[0][0] for M in (self._A, self._B)], basis)
            A, B = (rows.gram(dtype=float) for rows in both)
        else:
            A, B = (basis.conj().T @ M @ basis for M in (self._A, self._B))
        self._declare_on((A + A.conj().T) / 2, (B + B.conj().T) / 2)

    @relies_on(*OBJECTIVE)
    def starts(self, rng: np.random.Generator) -> Iterator[Array]:
        """Yield a random point, to which features in small units add as much as the others."""
        if self._tied and isinstance(self._tie, NullSpace):  # it is costly to project on
            yield self.domain.project(self._tie.found.reshape(self.domain.shape))
            return
        units = estimated_units(lambda V: (self._B @ V).real, self.domain.shape[0])
        x = as_columns(standard_normal(rng, self.domain.shape, self._dtype)) / units
        yield self.domain.project(x.reshape(self.domain.shape))

    def _largest_denominator(self, x: Array) -> Array:
        if self.span_dimension is None:
            return super()._largest_denominator(x)
        return self.domain.minimise_quadratic(-self._B)

    @relies_on("numerator", "denominator")
    def _rounding_share(self, x: Array) -> float:
        return 0.0 if self._tied else rounding_of_ratio(self._A, self._B, self._precisions, x)

    @relies_on(*OBJECTIVE)
    def bound(self, x: Array) -> float | None:
        """Return the bound that the eigenvalues of A - λB prove."""
        if self._tied or not self.span_dimension or not (self._is_reduced or self._span is None):
            return super().bound(x)
        A, B, W = sign_of(self) * self._A, self._B, as_columns(x)
        if self._dtype is complex:  # the real forms have every eigenvalue twice
            A, B, W = real_form(A), real_form(B), real_form(W)[:, : 1 if W.shape[1] == 1 else None]
        bound = trace_ratio_bound(A, B, W)
        return None if bound is None else sign_of(self) * bound
