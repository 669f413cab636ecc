"""Problems with several ratios."""

from collections.abc import Callable, Sequence
from typing import Literal, SupportsFloat

from numpy.typing import ArrayLike

from ratioopt._core.arrays import Array
from ratioopt._core.errors import ProblemError
from ratioopt._numerics.autodiff import Differenced, differentiable
from ratioopt._problem import RatioProblem
from ratioopt.terms import Map, Term
from ratioopt.terms._function import Function

Parts = Sequence[Term | float] | Map | Term | float | Callable[[Array], ArrayLike]
METHODS = "auto", "direct", "quadratic_transform"


class SumOfRatios(RatioProblem):
    r"""Minimise or maximise $\sum_i f_i(x) / g_i(x)$, or another function of the ratios.

    It is subclassed like `RatioProblem`, and has the same hooks. Such problems often have local
    optima, so `solve` tries more starts than for one ratio.

    Attributes
    ----------
    numerator, denominator : method, list of terms, or `Linear`
        A method returns a vector of shape (m,), and a hand-written gradient has shape
        ``(m, *x.shape)``. A single number or term stands for all m entries.
    method : {"auto", "direct", "quadratic_transform"}
        ``"direct"`` descends on the sum itself. The quadratic transform of Shen and Yu (2018)
        replaces each $f / g$ by $2y\sqrt f - y^2 g$, which keeps the subproblems convex.
        ``"auto"`` is direct for the solvers that follow gradients, and gives the transform to
        those that need terms, as the default solver for kinks does.

    Examples
    --------
    >>> from ratioopt import SumOfRatios, solve
    >>> from ratioopt.domains import Box
    >>> class Saturating(SumOfRatios):
    ...     sense, domain = "max", Box(0, 3, shape=2)
    ...     def numerator(self, x): return x
    ...     def denominator(self, x): return 1 + x**2
    >>> solve(Saturating()).ratios.round(6).tolist()
    [0.5, 0.5]
    """

    numerator: Parts  # type: ignore[assignment]
    denominator: Parts  # type: ignore[assignment]
    method: Literal["auto", "direct", "quadratic_transform"] | str = "auto"
    _kind = "sum"

    def combine(self, ratios: Array) -> SupportsFloat:
        """Return the objective, given the ratios of shape (m,). By default, their sum.

        It must be smooth, and rise or fall steadily with each ratio, as
        ``weights @ np.log2(1 + ratios)`` does for weights of either sign.
        """
        return ratios.sum()

    def _combined(self) -> Function:
        if self.method not in METHODS:
            raise ProblemError(
                f"{type(self).__name__}.method must be one of {METHODS}, not {self.method!r}."
            )
        name = f"{type(self).__name__}.combine"
        is_own = getattr(self.combine, "__func__", None) is not SumOfRatios.combine
        method = differentiable(self.combine, name, self.autodiff if is_own else "autograd")
        return Function(
            name, Differenced(method) if self.autodiff == "differences" else method, None
        )


class WorstRatio(RatioProblem):
    r"""Lower the greatest ratio $f_i(x) / g_i(x)$, or with ``sense = "max"`` raise the least.

    It is subclassed like `RatioProblem`, and has the same hooks. Each step minimises
    $\max_i (f_i - \lambda g_i) / g_i(x_k)$ (Crouzeix, Ferland and Schaible, 1985). Linear or convex
    over concave terms on a convex domain come back certified.

    Attributes
    ----------
    numerator, denominator : method, list of terms, or `Linear`
        As for `SumOfRatios`.

    Examples
    --------
    >>> import numpy as np
    >>> from ratioopt import WorstRatio, solve
    >>> from ratioopt.domains import Simplex
    >>> from ratioopt.terms import Linear
    >>> class Fair(WorstRatio):
    ...     sense, domain = "max", Simplex(2)
    ...     numerator, denominator = Linear(np.eye(2)), [1.0, 3.0]
    >>> result = solve(Fair())
    >>> result.x.round(6).tolist(), result.certified
    ([0.25, 0.75], True)
    """

    numerator: Parts  # type: ignore[assignment]
    denominator: Parts  # type: ignore[assignment]
    _kind = "worst"

    def _combined(self) -> None:
        if hasattr(self, "combine"):
            raise ProblemError(f"{type(self).__name__}.combine needs a subclass of SumOfRatios.")
