"""A tape as a sum of terms. What no term matches stays a tape, with its curvature if it has one."""

import math
from contextlib import suppress
from functools import cached_property, partial
from typing import cast

import numpy as np
from scipy import sparse

from ratioopt._core.arrays import EPS, Array
from ratioopt._core.errors import InputError
from ratioopt._model.maps import Maps
from ratioopt._numerics.linalg import dense
from ratioopt._tape import AffineForms, Tape
from ratioopt._tape.affine import Matrix
from ratioopt._tape.convexity import Convexity, NoCurvature
from ratioopt._tape.quadratics import Form, as_squares, is_product, quadratic_form
from ratioopt._tape.recorder import Recorder
from ratioopt._tape.sandwich import sandwiches
from ratioopt._tape.symbol import Symbol
from ratioopt.domains._limits import Limits
from ratioopt.domains._packing import Packing
from ratioopt.terms import (
    L1,
    L2,
    L21,
    Capped,
    CVaR,
    Dot,
    Hinge,
    Identity,
    L2p,
    Linear,
    Max,
    Nuclear,
    Quadratic,
    SquaredL2,
    Sum,
    Term,
    TopK,
)
from ratioopt.terms._recorded import Recorded

Weights = dict[int, Array]

# Each term costs a call in Python, so a loop over entries is better left as one tape.
_MOST_TERMS = 12
_MOST_ENTRIES = 1500  # of a matrix variable, for a quadratic form in all of them to be cheap


def recognised(tape: Tape, name: str, packing: Packing) -> Sum:
    """The terms of a tape of one entry."""
    with suppress(
        InputError, np.linalg.LinAlgError
    ):  # data that a term refuses, such as infinite ones
        return _Recognition(tape, name, packing).terms()
    return Recorded(name, tape, obstacle="its data are not finite, or of extreme size").expanded()


def convexity_on(tape: Tape, packing: Packing) -> Convexity:
    domain, data = packing.domain, packing.domain._constraint_data
    if not (domain.convex or (data and data.convex)):
        raise NoCurvature("its domain is not known to be convex")
    return Convexity(tape, Limits(data))


class _Recognition:
    def __init__(self, tape: Tape, name: str, packing: Packing) -> None:
        self.tape, self.name, self.packing, self.forms = tape, name, packing, AffineForms(tape)
        self.maps, self.shape = Maps(name, packing), tape.steps[0].shape

    @cached_property
    def _recorder(self) -> Recorder:
        return Recorder.after(self.tape, self.forms.offsets)

    def _at(self, place: int) -> Symbol:
        """A step, from which to record the argument of a penalty."""
        return Symbol(self._recorder, place)

    def terms(self) -> Sum:
        found, rest = self._summands(len(self.tape.steps) - 1)
        if not rest:
            return found
        if (left := self._remainder(found, rest)).terms[-1][1].curvature != "unknown":
            return left
        self.maps.curved = True  # a kink of a smooth map is exact for some solvers
        more, still = self._matched(rest)
        return self._remainder((found + more).expanded(), still) if more.terms else left

    def _remainder(self, found: Sum, rest: Weights) -> Sum:
        if not rest:
            return found
        tape = self.tape
        if all(isinstance(term, Dot) for _, term in found):
            found = Sum([])
        else:
            sums = [_weighted_sum(self._at(place), w) for place, w in rest.items()]
            tape = self._recorder.tape(sum(sums[1:], sums[0]).place)
        try:
            left = Recorded(self.name, tape, convexity_on(tape, self.packing))
        except NoCurvature as error:
            left = Recorded(self.name, tape, obstacle=str(error))
        return (found + left).expanded()

    def _summands(self, place: int) -> tuple[Sum, Weights]:
        constant, weights = self.forms.summands(place)
        if self.tape.constant(place) is not None:
            weights = {}
        if not math.isfinite(constant):
            raise InputError
        linear = Dot(weights.pop(0)) + constant if 0 in weights else Sum([], constant)
        found, rest = self._matched(weights)
        return (linear + found).expanded(), rest

    def _matched(self, weights: Weights) -> tuple[Sum, Weights]:
        """The terms that match weighted steps, and the steps that none does."""
        found, rest = Sum([]), dict(weights)
        products = {i: w for i, w in weights.items() if is_product(self.forms, i)}
        mixed = any(self.tape.steps[i].operation != "square" for i in products)
        if mixed and (form := self._quadratic(products)) is not None:
            found, rest = form.expanded(), {i: w for i, w in rest.items() if i not in products}
        for place, weight in list(rest.items()) if len(rest) <= _MOST_TERMS else ():
            rule = getattr(self, f"_{self.tape.steps[place].operation}", None)
            if not rule or self.tape.steps[place].is_complex:
                continue
            parts = [(sign, (sign * weight).clip(0)) for sign in (1.0, -1.0)]
            terms = [(sign, rule(self._at(place), part)) for sign, part in parts if part.any()]
            if all(term is not None for _, term in terms):
                found = sum((sign * term for sign, term in terms), found)
                del rest[place]
        return found, rest

    # Each rule takes a step and nonnegative weights, and returns their sum of products or None.

    def _square(self, y: Symbol, w: Array) -> Term | None:
        if not is_product(self.forms, y.place):
            return None
        factor, z = _weighted(y.operand(), np.sqrt(w))
        return _times(factor**2, self.maps.entrywise(SquaredL2, _real_entries(z), keeps_phase=True))

    def _abs(self, y: Symbol, w: Array) -> Term | None:
        if y.operand().step.is_complex:
            return self._norm(y, w)
        factor, z = _weighted(y.operand(), w)
        return _times(factor, self.maps.entrywise(L1, z))

    def _norm(self, y: Symbol, w: Array) -> Term | None:
        if y.size == 1:  # its one kink is seldom met, so match only an affine argument
            z = _real_entries(y.operand())
            return _times(w.item(), self.maps.entrywise(L2, z, keeps_phase=True, curved=False))
        if (factor := _uniform(w)) is not None:
            return _times(factor, self.maps.rowwise(L21, _rows(y)))
        return self.maps.rowwise(partial(L21, weights=w.ravel()), _rows(y))

    def _max(self, y: Symbol, w: Array) -> Term | None:
        if y.size > 1:
            return None
        z = y.operand()
        if z.unshaped().step.operation == "abs" and not z.unshaped().operand().step.is_complex:
            return _times(w.item(), self.maps.entrywise(partial(TopK, k=1), z.unshaped().operand()))
        return _times(w.item(), self.maps.entrywise(Max, z))

    def _maximum(self, y: Symbol, w: Array, sign: float = 1.0) -> Term | None:
        """max(a, b) is b + max(a - b, 0), where b is the affine one."""
        a, b = sorted(
            y.step.operands,
            key=lambda i: (self.forms.is_affine[i], not self.tape.steps[i].operands and i > 0),
        )
        if not self.forms.is_affine[b]:
            return None
        factor, z = _weighted(sign * (self._at(a) - self._at(b)), w)
        if (hinge := self.maps.entrywise(Hinge, z)) is None:
            return None
        if (level := self.tape.constant(b)) is not None:
            return sign * factor * hinge + float(np.sum(w * level))
        line = self._recorder.tape((w * self._at(b)).sum().place)
        return sign * factor * hinge + recognised(line, self.name, self.packing)

    def _minimum(self, y: Symbol, w: Array) -> Term | None:
        places, factor = y.step.operands, _uniform(w)
        for norms, level in places, places[::-1]:
            cap, rows = _uniform(self.tape.constant(level)), _rows(self._at(norms).unshaped())
            if factor and cap and cap > 0 and rows is not None and len(rows) == y.size:
                return _times(factor, self.maps.rowwise(partial(Capped, cap=cap), rows))
        return self._maximum(y, w, -1.0)

    def _power(self, y: Symbol, w: Array) -> Term | None:
        p, norms, factor = y.step.parameter, y.operand().unshaped(), _uniform(w)
        if p == 0.5 and y.size == 1 and (norm := self._root(y.step.operands[0])) is not None:
            return w.item() * norm
        if norms.step.operation == "sum" and norms.operand().step.operation == "square":
            p, norms = 2 * p, norms.operand().operand().then("norm", norms.step.parameter)
        # On a convex domain, a power above 1 is better left smooth and with its cones.
        if not factor or not 0 < p < (1 if self.packing.domain.convex else 2):
            return None
        return _times(factor, self.maps.rowwise(partial(L2p, p=p), _rows(norms)))

    def _sort(self, y: Symbol, w: Array) -> Term | None:
        """The sum of the largest or of the least entries."""
        w, z, k = w.ravel(), y.operand(), int(np.count_nonzero(w))
        if y.size > y.shape[-1] or (not (top := _uniform(w[-k:])) and not _uniform(w[:k])):
            return None
        if top and (size := z.unshaped()).step.operation == "abs":
            real = not size.operand().step.is_complex
            return (
                _times(top, self.maps.entrywise(partial(TopK, k=k), size.operand()))
                if real
                else None
            )
        mean = self.maps.entrywise(partial(CVaR, level=1 - k / len(w)), z if top else -z)
        return _times(k * (top or -w[0]), mean)

    def _singular_values(self, y: Symbol, w: Array) -> Term | None:
        z = y.operand()
        if z.ndim != 2 or z.step.is_complex or not (factor := _uniform(w)):
            return None
        return _times(factor, self.maps.rowwise(Nuclear, z))

    def _quadratic(self, products: Weights) -> Term | None:
        if len(self.shape) == 1:
            form = quadratic_form(self.forms, products)
        else:
            form = self._of_columns(products) or self._of_entries(products)
        if form is None or not self.maps.keeps_phase(form.matrix):
            return None
        if not form.slope.any():
            return Quadratic(form.matrix) + float(form.constant)
        # Multiplied out, a form that is centred far from 0 would lose its digits.
        if (found := as_squares(form)) is None or not len(found.offset):
            return None
        squares = found.sign * SquaredL2(Linear(found.root, offset=found.offset)) + found.constant
        return squares + Dot(found.slope) if found.slope.any() else squares

    def _of_columns(self, products: Weights) -> Form | None:
        """The trace of W'AW, written with products of whole matrices."""
        known, total, rows = sandwiches(self.forms), 0, self.shape[0]
        for place, w in products.items():
            step = self.tape.steps[place]
            a, b = (known.get(step.operands[i]) for i in (0, -1))
            if not (a and b) or any(self.forms.offsets[i].any() for i in step.operands):
                return None
            if step.operation == "matmul":
                a, factor = a.T, w[0, 0] * np.array_equal(w, w[0, 0] * np.eye(len(w)))
            else:
                a, b, factor = *((a, b) if a.is_linear else (a.T, b.T)), _uniform(w)
                factor = factor if step.shapes[0] == step.shapes[-1] else None
            if not (factor and a.is_linear and b.is_linear):
                return None
            total = total + factor * (a.matrix(rows).T @ b.matrix(rows))
        return Form((total + total.T) / 2, np.zeros(0), 0.0)  # type: ignore[attr-defined]

    def _of_entries(self, products: Weights) -> Form | None:
        """The same in any other way, as by `einsum`, if its form in all entries of W is small."""
        data = sum(each.size for each in self.tape.constants) * self.shape[1] ** 2
        if self.forms.size > _MOST_ENTRIES or data > _MOST_ENTRIES**2:
            return None
        if (form := quadratic_form(self.forms, products)) is None or form.slope.any():
            return None
        Q, r = dense(form.matrix), self.shape[1]
        error = np.abs(Q - np.kron(A := Q[::r, ::r], np.eye(r))).max()
        return form._replace(matrix=A) if error <= len(Q) * EPS * np.abs(Q).max() else None

    def _root(self, place: int) -> Term | None:
        """The root of a sum of squares, as one norm."""
        inside, rest = self._summands(place)
        if rest or inside.constant < 0 or not inside.terms:
            return None
        rows, blocks = self.shape[0], list[tuple[Matrix, Array | None, float]]()
        for weight, term in inside:
            if type(term) is Quadratic:
                found = as_squares(Form(weight * term.A, np.zeros(0), 0.0))
                if found is None or found.sign < 0 or not found.root.shape[0]:
                    return None
                blocks.append((found.root, None, 1.0))
            elif type(term) is SquaredL2 and weight > 0 and isinstance(term.of, Linear):
                blocks.append((term.of._matrix(), term.of.offset, weight**0.5))
            elif type(term) is SquaredL2 and weight > 0 and isinstance(term.of, Identity):
                blocks.append((sparse.eye_array(rows), None, weight**0.5))
            else:
                return None
        if inside.constant:
            offset = np.eye(1, math.prod(self.shape[1:])).reshape(1, *self.shape[1:])
            blocks.append((np.zeros((1, rows)), offset, inside.constant**0.5))
        offset = np.concatenate(
            [np.zeros((A.shape[0], *self.shape[1:])) if b is None else c * b for A, b, c in blocks]
        )
        matrices = [c * A for A, _, c in blocks]
        stays_sparse = any(sparse.issparse(A) for A in matrices)
        matrix = (
            sparse.vstack(list(map(sparse.csr_array, matrices)), "csr")
            if stays_sparse
            else np.vstack(matrices)
        )
        return L2(Linear(matrix, offset=offset if offset.any() else None))


def _uniform(w: Array | None) -> float | None:
    return float(w.flat[0]) if w is not None and (w == w.flat[0]).all() else None


def _times(factor: float, term: Term | None) -> Term | None:
    return None if term is None else factor * term


def _weighted(z: Symbol, w: Array) -> tuple[float, Symbol]:
    """(factor, entries) with the product w z. Entries of weight 0 may be left out."""
    if (factor := _uniform(w)) is not None:
        return factor, z
    if z.ndim == 2 and (w == w[:, :1]).all():
        return 1.0, z * w[:, :1]
    return 1.0, (z * w).taken(np.flatnonzero(w))


def _weighted_sum(z: Symbol, w: Array) -> Symbol:
    """An entry without weight is left out, since it may be undefined, as under `numpy.where`."""
    if not w.all():
        z, w = z.taken(np.flatnonzero(w)), w[w != 0]
    return (z * np.conj(w)).sum().real


def _real_entries(z: Symbol) -> Symbol:
    return cast(Symbol, np.stack([z.real, z.imag], axis=-1)) if z.step.is_complex else z


def _rows(norms: Symbol) -> Symbol | None:
    """A real matrix or vector whose rows have these norms, or None if the step is no norm."""
    if norms.step.operation not in ("norm", "abs"):
        return None
    z, axes = norms.operand(), norms.step.parameter or ()
    z = _real_entries(z.transpose([k for k in range(-z.ndim, 0) if k not in axes] + list(axes)))
    return z.shaped((norms.size, z.size // norms.size) if z.size > norms.size else (z.size,))
