"""Penalties for sparse and robust models: capped norms, powers of norms, and the top k."""

from abc import ABC
from numbers import Real

import numpy as np

from ratioopt._conic import Expression, Programme
from ratioopt._core.arrays import Array, inner, scale_rows, squared_row_norms
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import as_count, as_positive
from ratioopt._tape.epigraphs import power
from ratioopt.operators._proximal import top_k_slope
from ratioopt.registry import proximal
from ratioopt.terms._algebra import Sum, Term
from ratioopt.terms._maps import Constant, Map
from ratioopt.terms._penalties import _SLIGHT, L21, Penalty, RowPenalty


def steepness(penalty: RowPenalty, norms: Array, floor: float) -> Array:
    """The derivative by each row's norm, taken at no less than `floor`."""
    floored = penalty._floored(norms, floor)
    return 2 * floored * penalty.row_weights(floored)


class _ConcaveInNorms(RowPenalty, ABC):
    """Its tangent in the row norms is a weighted `L21` that lies above it, and keeps its zeros."""

    def epigraph(self, programme: Programme, weight: float) -> Expression | None:
        if isinstance(self.of, Constant) or self._own_curvature == "convex" or weight < 0:
            return super().epigraph(programme, weight)
        x, programme.exact = programme.point, False
        norms = self.of._norms(x)
        slopes = steepness(self, norms, _SLIGHT * self._unit(x))
        tangent = (slopes * programme.norms(self._argument(programme), len(norms))).sum()
        return weight * (tangent + (self.of_norms(norms) - inner(slopes, norms)))


class Capped(_ConcaveInNorms):
    r"""$\sum_i \min(\lVert z_i \rVert_2, \text{cap})$, to which no outlier adds more than the cap.

    It is not convex, so it gives no certificate. The entries of a vector count as its rows.

    Parameters
    ----------
    of : map, optional
        What it acts on. By default, x itself.
    cap : float
        Positive, and in the units of z.
    """

    _nonnegative = True
    _own_curvature = "unknown"

    def __init__(self, of: Map | None = None, *, cap: float = 1.0) -> None:
        super().__init__(of)
        self.cap = as_positive(cap, "cap")

    def of_norms(self, norms: Array) -> float:
        return float(np.minimum(norms, self.cap).sum(dtype=float))

    def row_weights(self, norms: Array) -> Array:
        return 0.5 * (norms < self.cap) / norms

    def prox(self, v: Array, step: float) -> Array:
        return proximal["capped"](v, step, cap=self.cap)

    def _unit(self, x: Array) -> float:
        """Outliers must not widen the smoothing beyond the cap."""
        return min(super()._unit(x), self.cap)

    def _convex_parts(self) -> tuple[L21, "_Excess"]:
        """(a, b) with self = a - b. They are cached, since solvers identify terms by `id`."""
        parts = vars(self).get("_parts_of_cap")
        if not parts or parts[1].of is not self.of or parts[1].cap != self.cap:
            parts = vars(self)["_parts_of_cap"] = L21(self.of), _Excess(self.of, self.cap)
        return parts


class _Excess(Penalty):
    """The sum of max(norm - cap, 0) over the rows."""

    _nonnegative = True

    def __init__(self, of: Map, cap: float) -> None:
        super().__init__(of)
        self.cap = cap

    def value(self, z: Array) -> float:
        return float(np.maximum(np.sqrt(squared_row_norms(z)) - self.cap, 0.0).sum(dtype=float))

    def prox(self, v: Array, step: float) -> Array:
        return v - step * self._slope(v, step)

    def _slope(self, z: Array, smoothing: float) -> Array:
        norms = np.sqrt(squared_row_norms(z))
        shares = np.clip((norms - self.cap) / smoothing, 0.0, 1.0)
        return scale_rows(shares / np.maximum(norms, self.cap), z)

    def _unit(self, x: Array) -> float:
        return self.cap

    def conic(self, programme: Programme, z: Expression) -> Expression:
        norms = programme.norms(z, len(self.of(programme.point)))
        return programme.positive_part(norms - self.cap).sum()

    def __repr__(self) -> str:
        return f"the cap on {self.of}"


def with_convex_caps(terms: Sum, sign: float) -> Sum:
    """Write each `Capped` that ``sign * terms`` subtracts as a difference of convex terms.

    There its cap is a convex kink, on which optima lie, and which the solvers must see as one.
    """
    found: list[tuple[float, Term]] = []
    for weight, term in terms:
        if sign * weight < 0 and type(term) is Capped and not isinstance(term.of, Constant):
            found += zip((weight, -weight), term._convex_parts(), strict=True)
        else:
            found.append((weight, term))
    return terms if len(found) == len(terms.terms) else Sum(found, terms.constant)


class L2p(_ConcaveInNorms):
    r"""$\sum_i \lVert z_i \rVert_2^p$. The entries of a vector count as its rows.

    Parameters
    ----------
    of : map, optional
        What it acts on. By default, x itself.
    p : float
        Above 0 and at most 2. Below 1 the penalty is not convex, and gives no certificate.
    """

    _nonnegative = True

    def __init__(self, of: Map | None = None, *, p: float = 0.5) -> None:
        super().__init__(of)
        if isinstance(p, bool) or not isinstance(p, Real) or not 0 < float(p) <= 2:
            raise InputError(f"p must be above 0 and at most 2, not {p!r}.")
        self.p: float = float(p)
        self._own_curvature = "convex" if self.p >= 1 else "unknown"
        self.differentiable = self.p == 2  # below that, its curvature at 0 is as bad as a kink

    def of_norms(self, norms: Array) -> float:
        return float((norms**self.p).sum(dtype=float))

    def row_weights(self, norms: Array) -> Array:
        return self.p / 2 * norms ** (self.p - 2)

    def prox(self, v: Array, step: float) -> Array:
        return proximal["l2p"](v, step, p=self.p)

    def conic(self, programme: Programme, z: Expression) -> Expression | None:
        if self.p < 1 or programme._is_local:
            return None
        norms = programme.norms(z, len(self.of(programme.point)))
        return (norms if self.p == 1 else power(self.p, programme, norms)).sum()


class TopK(Penalty):
    r"""$\sum_{i=1}^k |z|_{[i]}$, the sum of the `k` largest magnitudes among the entries of z.

    It is a norm, which equals `L1` exactly where at most `k` entries are not 0.

    Parameters
    ----------
    of : map, optional
        What it acts on. By default, x itself.
    k : int
        How many of the largest magnitudes are summed.
    """

    _nonnegative = True

    def __init__(self, of: Map | None = None, *, k: int) -> None:
        super().__init__(of)
        self.k = as_count(k, "k")

    def value(self, z: Array) -> float:
        edge = max(z.size - self.k, 0)
        return float(np.partition(np.abs(z), edge, axis=None)[edge:].sum(dtype=float))

    def prox(self, v: Array, step: float) -> Array:
        return proximal["top_k"](v, step, k=self.k)

    def _slope(self, z: Array, smoothing: float) -> Array:
        return top_k_slope(z, smoothing, self.k)

    def conic(self, programme: Programme, z: Expression) -> Expression:
        k, sizes = min(self.k, len(z)), programme.norms(z, len(z))
        edge = programme.variables(np.sort(np.abs(programme.value(z)))[[-k]])
        return k * edge + programme.positive_part(sizes - edge).sum()


def relaxed(term: Term) -> Term:
    """The term with `L21` for each penalty here that is not convex: the usual way to a start."""

    def rule(_: float, leaf: Term) -> Term:
        nonconvex = isinstance(leaf, _ConcaveInNorms) and leaf._own_curvature != "convex"
        return L21(leaf.of) if nonconvex else leaf  # type: ignore[attr-defined]

    return term._substituted(rule)
