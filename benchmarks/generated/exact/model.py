"""The float64 data of a problem, and their exact values at a point."""

from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from benchmarks.generated.exact.simplex import Vector, dot

INFINITE = 1e20  # many solvers read a limit of this size as none


def exact(numbers: Iterable) -> list[Fraction]:
    return [each if isinstance(each, Fraction) else Fraction(float(each)) for each in numbers]


@dataclass(frozen=True)
class Kink:
    """``weight * penalty(B @ x + offset)``, where the penalty is "L1", "Hinge" or "Max"."""

    penalty: str
    weight: float
    B: np.ndarray
    offset: np.ndarray

    @cached_property
    def maxima(self) -> list[list[Vector]]:
        """The penalty as a sum of maxima of affine pieces, each with its constant last."""
        rows = [exact(row) for row in np.column_stack([self.B, self.offset])]
        if self.penalty == "Max":
            return [rows]
        other = {"L1": -1, "Hinge": 0}[self.penalty]
        return [[row, [other * v for v in row]] for row in rows]


@dataclass(frozen=True)
class Function:
    """``c @ x + constant``, plus the kinks."""

    c: np.ndarray
    constant: float
    kinks: tuple[Kink, ...] = ()

    @cached_property
    def affine(self) -> Vector:
        return exact([*self.c, self.constant])

    @cached_property
    def maxima(self) -> list[tuple[Fraction, list[Vector]]]:
        return [(Fraction(kink.weight), pieces) for kink in self.kinks for pieces in kink.maxima]

    def __call__(self, x: Vector, *, ray: bool = False) -> Fraction:
        """The value at x, or the slope far along the ray x."""
        point = [*x, Fraction(not ray)]
        kinks = (w * max(dot(piece, point) for piece in pieces) for w, pieces in self.maxima)
        return dot(self.affine, point) + sum(kinks)

    def size(self, x: Vector) -> float:
        """The sum of the magnitudes of all products at x, to which rounding is proportional."""
        x = np.abs(np.array(x, dtype=float))
        kinks = (abs(k.weight) * np.sum(abs(k.B) @ x + abs(k.offset)) for k in self.kinks)
        return float(abs(self.c) @ x + abs(self.constant) + sum(kinks))


@dataclass(frozen=True)
class Model:
    """The worst of the ratios, on ``lower <= x <= upper`` and ``lb <= A @ x <= ub``.

    The last `integers` entries of x are whole.
    """

    sense: str
    numerators: tuple[Function, ...]
    denominators: tuple[Function, ...]
    lower: np.ndarray
    upper: np.ndarray
    A: np.ndarray
    lb: np.ndarray
    ub: np.ndarray
    integers: int = 0

    @property
    def n(self) -> int:
        return len(self.lower)

    @property
    def sign(self) -> int:
        return 1 if self.sense == "min" else -1

    @property
    def pairs(self) -> list[tuple[Function, Function]]:
        return list(zip(self.numerators, self.denominators, strict=True))

    def ratio(self, x: Vector) -> Fraction:
        return self.sign * max(self.sign * f(x) / g(x) for f, g in self.pairs)

    def rows(self, infinite: float = np.inf) -> list[tuple[Vector, Fraction]]:
        """Each limit below `infinite` in size, as (a, b) with ``a @ x <= b``."""
        A = np.vstack([np.eye(self.n), self.A])
        sides = zip(A, np.r_[self.lower, self.lb], np.r_[self.upper, self.ub], strict=True)
        rows = (row for a, low, high in sides for row in ((-a, -low), (a, high)))
        return [(exact(a), Fraction(b)) for a, b in rows if b < infinite]

    def violation(self, x: Vector) -> Fraction:
        """The largest excess of a row or limit, as a share of ``|a| @ |x| + |b|``."""
        sizes = [abs(v) for v in x]
        shares = (
            excess / (dot([abs(v) for v in a], sizes) + abs(b))
            for a, b in self.rows()
            if (excess := dot(a, x) - b) > 0
        )
        return max(shares, default=Fraction(0))

    def __str__(self) -> str:
        """The data as Python, with every digit."""
        lines = [f"sense, integers = {self.sense!r}, {self.integers}"]
        for name in ("lower", "upper", "lb", "ub"):
            lines.append(f"{name} = {getattr(self, name).tolist()}")
        lines += ["A = [", *(f"    {row}," for row in self.A.tolist()), "]"]
        for i, pair in enumerate(self.pairs):
            for name, part in zip("fg", pair, strict=True):
                lines.append(f"{name}{i} = Dot({part.c.tolist()}) + {float(part.constant)}")
                for k in part.kinks:
                    inner = f"Linear({k.B.tolist()}, offset={k.offset.tolist()})"
                    lines.append(f"{name}{i} += {float(k.weight)} * {k.penalty}({inner})")
        return "\n".join(lines)
