"""A gain over a norm on the simplex, which is nonnegative least squares."""

import numpy as np

from ratioopt._core.arrays import Array, norm, squared_row_norms
from ratioopt._rows.points import DensePoints
from ratioopt.domains._constraints import Constraints
from ratioopt.terms import L2, Linear, Term
from ratioopt.terms._quotient import Quotient

# A dual point may miss its constraints by this share of the best single ratio: rounding.
_DUAL_SLACK = 1e-11
_PIVOTS = 30  # block pivoting ends within about ten, or else it cycles


def is_gain_over_norm(ratio: Term, x: Array, data: Constraints | None) -> bool:
    """Whether the ratio is ``-m @ x / |R x|`` on the simplex, with a dense R."""
    if not isinstance(ratio, Quotient) or x.ndim > 1 or not (data and data.is_simplex):
        return False
    below = ratio.denominator
    if len(below.terms) != 1 or below.constant or ratio.numerator.curvature != "affine":
        return False
    ((weight, risk),) = below.terms
    if type(risk) is not L2 or type(risk.of) is not Linear or weight < 0:
        return False
    return risk.of.offset is None and isinstance(risk.of.rows.points, DensePoints)


def gain_over_norm(ratio: Quotient, x: Array) -> tuple[Array, float] | None:
    """The minimiser and its proved value, unless nothing gains or something gains without risk.

    Only the direction of x matters, and that of the y >= 0 that minimises |R y|^2 / 2 - m @ y is
    best. An active set method finds it in a fraction of an interior point method's time.
    """
    ((weight, risk),), above, total = ratio.denominator.terms, ratio.numerator, x.sum()
    R, gains = risk._rows()[0].dense(), -above.gradient_at(x) - above.value_at(0 * x) / total
    lengths = np.sqrt(squared_row_norms(R.T))
    if not lengths.all() or gains.max() <= 0:
        return None
    R, gains = R / lengths, gains / lengths
    for method in (_by_block_pivoting, _by_nnls):
        if (y := method(R, gains)) is not None:
            # By duality, no ratio is above |u| if R'u >= m.
            u = (image := R @ y) * (gains @ y) / (image @ image)
            if (gains - u @ R).max() <= _DUAL_SLACK * gains.max():
                return total * y / lengths / (y / lengths).sum(), -norm(u) / weight
    return None


def _by_block_pivoting(R: Array, gains: Array) -> Array | None:
    """Júdice and Pires's method (1994), which changes many entries for each Cholesky factor."""
    from scipy.linalg import cho_solve

    gram, held = R.T @ R, gains > 0
    for _ in range(_PIVOTS):
        y = np.zeros(len(gains))
        try:
            factor = np.linalg.cholesky(gram[held][:, held])
        except np.linalg.LinAlgError:
            return None
        y[held] = cho_solve((factor.T, False), gains[held], check_finite=False)
        wrong = np.where(held, y < 0, gains - gram @ y > _DUAL_SLACK * gains.max() / 2)
        if not wrong.any():
            return y
        held = held ^ wrong
    return None


def _by_nnls(R: Array, gains: Array) -> Array:
    """The y >= 0 nearest to R y = 0 and m @ y = 1, an entry at a time. R may be singular."""
    from scipy.optimize import nnls

    system = np.vstack([R, gains / gains.max()])
    return nnls(system, np.eye(1, len(system), len(R))[0], maxiter=_PIVOTS * len(gains))[0]
