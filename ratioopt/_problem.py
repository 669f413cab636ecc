"""The problem model."""

from collections.abc import Callable, Iterable
from typing import Literal, SupportsFloat

import numpy as np

from ratioopt._core.arrays import Array
from ratioopt._core.result import Result
from ratioopt._model import Model
from ratioopt._model.compile import reduced_model
from ratioopt._model.model import default_starts
from ratioopt.admm import Splitting
from ratioopt.domains import Domain
from ratioopt.domains._packing import packing_of
from ratioopt.forms import Majoriser, Smooth, Subproblem
from ratioopt.terms import Term
from ratioopt.terms._function import Function

Part = Term | float | Callable[[Array], SupportsFloat]


class RatioProblem:
    r"""Minimise or maximise $f(x) / g(x)$ over a domain on which $g > 0$.

    A subclass sets `domain`, `numerator` and `denominator`. Every method below is an optional
    hook. `solve` calls them alike for every solver, but for the last four, each of which is the
    form that one kind of solver works on.

    Attributes
    ----------
    domain : Domain or pymanopt manifold
        x is its kind of point: a real or complex array, or on a `Product` a tuple.
    numerator, denominator : method, sum of terms, or number
        A method takes x and returns a number. It is recorded, which gives its derivatives and
        curvature. If it cannot be, its gradient comes from ``numerator_gradient(x)`` or
        ``denominator_gradient(x)``, or else from `autodiff`. For terms, see `ratioopt.terms`.
    sense : {"min", "max"}
    autodiff : {"autograd", "differences", "torch", "jax"}
        What differentiates a method that is not recorded. ``"differences"`` takes any smooth
        code, at two calls for each variable. With PyTorch or JAX, the methods are given x in that
        library's arrays, in double precision. The hooks always work in NumPy.
    tol : float
        The default tolerance of `solve` for this problem.

    Examples
    --------
    >>> import numpy as np
    >>> from ratioopt import RatioProblem, solve
    >>> from ratioopt.domains import Sphere
    >>> class Rayleigh(RatioProblem):
    ...     sense = "max"
    ...     def __init__(self, A, B):
    ...         self.A, self.B, self.domain = A, B, Sphere(len(A))
    ...     def numerator(self, x): return x @ self.A @ x
    ...     def denominator(self, x): return x @ self.B @ x
    >>> round(solve(Rayleigh(np.diag([1.0, 6.0]), np.diag([1.0, 2.0]))).ratio, 6)
    3.0
    """

    domain: Domain
    numerator: Part
    denominator: Part
    sense: str = "min"
    tol: float = 1e-10
    autodiff: str = "autograd"
    _kind: Literal["ratio", "sum", "worst"] = "ratio"

    def starts(self, rng: np.random.Generator) -> Iterable[Array]:
        """Yield the points to start from. By default a random one, and more where that is cheap."""
        if isinstance(self.domain, Domain):
            return default_starts(self.domain, rng)
        packing = packing_of(self.domain)
        return map(packing.unpack, default_starts(packing.domain, rng))

    def neighbours(self, x: Array, rng: np.random.Generator) -> Iterable[Array]:
        """Yield points that may lie in a better basin than the local optimum `x`.

        `solve` descends from each in turn, and asks again as soon as one ends lower.
        """
        return ()

    def refine(self, x: Array) -> Array | None:
        """Return a better feasible point near `x`, an answer of the inner solver, or None.

        It is kept unless it is worse, and the result reports the ratio before and after.
        """
        return None

    def bound(self, x: Array) -> float | None:
        """Return a value that no feasible ratio can beat, or None. It must be proved.

        `x` is the best point found. Where the bound meets its ratio, the result is certified.
        """
        return None

    def reduced(self) -> "tuple[RatioProblem, Array] | None":
        """Return ``(smaller, basis)`` to solve `smaller` instead, and report ``basis @ x``.

        `basis` has orthonormal columns, and the two ratios must agree at corresponding points.
        The other hooks are then those of `smaller`.
        """
        return None

    def sample(self, rng: np.random.Generator) -> "RatioProblem | None":
        """Return a cheaper stand-in on the same domain, on which the starts are tried."""
        return None

    def search(self, x: Array, rng: np.random.Generator) -> Array | None:
        """Return the best point of a combinatorial search from `x`, or None.

        This is the hand-written form for `LocalSearch`: no other solver sees its answer, so they
        stay independent checks of it. It runs once for each start, and not when `x0` is given.
        A `KeyboardInterrupt` that it raises may carry its best point so far as the attribute `x`.
        """
        return None

    def smooth_form(self, subproblem: Subproblem, smoothing: float) -> Smooth | None:
        """Return a hand-written smooth form, in place of the one derived from the terms."""
        return None

    def split_form(self, subproblem: Subproblem) -> Splitting | None:
        """Return a hand-written ADMM splitting, scaled so that ``mu = 1`` is a fair penalty."""
        return None

    def majoriser_form(self, subproblem: Subproblem) -> Majoriser | None:
        """Return a hand-written majoriser, in place of the one derived from the terms."""
        return None

    def _compiled(self, x0: object, inner: object) -> Model:
        return reduced_model(self, x0)

    def _combined(self) -> Function | None:
        """The function that makes one value of a sum's ratios."""
        return None

    def _conclude(self, result: Result) -> None:
        """Called with each result before the user sees it."""

    def _rounding_share(self, x: Array) -> float:
        """About the share of the ratio at x that is the rounding of single-precision data."""
        return 0.0

    def _gives(self, hook: str) -> bool:
        """Whether a subclass or the instance has a `hook` of its own."""
        return getattr(getattr(self, hook), "__func__", None) is not getattr(RatioProblem, hook)
