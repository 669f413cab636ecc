"""A box, and perhaps a ball, around a domain. The ranges of terms are worked out on it."""

import math
from dataclasses import dataclass

import numpy as np

from ratioopt._conic import Expression
from ratioopt._core.arrays import Array, norm
from ratioopt._core.tolerances import DENSE_LIMIT


@dataclass(frozen=True, eq=False)
class Region:
    """Its limits and its centre have the shape of x."""

    lower: Array
    upper: Array
    centre: Array
    radius: float = math.inf

    def ends(self, z: Expression) -> tuple[Array, Array]:
        """The least and the greatest value of each affine function."""
        lower, upper, middle = self.lower.ravel(), self.upper.ravel(), z.at(self.centre.ravel())
        lengths = np.sqrt(np.bincount(z.rows, z.values**2, len(z)))
        reach = np.where(lengths > 0, self.radius, 0.0) * lengths
        low, high = z._least(lower, upper), -(-z)._least(lower, upper)
        return np.maximum(low, middle - reach), np.minimum(high, middle + reach)

    def longest(self, z: Expression) -> float:
        """A limit on the norm of a vector of affine functions."""
        longest = norm(np.abs(self.ends(z)).max(axis=0))
        if self.radius == math.inf or max(len(z), self.centre.size) > DENSE_LIMIT:
            return longest
        stretch = np.linalg.norm(z.dense(self.centre.size), 2)
        return min(longest, norm(z.at(self.centre.ravel())) + stretch * self.radius)
