"""The generalised Rayleigh quotient."""

from typing import Any

from ratioopt.domains import Domain, Sphere
from ratioopt.problems._subspace.quadratic import QuadraticRatio
from ratioopt.registry import problems


@problems.register("rayleigh")
class RayleighQuotient(QuadraticRatio):
    r"""The generalised Rayleigh quotient, certified by its eigenvalue.

    $$\min_{\lVert x \rVert = 1} \frac{x^\top A x}{x^\top B x}$$

    It is `TraceRatio` at rank 1, with a vector x of shape (p,).

    Parameters
    ----------
    A, B : array_like, sparse matrix or LinearOperator, shape (p, p)
        Symmetric, with `B` positive semidefinite. Hermitian ones make x complex.
    sense : {"min", "max"}
        Whether to minimise or to maximise the ratio.
    """

    def __init__(self, A: Any, B: Any, *, sense: str = "min") -> None:
        super().__init__(A, B, 1, sense=sense)

    def _domain(self, p: int) -> Domain:
        return Sphere(p, dtype=self._dtype)
