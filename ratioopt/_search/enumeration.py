"""Every point of a small set of integers, whatever the objective."""

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ratioopt._conic import NoConicForm
from ratioopt._core.arrays import EPS
from ratioopt._core.errors import ProblemError
from ratioopt._core.tolerances import FEASIBLE, GAP, ZERO_DENOMINATOR
from ratioopt._model import Model
from ratioopt._objectives import objective_of
from ratioopt._search.base import Declined, Incumbent, Progress, Search
from ratioopt.forms._integers import require_linear

# Points within the limits, and of those the ones that meet the rows. Evaluating so many takes about
# as long as a search by changes and swaps from several starts.
_LISTED, _EVALUATED = 2**16, 2**12
_CHEAP = 2**14  # entries of data that one evaluation may read


class Enumeration(Search):
    name = "enumeration"
    default_nodes, default_gap = _EVALUATED + 1, 4 * EPS

    def __init__(self, model: Model) -> None:
        data = model.constraints
        if data is None or not data.integer.all() or model.engine or model.structure.cost > _CHEAP:
            raise Declined("it is not a small problem in integers")
        counts = data.upper - data.lower + 1
        if not counts.prod() <= _LISTED:
            raise Declined("it has too many points")
        with suppress(NoConicForm):
            require_linear(model, data)
            raise Declined("HiGHS is quicker")
        strides = np.append(1.0, counts.cumprod()[:-1])
        (free,) = np.nonzero(counts > 1)
        steps = np.arange(counts.prod())[:, None] // strides[free] % counts[free]
        values = steps @ data.matrix[:, free].T + data.matrix @ data.lower
        room = GAP * (abs(data.matrix) @ np.maximum(-data.lower, data.upper))
        steps = steps[
            ((data.row_lower - room <= values) & (values <= data.row_upper + room)).all(1)
        ]
        if len(steps) > _EVALUATED:
            raise Declined("it has too many points")
        self._objective, self._data, self._free, self._steps = (
            objective_of(model),
            data,
            free,
            steps,
        )

    def run(self, best: Incumbent) -> Iterator[Progress]:
        objective, pole, shape = self._objective, None, best.x.shape
        zero = ZERO_DENOMINATOR * objective.evaluate(best.x).each_denominator.max()
        for count, steps in enumerate(self._steps):
            (x := self._data.lower.copy())[self._free] += steps
            if not self._data.violation(x) <= FEASIBLE:
                continue
            try:
                point = objective.evaluate(x.reshape(shape), zero=math.inf)
            except ProblemError:  # it has no ratio there
                continue
            if point.loss == math.inf:
                objective.evaluate(point.x, zero=zero)  # a negative denominator is refused
                pole = point.x if point.sign * point.numerator < 0 else pole
            yield Progress(-math.inf, count, point.x if point.loss < best.loss else None)
        yield Progress(best.loss if pole is None else -math.inf, len(self._steps), pole)
