"""The majoriser form: a quadratic that touches the subproblem from above."""

from dataclasses import dataclass
from typing import Any

from ratioopt._core.arrays import Array, inner
from ratioopt._rows.quadratic import LazyMatrix
from ratioopt.forms._tangent import with_tangents
from ratioopt.terms._algebra import Sum


@dataclass(frozen=True, eq=False, kw_only=True)
class Majoriser:
    r"""$\operatorname{tr}(x^\top M x) + \langle c, x \rangle$.

    Up to a constant, it equals the subproblem at the current point and is nowhere below it on the
    domain. So whatever lowers it lowers the subproblem.

    Attributes
    ----------
    quadratic : matrix, shape (p, p), optional
        The symmetric M. A derived one is formed lazily: it has ``@`` and ``toarray()``.
    linear : ndarray, optional
        c, in the shape of x.
    """

    quadratic: Any = None
    linear: Array | None = None

    def value(self, x: Array) -> float:
        """Return the value at `x`, without the constant."""
        quadratic = 0.0 if self.quadratic is None else inner(x, self.quadratic @ x)
        return quadratic + (0.0 if self.linear is None else inner(self.linear, x))


def derive_majoriser(
    objective: Sum, x: Array, smoothing: float = 0.0, *, tangents: bool = True
) -> Majoriser | str:
    """The majoriser at x, or the reason why there is none.

    Without `tangents`, subtracted penalties get row weights too. The quadratic then has the slope
    of the objective at x, but need not lie above it.
    """
    matrices: list[LazyMatrix] = []
    slopes: list[Array] = []
    for weight, term in with_tangents(objective, x) if tangents else objective:
        model = term.majoriser_at(x, weight, smoothing)
        if model is None:
            return f"{term} gives no row weights"
        matrix, slope = model
        if matrix is not None:
            if not isinstance(matrix, LazyMatrix):
                matrix = LazyMatrix(len(x), matrices=((1.0, matrix),))
            matrices.append(matrix)
        slopes += [] if slope is None else [slope]
    return Majoriser(
        quadratic=sum(matrices[1:], matrices[0]) if matrices else None,
        linear=sum(slopes[1:], slopes[0]) if slopes else None,
    )
