"""Whether an optimum survives a change of the data in their twelfth digit."""

from dataclasses import replace

import numpy as np

from benchmarks.generated.exact.model import Function, Model
from benchmarks.generated.exact.oracle import Optimum, optimum
from benchmarks.generated.exact.simplex import NoOptimum

CHANGE, MOVE = 1e-12, 1e-8


def well_posed(model: Model, best: Optimum) -> bool:
    """Try one random change and its opposite, since a harmful one may act in one direction only."""
    x = np.array(best.x, dtype=float)
    try:
        values = (optimum(_changed(model, x, change)).value for change in (CHANGE, -CHANGE))
        return all(abs(value - best.value) <= MOVE * abs(best.value) for value in values)
    except NoOptimum:
        return False


def _changed(model: Model, x: np.ndarray, change: float) -> Model:
    """Coefficients move at random, and limits outwards.

    Almost any change makes dependent equations inconsistent. So rows that are tight at x give way
    by more than their coefficients could take, which is also the worst case near x.
    """
    rng = np.random.default_rng(0)

    def moved(data):
        return data * (1 + change * rng.uniform(-1, 1, np.shape(data)))

    def function(f: Function) -> Function:
        kinks = tuple(replace(k, B=moved(k.B), offset=moved(k.offset)) for k in f.kinks)
        return Function(moved(f.c), float(moved(f.constant)), kinks)

    def widened(A: np.ndarray, b: np.ndarray) -> np.ndarray:
        reach = 2 * CHANGE * (abs(A) @ abs(x))
        return b + CHANGE * abs(b) + np.where(b - A @ x <= reach, reach, 0)

    return replace(
        model,
        numerators=tuple(map(function, model.numerators)),
        denominators=tuple(map(function, model.denominators)),
        lower=model.lower - CHANGE * abs(model.lower),
        upper=model.upper + CHANGE * abs(model.upper),
        A=moved(model.A),
        lb=-widened(-model.A, -model.lb),
        ub=widened(model.A, model.ub),
    )
