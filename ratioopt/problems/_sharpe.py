"""The portfolio of greatest Sharpe ratio."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ratioopt._core.alignment import Labels
from ratioopt._core.arrays import EPS, Array, norm
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import as_array, as_symmetric, check_memory
from ratioopt._core.precision import precision_of, rounding_share
from ratioopt._model import side
from ratioopt._numerics.rank import ZERO_VARIANCE, semidefinite_root
from ratioopt._problem import RatioProblem
from ratioopt.domains import Domain, Simplex
from ratioopt.forms._least_squares import gain_over_norm
from ratioopt.problems._builtin import BuiltinProblem, relies_on
from ratioopt.registry import problems
from ratioopt.terms import L2, Dot, Linear
from ratioopt.terms._quotient import Quotient

# What averaging leaves of a constant return: this share of it, or this many of its roundings.
_CONSTANT_SHARE, _CONSTANT_ROUNDINGS = 1e-9, 300
# Factorising the covariance holds about this many matrices of its size at once.
_COPIES = 6


@problems.register("sharpe")
class SharpeRatio(BuiltinProblem):
    r"""The portfolio with the greatest excess return for each unit of risk.

    $$\max_{x \in C} \frac{(\mu - r_f)^\top x}{\sqrt{x^\top \Sigma x}}$$

    Cash, an asset without risk that earns `risk_free`, changes no ratio. On the simplex it gets the
    weight 0.

    Parameters
    ----------
    mean : array_like, shape (n,)
        The expected return of each asset.
    covariance : array_like, shape (n, n)
        Positive semidefinite. A riskless portfolio that gains makes the ratio unbounded.
        A pandas frame is put in the order of the labels of `mean`.
    risk_free : float
        The return of cash, in the unit of `mean`.
    domain : Domain, optional
        The set C of portfolios. Its pandas labels are put in the order of `mean`. `Simplex` by
        default: long only, and fully invested.
    """

    sense = "max"

    def __init__(
        self,
        mean: ArrayLike,
        covariance: ArrayLike,
        *,
        risk_free: float = 0.0,
        domain: Domain | None = None,
    ) -> None:
        assets = Labels()
        means = as_array(assets.align(mean, "mean", 0), "mean", ndim=1)
        rate = float(as_array(risk_free, "risk_free", ndim=0))
        matrix = as_symmetric(assets.align(covariance, "covariance", 0, 1), "covariance")
        if matrix.shape[0] != len(means):
            raise InputError(f"covariance needs one row for each of the {len(means)} means.")
        if domain is not None and not (isinstance(domain, Domain) and domain.shape == means.shape):
            raise InputError(f"domain must be a domain of {len(means)} weights, not {domain!r}.")
        domain = domain and domain._aligned(assets)
        check_memory(
            _COPIES * 8.0 * len(means) ** 2, "a factor of the covariance", "Use fewer assets."
        )
        matrix = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
        self._precision = precision_of(covariance)
        noise = max(_CONSTANT_SHARE, _CONSTANT_ROUNDINGS * max(precision_of(mean), self._precision))
        variances = np.abs(matrix.diagonal())
        floor = np.maximum((noise * means) ** 2, ZERO_VARIANCE * variances.max())
        riskless = (matrix**2 <= np.outer(floor, np.maximum(variances, floor))).all(axis=1)
        root = semidefinite_root(
            matrix * np.outer(~riskless, ~riskless), "covariance", self._precision
        )
        excess = means - rate
        excess[~root.any(axis=0) & (np.abs(excess) <= noise * np.abs(means).max())] = 0.0
        self._set_up(excess, root, domain)

    def _set_up(self, excess: Array, root: Array, domain: Domain | None = None) -> None:
        self._excess, self._root, self._risks = excess, root, np.linalg.norm(root, axis=0)
        vars(self).pop("_arbitrage", None)
        domain = domain or Simplex(len(excess))
        # The hooks below hold where every long-only direction is open.
        self._long_only = type(domain) is Simplex and domain.total == 1
        self._declare(domain=domain, numerator=Dot(excess), denominator=L2(Linear(root)))

    def _in_units_of_risk(self) -> tuple[Array, Array, Array]:
        """The excess returns and the root, for holdings of unit risk; and those units."""
        units = np.where(self._risks > 0, self._risks, self._risks.max())
        return self._excess / units, self._root / units, units

    def _single_ratios(self) -> Array:
        return np.where(self._risks > 0, self._in_units_of_risk()[0], -np.inf)

    @cached_property
    def _arbitrage(self) -> Array | None:
        """A portfolio that gains without risk, if there is one."""
        from scipy.optimize import nnls

        gains, root, units = self._in_units_of_risk()
        if len(root) == len(gains) or gains.max() <= 0 or not self._long_only:
            return None
        y, misfit = nnls(np.vstack([root, gains / gains.max()]), np.r_[np.zeros(len(root)), 1.0])
        # Rounded data may hide a riskless portfolio of no gain behind one of a tiny gain.
        exact = misfit <= len(gains) * EPS * y.sum() and y.sum() ** 2 * self._precision < 1
        return y / units / (y / units).sum() if exact else None

    @relies_on()
    def reduced(self) -> tuple[RatioProblem, Array] | None:
        """Leave out cash, at which the ratio is 0 / 0."""
        kept = (self._risks > 0) | (self._excess != 0)
        if kept.all() or not self._long_only:
            return None
        smaller = self._copy()
        smaller._set_up(self._excess[kept], self._root[:, kept])
        return smaller, np.eye(len(kept))[:, kept]

    @relies_on()
    def starts(self, rng: np.random.Generator) -> Iterator[Array]:
        """Yield the best single asset, or on another domain any portfolio."""
        yield (
            self.domain.minimise_linear(-self._single_ratios())
            if self._long_only
            else self.domain.random(rng)
        )

    def _gives(self, hook: str) -> bool:
        own = getattr(type(self), hook) is getattr(SharpeRatio, hook) and hook not in vars(self)
        return super()._gives(hook) and (self._long_only or not own)

    @relies_on()
    def refine(self, x: Array) -> Array | None:
        """Go to a riskless portfolio that gains, if there is one, all but a rounding of the way."""
        if self._arbitrage is None:
            return None
        riskiest = np.arange(len(x)) == self._risks.argmax()
        return self._arbitrage + EPS * (self._risks @ x / self._risks.max()) * riskiest

    @relies_on("denominator")
    def _rounding_share(self, x: Array) -> float:
        variance = norm(self._root @ x) ** 2
        return rounding_share(self._risks**2, self._precision, x, variance) / 2  # of its root

    @relies_on()
    def bound(self, x: Array) -> float | None:
        """Return a bound by duality: with Σ = R'R, if R'y ≥ μ - r_f then no ratio is above |y|."""
        if not self._long_only:
            return None
        if self._excess.max() <= 0:  # then diversifying only hurts
            return float(self._single_ratios().max())
        exact = gain_over_norm(
            Quotient((-side(self, "numerator")).expanded(), side(self, "denominator"), -1.0), x
        )
        return -exact[1] if exact and self._arbitrage is None else None
