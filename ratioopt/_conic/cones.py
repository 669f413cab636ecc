"""The cones that a programme's rows may lie in. Each method takes one cone a row of its array."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ratioopt._core.arrays import TINY, Array


@dataclass(frozen=True)
class Cone:
    """A cone of `size` entries.

    In a power cone, the geometric mean of the first entries, with these `weights`, is at least the
    norm of the rest. One weight makes it the second-order cone, and two halves the rotated one.
    The exponential cone is y exp(x / y) <= z. A semidefinite matrix is given by its lower
    triangle, row by row, with the entries off the diagonal times the root of 2.
    """

    kind: Literal["power", "exponential", "semidefinite"]
    size: int
    weights: tuple[float, ...] = (1.0,)

    @property
    def is_second_order(self) -> bool:
        return self.kind == "power" and len(self.weights) == 1

    @property
    def is_rotated(self) -> bool:
        return self.weights == (0.5, 0.5)

    @property
    def order(self) -> int:
        """The number of rows of a semidefinite matrix."""
        return math.isqrt(2 * self.size)

    @property
    def groups(self) -> Array:
        """A number for each entry. Entries with one number must be scaled alike."""
        if self.kind == "exponential":
            return np.array([0, 0, 1])
        heads = len(self.weights)
        return np.minimum(np.arange(self.size), heads if heads > 1 else 0)

    def balanced(self, logs: Array) -> Array:
        """The nearest logarithms of the groups' factors that leave a power cone the same set."""
        normal = np.append(self.weights, -1.0)
        return logs - np.outer(logs @ normal / (normal @ normal), normal)

    def into_dual(self, z: Array) -> Array:
        """A point of the dual cone, which is z if z is in it."""
        z = z.copy()
        if self.kind == "semidefinite":
            i, j = np.tril_indices(self.order)
            matrices = np.zeros((len(z), self.order, self.order))
            matrices[:, i, j] = z / np.where(i == j, 1.0, math.sqrt(2))
            return z - np.outer(np.linalg.eigvalsh(matrices)[:, 0].clip(max=0), i == j)
        if self.kind == "exponential":
            u, v, w = z[:, 0].clip(max=0), z[:, 1], z[:, 2].clip(0)
            # Either v or w can be raised. Raise the one that changes by the smaller share.
            least_v = np.where(u < 0, u * (1 + np.log((w + TINY) / (TINY - u))), 0.0)
            least_w = np.where(u < 0, -u * np.exp(v / np.minimum(u, -TINY) - 1), w)
            by_w = (u < 0) & ((least_w - w) * np.abs(v) < (least_v - v) * w)
            v, w = np.where(by_w, v, v.clip(least_v)), np.where(by_w, w.clip(least_w), w)
            return np.column_stack([u, v, w])
        k, weights = len(self.weights), np.array(self.weights)
        z[:, :k] = z[:, :k].clip(0)
        room, length = np.prod((z[:, :k] / weights) ** weights, 1), np.linalg.norm(z[:, k:], axis=1)
        z[:, k:] *= np.where(length > room, room / (length + TINY), 1.0)[:, None]
        return z
