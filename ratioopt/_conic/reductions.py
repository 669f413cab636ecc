"""Changes of variables that an engine solves in place of a scaled form."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ratioopt._conic.engines import Answer, Standard
from ratioopt._conic.scaling import Scaling
from ratioopt._core.arrays import Array, norm

# A homogenising variable below this share of the others is zero: the minimum lies at infinity.
_AT_INFINITY = 1e-13
# The Gram matrix of a norm replaces its cone where at least this share of its entries is nonzero.
_DENSE = 0.05


class CharnesCooper:
    """A ratio in the variables (t v, t), where t makes the denominator 1.

    It is scaled to about 1 at the point `here`, and so t is.
    """

    def __init__(self, scaling: Scaling, here: Array) -> None:
        z, factors, self.below = scaling.z, scaling.factors, scaling.form.denominator
        sizes = abs(z).at(np.minimum(np.abs((here - scaling.origin) / scaling.units), 1.0))
        factors[self.below] = 1 / max(sizes[self.below], 1 / factors[self.below])
        factors[-1] = 1 / max(abs(z.offset[-1]), 1 / factors[-1])
        self.scaling = scaling

    def apply(self) -> Standard:
        scaling, width = self.scaling, self.scaling.form.width
        z = (scaling.factors * scaling.z)._homogenised(width)
        z.offset[self.below] = -1.0
        return scaling.apply(z, width + 1)

    def invert(self, answer: Answer) -> tuple[Array, float, Array]:
        scaling, v, size = self.scaling, answer.v, self.scaling.factors[self.below]
        t = float(v[-1]) if v[-1] > _AT_INFINITY * np.abs(v).max() else 0.0
        z = scaling.invert(replace(answer, v=v[:-1]))[2]
        return size * (t * scaling.origin + scaling.units * v[:-1]), float(size * t), z


@dataclass(frozen=True, eq=False)
class Squared:
    """An objective that is the norm of a dense ``M @ v``, replaced by half its square.

    The engine's linear systems then have half the order, and it needs fewer of them.
    """

    form: Standard
    M: Array
    head: int
    start: int

    @classmethod
    def of(cls, form: Standard) -> "Squared | None":
        (used,), A = np.nonzero(form.c), form.A
        if len(used) != 1 or not form.cones or form.c[used[0]] < 0:
            return None
        (cone, count), head = form.cones[-1], used[0]
        start, column = len(form.b) - cone.size, slice(A.indptr[head], A.indptr[head + 1])
        alone = A.indices[column].tolist() == [start] and (A.indices == start).sum() == 1
        if not (cone.is_second_order and count == 1 and alone and not form.b[start:].any()):
            return None
        if np.count_nonzero(A.indices > start) < _DENSE * len(form.c) ** 2:
            return None
        tail, M = A.indices > start, np.zeros((cone.size - 1, len(form.c)))
        columns = np.repeat(np.arange(len(form.c)), np.diff(A.indptr))
        M[A.indices[tail] - start - 1, columns[tail]] = A.data[tail] / A.data[column][0]
        return cls(form, M, head, start)

    def apply(self) -> Standard:
        form, start, P = self.form, self.start, self.M.T @ self.M
        P[self.head, self.head] = 1.0  # it is in no row now
        rest = {"A": form.A[:start], "b": form.b[:start], "cones": form.cones[:-1]}
        return replace(form, c=0 * form.c, P=P, **rest)

    def invert(self, answer: Answer) -> Answer:
        v, image = answer.v.copy(), self.M @ answer.v
        v[self.head] = length = norm(image)
        price = self.form.c[self.head] / (length or math.inf)
        cone = np.append(length, -image) / self.form.A.data[self.form.A.indptr[self.head]]
        return replace(answer, v=v, z=price * np.concatenate([answer.z, cone]))
