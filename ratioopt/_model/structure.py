"""What kind of problem a model is. Each fact is worked out once, when it is first asked for."""

import math
from functools import cached_property
from typing import TYPE_CHECKING

from ratioopt._rows import Rows
from ratioopt._rows.points import SparsePoints
from ratioopt.domains import Constrained
from ratioopt.terms import CVaR, Hinge, Max, Sum
from ratioopt.terms._function import Function
from ratioopt.terms._tree import Node
from ratioopt.terms._vector_function import VectorFunction

if TYPE_CHECKING:
    from ratioopt._model.model import Model


class Structure:
    """
    Attributes
    ----------
    constrained : bool
        Whether a projection on the domain takes a solver.
    integer : bool
        Whether the constraints ask for whole numbers.
    methods : list
        The parts of which nothing is known but their values.
    maxima : bool
        Whether a largest entry or ratio is taken, whose kinks only a programme handles well.
    cost : float
        How many entries of data an evaluation reads, as far as that is known.
    """

    def __init__(self, model: "Model") -> None:
        self._model, parts = model, (model.numerator, model.denominator)
        self._nodes = [node for part in parts for _, node in part._nodes()]
        self.constrained = isinstance(model.domain, Constrained)
        self.integer = model.constraints is not None and bool(model.constraints.integer.any())
        self.methods = [n for n in self._nodes if isinstance(n, Function | VectorFunction)]
        has_maximum = any(isinstance(node, Max | Hinge | CVaR) for node in self._nodes)
        self.maxima = has_maximum or model.kind == "worst"
        smooth = all(getattr(node, "differentiable", True) for node in self._nodes)
        self.differentiable = smooth and model.kind != "worst"
        self.cost = sum(node._own_cost() for node in self._nodes)

    @cached_property
    def convex(self) -> bool:
        """Whether the set is convex, apart from any integers."""
        data = self._model.constraints
        return data.convex if data and self.integer else self._model.domain.convex

    @cached_property
    def entries(self) -> float:
        """About how many nonzero coefficients the data put in a programme."""

        def stored(rows: Rows) -> float:
            if not isinstance(rows.points, SparsePoints):
                return math.prod(rows.shape)
            return rows.index.size * rows.points.X.nnz / rows.points.shape[0]

        def own(node: Node) -> float:
            return sum(map(stored, node._own_rows())) or node._own_cost()

        return sum(map(own, self._nodes)) * math.prod(self._model.domain.shape[1:])

    @cached_property
    def homogenisable(self) -> bool:
        """Whether its parts allow the transform of Charnes and Cooper to one cone programme."""
        above, below = self._model.numerator, self._model.denominator
        if not (isinstance(above, Sum) and isinstance(below, Sum)) or self.integer:
            return False
        wanted = "convex" if self._model.sign > 0 else "concave"
        return above.curvature in ("affine", wanted) and below.curvature != "unknown"
