"""A model's variables as one real vector, and its expressions as private copies in that vector."""

from collections.abc import Iterator
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine import wraps
from cvxpy.lin_ops.lin_utils import get_id
from scipy import sparse

from ratioopt._conic import Expression
from ratioopt._core.arrays import Array, Variable, arrays_of, as_double
from ratioopt._core.errors import InputError
from ratioopt._numerics.linalg import dense
from ratioopt.domains import Euclidean
from ratioopt.domains._constraints import Between
from ratioopt.domains._packing import Packing

Node = Any  # an expression or a constraint of cvxpy, which has no types

_SYMMETRIC = "symmetric", "PSD", "NSD", "hermitian"
# What an attribute tells cvxpy's rules of curvature, which a plain vector would not.
_WRAPS = {
    wraps.nonneg_wrap: ("nonneg", "pos", "boolean"),
    wraps.nonpos_wrap: ("nonpos", "neg"),
    wraps.psd_wrap: ("PSD",),
    wraps.symmetric_wrap: ("symmetric", "NSD"),
    wraps.hermitian_wrap: ("hermitian",),
}


def evaluated(expression: Node) -> Array:
    """Its value, which is NaN outside its domain."""
    try:
        return as_double(dense(expression.value))
    except (ValueError, ZeroDivisionError):  # as from a singular matrix
        return np.full(expression.shape, np.nan)


def value_of(node: Node) -> Array:
    if isinstance(node, cp.Expression) and any(p.value is None for p in node.parameters()):
        raise InputError(f"The cvxpy parameter in {node} has no value. Set its .value.")
    return as_double(dense(node.value if isinstance(node, cp.Expression) else node))


class Entries(Packing):
    """v holds the free entries of each variable in turn, real and imaginary parts apart.

    Attributes
    ----------
    v : cvxpy.Variable
    implied : list of cvxpy constraints
        What the variables' attributes ask beyond `limits`.
    """

    def __init__(self, variables: list[cp.Variable], sets: list[cp.FiniteSet]) -> None:
        # A finite set is stated by a boolean for each entry and value, which the user never sees.
        choices = [cp.Variable((each.expre.size, each.vec.size), boolean=True) for each in sets]
        self._shown, variables = len(variables), variables + choices
        self._variables, self._bases = variables, [_basis(each) for each in variables]
        ends = np.cumsum([0, *(basis.shape[1] for basis in self._bases)])
        self._places, self.v = list(map(slice, ends, ends[1:])), cp.Variable(int(ends[-1]))
        super().__init__(Euclidean(self.v.size), self.unpack(np.zeros(self.v.size)))
        self._copies: dict[int, Node] = {}
        self._foreign: list[cp.Variable] = []
        self.implied: list[Node] = []
        for variable, basis, place in self._each():
            is_plain = not variable.is_complex() and basis.shape[0] == basis.shape[1]
            entries = self.v[place] if is_plain else basis @ self.v[place]
            self._copies[id(variable)] = X = _wrapped(
                variable, cp.reshape(entries, variable.shape, order="C")
            )
            self.implied += [X >> 0] if variable.attributes["PSD"] else []
            self.implied += [X << 0] if variable.attributes["NSD"] else []
        self._sets = [
            (cp.vec(self.copy(each.expre), order="C"), value_of(each.vec).ravel()) for each in sets
        ]
        for (entries, values), choice in zip(self._sets, map(self.copy, choices), strict=True):
            self.implied += [entries == choice @ values, cp.sum(choice, axis=1) == 1]

    def _each(self) -> Iterator[tuple[cp.Variable, sparse.csr_array, slice]]:
        return zip(self._variables, self._bases, self._places, strict=True)

    def unpack(self, v: Array) -> Variable:
        values = tuple((basis @ v[place]).reshape(x.shape) for x, basis, place in self._each())
        return values[: self._shown] if self._shown > 1 else values[0]

    def pack(self, x: Variable) -> Array:
        v = np.zeros(self.v.size)
        for (_, basis, place), a in zip(self._each(), arrays_of(x), strict=False):
            v[place] = (np.ravel(a) @ basis.conj()).real / abs(basis).sum(axis=0)
        for (entries, values), place in zip(self._sets, self._places[self._shown :], strict=True):
            self.hold(v)
            nearest = np.abs(entries.value[:, None] - values).argmin(axis=1)
            v[place] = np.eye(len(values))[nearest].ravel()
        return v

    def limits(self) -> tuple[list[Between], Array]:
        """The limits that the attributes set, and which entries of v are integers."""
        found, integer = [], np.zeros(self.v.size, dtype=bool)
        for x, basis, place in self._each():
            has, ends = x.attributes, zip(x.bounds or (None, None), (-np.inf, np.inf), strict=True)
            low, high = (default if end is None else value_of(end) for end, default in ends)
            boolean = _marked(x, "boolean")
            low = np.where(boolean | bool(has["nonneg"] or has["pos"]), np.maximum(low, 0), low)
            high = np.minimum(high, 0) if has["nonpos"] or has["neg"] else high
            high = np.where(boolean, np.minimum(high, 1), high)
            z = Expression.of(sparse.csr_array(basis.real * 1.0))
            z = Expression(z.rows, z.columns + place.start, z.values, z.offset)
            found += [] if x.is_complex() else [Between(z, low.ravel(), high.ravel())]
            integer[place] = (boolean | _marked(x, "integer")).ravel() @ abs(basis) > 0
        return found, integer

    def copy(self, node: Node) -> Node:
        """The same function of v, with each parameter at its value, and with ids of its own."""
        if id(node) not in self._copies:
            self._copies[id(node)] = self._copied(node)
        return self._copies[id(node)]

    def _copied(self, node: Node) -> Node:
        if isinstance(node, cp.Parameter):
            return _wrapped(node, cp.Constant(value_of(node)))
        if isinstance(node, cp.Constant):
            return node
        within = {id(x) for arg in node.args for x in arg.variables()}
        # Some atoms hold variables elsewhere than in their arguments, as a perspective does.
        if within != set(map(id, node.variables())) or hasattr(node, "f_recession"):
            new = [x for x in node.variables() if not any(x is old for old in self._foreign)]
            self.implied += [x == self.copy(x) for x in new]
            self._foreign += new
            return node
        other = node.copy([self.copy(arg) for arg in node.args])
        if isinstance(other, cp.Constraint):
            other.id = get_id()
        return other

    def hold(self, v: Array) -> None:
        """Give the copies their values at v."""
        self.v.save_value(v)
        for x in self._foreign:
            x.save_value(self.copy(x).value)


def _wrapped(leaf: Node, expression: Node) -> Node:
    for wrap, names in _WRAPS.items():
        if any(leaf.attributes[name] is True for name in names):
            expression = wrap(expression)
    return expression


def _marked(x: cp.Variable, attribute: str) -> Array:
    """Where a variable has an attribute that is given for all entries, or by their positions."""
    given, mask = x.attributes[attribute], np.zeros(x.shape, dtype=bool)
    if isinstance(given, bool):
        return mask | given
    mask[given if isinstance(given, tuple) else tuple(np.transpose(given))] = True
    return mask


def _basis(x: cp.Variable) -> sparse.csr_array:
    """The matrix that takes a variable's free real entries to all of them, row by row."""
    has, index, kept = x.attributes, np.arange(x.size).reshape(x.shape), np.ones(x.shape, bool)
    if has["sparsity"] is not False:
        kept[...] = False
        kept[x.sparse_idx] = True
    kept &= np.eye(x.shape[0], dtype=bool) if has["diag"] else True
    mirrored = any(has[name] for name in _SYMMETRIC)
    parts = []
    for unit in [1] * (not has["imag"]) + [1j] * x.is_complex():
        free = np.triu(kept, int(unit != 1)) if mirrored else kept
        axes = sparse.eye_array(x.size, format="csc")
        part = unit * axes[:, index[free]]
        if mirrored:
            off = (index != index.T)[free]
            part = part + np.conj(unit) * axes[:, index.T[free]] @ sparse.diags_array(off * 1.0)
        parts.append(part)
    (basis := sparse.hstack(parts, format="csr")).eliminate_zeros()
    return basis
