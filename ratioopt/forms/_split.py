"""The split form: a block for each penalty's argument, a feasible copy of x, and x itself.

For Eq. 6 of Liu et al. these are the paper's F and G (``z0``, ``z1``), H (``copy``) and W (``x``).
"""

from collections.abc import Mapping
from functools import cached_property
from operator import itemgetter

import numpy as np

from ratioopt._core.arrays import Array
from ratioopt._core.inputs import memory_limit
from ratioopt._core.tolerances import DENSE_LIMIT
from ratioopt._rows.device import DevicePoints
from ratioopt.admm import Constraint, Splitting
from ratioopt.admm._splitting import Arrays, Update
from ratioopt.domains import Constrained, Domain
from ratioopt.forms._blocks import BilinearPiece, LinearRows, Piece, SmoothPart, Weight
from ratioopt.forms._free_step import FreeStep
from ratioopt.forms._tangent import with_tangents
from ratioopt.terms import (
    Constant,
    Identity,
    Linear,
    Penalty,
    Quadratic,
    Residual,
    SquaredL2,
    Sum,
    Term,
)
from ratioopt.terms._tree import leaves

_SPLIT_MAPS = Identity, Linear, Constant, Residual
_ARRAYS = 12  # of a block's size that a sweep holds at once


def split_obstacle(objective: Sum, domain: Domain) -> str | None:
    """What keeps the blocks from being updated, or from being held in memory."""
    p, rows = domain.shape[0], objective._rows()
    if not domain.projects:
        return f"{domain} has no projection"
    if not all(map(_has_room_for_its_block, leaves(objective))):
        return "its blocks would gather the data from their workers or their device in this process"
    if p > DENSE_LIMIT and (
        rows or any(isinstance(term, Quadratic) for _, term in objective.terms)
    ):
        return f"its x step would factorise a {p} x {p} matrix, and the limit is {DENSE_LIMIT}"
    if isinstance(domain, Constrained):
        data = domain._constraint_data
        if data.nonlinear:
            return "it takes only linear constraints on a flat domain"
        if len(data.row_lower) and (n := len(data.lower)) > DENSE_LIMIT:
            return f"its x step would factorise a {n} x {n} matrix, and the limit is {DENSE_LIMIT}"
    for _, term in objective.terms:
        of = getattr(term, "of", None)
        if isinstance(term, Penalty) and term.prox is None and not isinstance(of, Constant):
            return f"{term} has no prox"
        if of and not term.differentiable and not isinstance(of, _SPLIT_MAPS):
            return f"its x step has no closed form for the map {of}"
        if isinstance(of, Residual) and _ARRAYS * 8.0 * of.rows.shape[0] * p > memory_limit():
            return f"its blocks for {of} would not fit in memory"
    return None


def _has_room_for_its_block(leaf: tuple[float, Term]) -> bool:
    """A device holds a block of the size of the image, but a residual is formed in this process."""
    term = leaf[1]
    kept = not isinstance(getattr(term, "of", None), Residual)
    return all(
        rows.points.local or (kept and isinstance(rows.points, DevicePoints))
        for rows in term._rows()
    )


class Split:
    """The terms at x, sorted into `pieces` that get a block and the `rest`. All weights are 1."""

    answer = "copy"
    rows: LinearRows | None = None
    normals: Array | None = None  # of equations that the x step keeps by itself

    def __init__(self, terms: Sum, domain: Domain, x: Array) -> None:
        self.domain, self.x, self.scale, self.units = domain, x, 1.0, np.ones(x.shape)
        self.pieces, rest = list[Piece](), []
        for factor, term in terms:
            if not isinstance(term, Penalty) or not isinstance(term.of, _SPLIT_MAPS):
                rest.append((factor, term))
            elif isinstance(term.of, Constant):
                continue
            elif factor < 0 or isinstance(term, SquaredL2):
                rest.append((factor, term))
            else:
                kind = BilinearPiece if isinstance(term.of, Residual) else Piece
                self.pieces.append(kind(f"z{len(self.pieces)}", factor, term))
        self.rest = Sum(rest)
        if isinstance(domain, Constrained) and len(domain._constraint_data.row_lower):
            self.rows = LinearRows(domain._constraint_data)
        self.blocks: list[Piece | LinearRows] = [*self.pieces, *filter(None, [self.rows])]
        self.weights: dict[str, Weight] = {"copy": 1.0} | {b.name: b.weight for b in self.blocks}

    @cached_property
    def smooth(self) -> SmoothPart:
        return SmoothPart(with_tangents(self.rest, self.x), self.x)

    def splitting(
        self, weights: Mapping[str, Weight] | None = None, start: Arrays | None = None
    ) -> Splitting:
        """The splitting at these weights. Given a `start`, it has no first multipliers."""
        weights, multipliers = weights or self.weights, {}
        blocks, constraints = dict[str, Update](), {}
        for block in self.blocks:
            name, weight = block.name, block.weigh(weights[block.name], start or {"x": self.x})
            blocks[name] = block.update
            constraints[name] = Constraint(itemgetter(name), block.image, weight=weight)
        if self.answer == "copy":
            blocks["copy"] = self._copy_step(beta := weights["copy"])
            constraints["copy"] = Constraint(itemgetter("x"), itemgetter("copy"), weight=beta)
        blocks["x"] = self._x_step(weights)
        if start is None:
            start = {"x": self.x, self.answer: self.x}
            start |= {block.name: block.image(start) for block in self.blocks}
            multipliers = self._multipliers(start)
        return Splitting(
            blocks=blocks,
            constraints=constraints,
            start=start,
            multipliers=multipliers,
            answer=self.answer,
        )

    def _multipliers(self, start: Arrays) -> dict[str, Array]:
        return {}

    def _x_step(self, weights: Mapping[str, Weight]) -> Update:
        beta, units = weights["copy"], self.units
        return FreeStep(self.pieces, self.rows, self.smooth, beta, self.normals, units, self.scale)

    def _copy_step(self, beta: Weight) -> Update:
        bilinear = [piece for piece in self.pieces if isinstance(piece, BilinearPiece)]

        def update(x: Arrays, u: Arrays, mu: float) -> Array:
            v = x["x"] + u["copy"] + sum(piece.pull_on_copy(x, u) for piece in bilinear) / beta
            if isinstance(self.domain, Constrained):
                return self.moved(self.x, v - self.x)
            return self.domain.project(v)

        return update

    def moved(self, x: Array, step: Array) -> Array:
        """A point near ``x + step`` that meets all of the domain but its `rows`."""
        return self.domain._geometry(self.units).move(x, step)[0]
