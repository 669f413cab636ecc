"""The problems that are solved within the span of their data."""

from abc import ABC, abstractmethod
from typing import cast

from scipy import sparse

from ratioopt._core.arrays import Array
from ratioopt._core.clock import out_of_time
from ratioopt._core.errors import InputError, warn
from ratioopt._model import side
from ratioopt._problem import RatioProblem
from ratioopt._rows import Rows
from ratioopt.problems._builtin import BuiltinProblem, Fixed, relies_on
from ratioopt.problems._subspace.implicit import ImplicitSpan, NullSpace, implicit_tie, restricted
from ratioopt.problems._subspace.span import Span, find_span

# The span is the right place to solve in either sense.
OBJECTIVE = ("domain", "numerator", "denominator")
# Without a basis each step of the ascent solves a large system, so a tie is broken less finely.
_IMPLICIT_TOL = 1e-3
_ASCENT_STEPS = 1000
# This share of x in each step of the ascent keeps its columns where the gradient has too few.
_INERTIA = 1e-9


class SubspaceProblem(BuiltinProblem, ABC):
    # A direction outside the span adds 0 to both parts, so it would fill a column for free. Where
    # the numerator vanishes on `rank` directions within it, the largest denominator breaks the tie.

    rank = cast(int, Fixed())
    span_dimension: int | None = None
    _span: Array | ImplicitSpan | None = None
    _tie: Array | NullSpace | None = None
    _is_reduced = False

    @abstractmethod
    def _declare_in(self, basis: Array) -> None:
        """Declare the same problem in the coordinates of `basis`."""

    def _set_span(self, span: Span) -> None:
        self.span_dimension, self._span, self._tie = span
        if self.rank > span.dimension and self._keeps(SubspaceProblem, *OBJECTIVE):
            raise InputError(
                f"rank={self.rank} is above the dimension of the span of the differences, "
                f"{span.dimension}. Lower rank, or add links."
            )
        if self._tied:
            self._warn_of_overfitting()

    def _set_span_of_rows(self, A: Rows, B: Rows) -> None:
        if span := find_span(A, B, rank=self.rank):
            self._set_span(span)
        elif self.sense == "min" and (tie := implicit_tie(A, B, self.rank)):
            self._tie = tie
            self._warn_of_overfitting()

    def _warn_of_overfitting(self) -> None:
        warn(
            f"The must-links do not vary in {self.rank} or more directions, so the numerator "
            f"vanishes there and the ratio at rank {self.rank} is 0. This is overfitting: add "
            "must-links, or use fewer features."
        )

    @property
    def _tied(self) -> bool:
        """Whether the best ratio is 0, on a whole subspace."""
        unchanged = self._tie is not None and self._keeps(SubspaceProblem, *OBJECTIVE)
        return unchanged and self.sense == "min"

    @relies_on(*OBJECTIVE)
    def reduced(self) -> tuple[RatioProblem, Array] | None:
        """Return the problem on the span, or in a tie on the part of it where the ratio is 0."""
        space = self._tie if self._tied else self._span
        if space is None or self._is_reduced:
            return None
        smaller = self._copy()
        smaller._is_reduced = True
        if isinstance(space, ImplicitSpan | NullSpace):
            smaller._declare(domain=restricted(self.domain, space))
            space = sparse.eye_array(self.domain.shape[0], format="csr")
        else:
            smaller._declare_in(space)
        if self._tied:  # exactly, where it would be rounding
            smaller._declare(numerator=0 * side(smaller, "numerator"))
        return smaller, space

    def refine(self, x: Array) -> Array | None:
        """In a tie at a ratio of 0, ascend to the largest denominator."""
        return self._largest_denominator(x) if self._tied and self._is_reduced else None

    def _largest_denominator(self, x: Array) -> Array:
        """The denominator is convex, so each step may maximise its tangent."""
        denominator = side(self, "denominator")
        value, tol = denominator(x), _IMPLICIT_TOL if self.span_dimension is None else self.tol
        for _ in range(_ASCENT_STEPS):
            x = self.domain.project(denominator.gradient_at(x) + _INERTIA * value * x)
            previous, value = value, denominator(x)
            if value <= previous * (1 + tol / 100) or out_of_time():
                break
        return x

    def bound(self, x: Array) -> float | None:
        """Return 0 in a tie."""
        return 0.0 if self._tied else None
