"""The linear-fractional programme."""

import numpy as np
from numpy.typing import ArrayLike

from ratioopt._core.alignment import Labels
from ratioopt._core.arrays import Array
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import as_array, as_choice
from ratioopt._model import sign_of
from ratioopt.domains import Constrained, Domain
from ratioopt.problems._builtin import BuiltinProblem, relies_on
from ratioopt.registry import problems
from ratioopt.terms import Dot, Term


@problems.register("linear_fractional")
class LinearFractional(BuiltinProblem):
    r"""A ratio of two affine functions, certified by the vertex that minimises f - λg.

    $$\min_{x \in C} \frac{c^\top x + c_0}{d^\top x + d_0}$$

    Parameters
    ----------
    c, d : array_like, shape (n,)
        A pandas `d` is put in the order of the labels of `c`.
    domain : Constrained, Box, Simplex, or another domain with `minimise_linear`
        The denominator must be positive on all of it.
    c0, d0 : float
        The constants of the numerator and of the denominator.
    sense : {"min", "max"}
        Whether to minimise or to maximise the ratio.
    """

    numerator: Term
    denominator: Term

    def __init__(
        self,
        c: ArrayLike,
        d: ArrayLike,
        domain: Domain,
        *,
        c0: float = 0.0,
        d0: float = 0.0,
        sense: str = "min",
    ) -> None:
        for axis, labels in enumerate([rows := Labels(), Labels()]):
            c, d = labels.align(c, "c", axis), labels.align(d, "d", axis)
        domain = domain._aligned(rows) if isinstance(domain, Domain) else domain
        self._c, self._d = as_array(c, "c"), as_array(d, "d")
        stated = isinstance(domain, Constrained)
        if not stated and not (isinstance(domain, Domain) and domain.minimises("linear")):
            raise InputError(
                f"domain must be Constrained, a Box, a Simplex or the like, not {domain!r}."
            )
        if not self._c.shape == self._d.shape == domain.shape:
            raise InputError(
                f"c and d need the shape {domain.shape}, not {self._c.shape} and {self._d.shape}."
            )
        denominator = Dot._of(self._d) + float(as_array(d0, "d0", ndim=0))
        self._declare(
            domain=domain,
            numerator=Dot._of(self._c) + float(as_array(c0, "c0", ndim=0)),
            denominator=denominator,
            sense=as_choice(sense, "sense", ["min", "max"]),
        )
        if stated:  # on a cone it may vanish at the apex, so the solve judges it
            return
        least = denominator(domain.minimise_linear(self._d))
        if not least > 0 and self._keeps(LinearFractional, "domain", "denominator"):
            raise InputError(
                f"The denominator d @ x + d0 must be positive on the whole domain, but falls to "
                f"{least:.3g}. Raise d0, or shrink the domain."
            )

    @relies_on("numerator", "denominator")
    def bound(self, x: Array) -> float | None:
        """Return λ, moved by the least of f - λg over the least of g."""
        if not self.domain.minimises("linear"):
            return None
        ratio, sign = self.numerator(x) / self.denominator(x), sign_of(self)
        vertex = self.domain.minimise_linear(sign * (self._c - ratio * self._d))
        least = self.denominator(self.domain.minimise_linear(self._d))
        if not (np.isfinite(vertex).all() and least > 0):
            return None
        gap = sign * (self.numerator(vertex) - ratio * self.denominator(vertex))
        return ratio + sign * min(gap, 0.0) / least
