"""Redraw a model until it is fair to a solver, and as hard as its traits say."""

from dataclasses import replace

import numpy as np

from benchmarks.generated.exact.disguises import in_units, with_infinity_as, with_loose_limits
from benchmarks.generated.exact.draft import Draft
from benchmarks.generated.exact.model import Model
from benchmarks.generated.exact.oracle import Optimum, optimum
from benchmarks.generated.exact.sensitivity import well_posed
from benchmarks.generated.exact.simplex import NoOptimum
from benchmarks.generated.exact.traits import Traits

_DRAWS = 500


def select(traits: Traits, rng: np.random.Generator) -> tuple[Model, Optimum]:
    for _ in range(_DRAWS):
        draft = Draft(traits, rng)
        try:
            model = standard = draft.model()
            if traits.loose:
                model = with_loose_limits(model, rng, 0.4 if traits.infinite else 0.8)
            model, units = in_units(model, draft)
            model = with_infinity_as(model, traits.infinite or np.inf)
            best = optimum(model)
        except NoOptimum:
            continue
        x = np.array(best.x, dtype=float) / units
        # No error is relative to an optimum of 0.
        if best.value and _as_meant(draft, standard, x) and well_posed(model, best):
            return model, best
    raise RuntimeError(f"No fair problem in {_DRAWS} draws: {traits}.")


def _as_meant(draft: Draft, model: Model, x: np.ndarray) -> bool:
    """Loose limits are far from the optimum x, while tiny entries and a big M change it."""
    reach = np.full(model.n, 1e3)
    if draft.switched:  # the best amount may be all that M allows
        reach[draft.switched] = 4 * draft.traits.big_m
    if np.any(abs(x) > reach) or (draft.wide is not None and x[draft.wide] < 0.1):
        return False
    if not draft.switched:
        return True
    # A switch that is 1 / M away from 0 lets these rows go, and that must show in the ratio.
    kept = slice(-len(draft.switches))
    try:
        value = optimum(model).value
        cheat = optimum(replace(model, A=model.A[kept], lb=model.lb[kept], ub=model.ub[kept]))
    except NoOptimum:
        return abs(x).max() > 1e3
    return abs(cheat.value - value) > 1e-3 * abs(value)
