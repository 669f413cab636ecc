"""cvxpy's own canonical form of a model, as rows for our programmes."""

from itertools import groupby
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
from scipy import sparse

from ratioopt._conic import Expression, Multipliers, Programme
from ratioopt._conic.cones import Cone
from ratioopt._conic.programme import Block
from ratioopt._core.arrays import Array
from ratioopt.domains._constraints import Between
from ratioopt.problems._cvxpy.variables import Node


class Canonical:
    """Rows in v and further variables, which hold the `constraints` and lie above the `convex`.

    Attributes
    ----------
    plain : Between
        The linear rows in v alone.
    """

    def __init__(self, v: cp.Variable, constraints: list[Node], convex: list[Node]) -> None:
        epigraphs = [each <= 0 for each in convex]
        problem = cp.Problem(cp.Minimize(0 * cp.sum(v)), constraints + epigraphs)
        data, self._chain, self._inverse = problem.get_problem_data(cp.CLARABEL, solver_opts={})
        dims, (self._m, self._width) = data["dims"], data["A"].shape
        # cvxpy's way back from a solver's answer shows where each variable and constraint went.
        found = self._inverted(np.arange(self._width), np.arange(self._m))
        own = np.ravel(found.primal_vars[v.id]).astype(int)
        order = np.concatenate([own, np.setdiff1d(np.arange(self._width), own)])
        rows = sparse.hstack([-sparse.csc_array(data["A"])[:, order], data["b"][:, None]], "csr")
        cones, self._mixing = _cones(dims, rows)
        (rows := self._mixing @ rows).eliminate_zeros()
        A, b, self._n, index = (
            rows[:, :-1],
            rows[:, -1:].toarray().ravel(),
            v.size,
            np.arange(self._m),
        )
        places = [np.ravel(found.dual_vars[each.id]).astype(int) for each in epigraphs]
        self._above = [[-Expression.of(A[[i]], b[[i]]) for i in each] for each in places]
        linear = (index < dims.zero + dims.nonneg) & ~np.isin(index, np.concatenate([[], *places]))
        lifted, upper = np.diff(A[:, v.size :].indptr) > 0, np.where(index < dims.zero, 0.0, np.inf)
        z = Expression.of(A, b)
        self._plain = linear & ~lifted
        self.plain = Between(z.where(self._plain), 0.0, upper[self._plain])
        self._places, first = [linear & lifted], dims.zero + dims.nonneg
        self._blocks = [Block(z.where(linear & lifted), 0.0, upper[linear & lifted], (self, 0))]
        for cone, run in groupby(cones):
            place = (index >= first) & (index < (first := first + cone.size * len(list(run))))
            self._blocks.append(Block(z.where(place), name=(self, len(self._places)), cone=cone))
            self._places.append(place)
        self.is_linear, self.is_plain = not cones, not cones and self._width == v.size

    def _inverted(self, x: Array, z: Array) -> Node:
        rest = {"obj_val": 0.0, "solve_time": 0.0, "iterations": 0}
        return self._chain.invert(
            SimpleNamespace(status="Solved", x=1.0 * x, z=1.0 * z, **rest), self._inverse
        )

    def impose(self, programme: Programme) -> None:
        if self not in programme.shared:
            programme.shared[self] = len(programme.current)
            programme.variables(np.full(self._width - self._n, np.nan))
            programme.blocks += [b._replace(z=self._placed(b.z, programme)) for b in self._blocks]

    def above(self, programme: Programme, part: int, entry: int) -> Expression:
        """What the programme holds at or above one entry of one of the convex expressions."""
        self.impose(programme)
        return self._placed(self._above[part][entry], programme)

    def affine(self, part: int) -> Expression:
        """The entries of one of them that is affine."""
        return Expression.stack(self._above[part])

    def _placed(self, z: Expression, programme: Programme) -> Expression:
        shift = (programme.shared[self] - self._n) * (z.columns >= self._n)
        return Expression(z.rows, z.columns + shift, z.values, z.offset)

    def dual_values(self, plain: Array, found: Multipliers) -> dict[int, Array]:
        """By the id of each constraint, in cvxpy's signs, for a programme's multipliers."""
        z = np.zeros(self._m)
        z[self._plain] = plain
        for position, place in enumerate(self._places):
            z[place] = found.get((self, position), 0.0)
        return self._inverted(np.zeros(self._width), z @ self._mixing).dual_vars


def _cones(dims: Node, rows: sparse.csr_array) -> tuple[list[Cone], sparse.csr_array]:
    """Its cones, and the matrix that gives back the two factors of each rotated one.

    cvxpy states p q >= |w|^2 by p + q and p - q, in which the smaller is lost unless p and q are
    scaled apart.
    """
    cones, first = [], dims.zero + dims.nonneg
    sizes, mixing = abs(rows), sparse.eye_array(rows.shape[0], format="lil")
    heads = first + np.cumsum([0, *dims.soc])[:-1].astype(int)
    differences = (sizes[heads] - sizes[np.minimum(heads + 1, rows.shape[0] - 1)]).tocsr()
    for head, size, differs in zip(heads, dims.soc, np.diff(differences.indptr), strict=True):
        rotated = size > 2 and not differs
        cones.append(Cone("power", size, (0.5, 0.5) if rotated else (1.0,)))
        if rotated:
            mixing[head : head + 2, head : head + 2] = [[1, 1], [1, -1]]
    cones += [Cone("semidefinite", k * (k + 1) // 2) for k in dims.psd]
    cones += [Cone("exponential", 3)] * dims.exp
    weights = [*((a, 1 - a) for a in dims.p3d), *getattr(dims, "pnd", ())]
    cones += [Cone("power", len(each) + 1, tuple(map(float, each))) for each in weights]
    return cones, mixing.tocsr()
