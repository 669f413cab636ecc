"""Changes that leave a model's best point where it is, and make it hard for floating point."""

from dataclasses import replace

import numpy as np

from benchmarks.generated.exact.draft import Draft
from benchmarks.generated.exact.model import Function, Model

_LARGEST = 1e12


def with_loose_limits(model: Model, rng: np.random.Generator, share: float) -> Model:
    """Add a loose row, and make a share of the infinite limits finite."""

    def loose(limits: np.ndarray) -> np.ndarray:
        far = np.sign(limits) * 10.0 ** rng.integers(6, 19, limits.shape)
        return np.where(np.isinf(limits) & (rng.random(limits.shape) < share), far, limits)

    A = np.vstack([model.A, rng.choice([1.0, 1.0, -1.0, 0.5], model.n)])
    lb, ub = np.r_[model.lb, -np.inf], np.r_[model.ub, 10.0 ** rng.integers(6, 19)]
    lower, upper, lb, ub = map(loose, (model.lower, model.upper, lb, ub))
    return replace(model, lower=lower, upper=upper, A=A, lb=lb, ub=ub)


def with_infinity_as(model: Model, size: float) -> Model:
    limits = {name: getattr(model, name) for name in ("lower", "upper", "lb", "ub")}
    return replace(
        model, **{name: np.nan_to_num(v, posinf=size, neginf=-size) for name, v in limits.items()}
    )


def in_units(model: Model, draft: Draft) -> tuple[Model, np.ndarray]:
    """The model in the draft's kind of units, and the unit of each variable."""
    rng, kind, degenerate = draft.rng, draft.traits.units, draft.traits.degenerate

    def draw(size: int, wanted: bool) -> np.ndarray:
        powers = rng.uniform(-6, 6, size) * wanted
        # Powers of 2 round nothing, so that degenerate rows stay exactly so.
        return 2.0 ** np.round(powers * np.log2(10)) if degenerate else 10**powers

    units = draw(model.n, kind in ("variable units", "own units"))
    units[draft.real :] = 1
    if draft.wide is not None:
        units[draft.wide] = 2.0 ** round(np.log2(draft.stretch)) if degenerate else draft.stretch
    A = model.A / units
    room = _LARGEST / np.maximum(abs(A).max(axis=1), 1)
    rows = np.minimum(draw(len(A), kind == "own units"), 2.0 ** np.floor(np.log2(room)))
    above, below = draw(2, kind == "own units")
    shared = draw(len(model.pairs), kind == "own units" and len(model.pairs) > 1) ** 0.25

    def function(f: Function, unit: float) -> Function:
        kinks = []
        for k in f.kinks:  # the unit may sit in the weight or in the map
            inside = unit if rng.random() < 0.5 else 1.0
            weight = float(k.weight * unit / inside)
            kinks.append(
                replace(k, weight=weight, B=inside * k.B / units, offset=inside * k.offset)
            )
        return Function(unit * f.c / units, float(unit * f.constant), tuple(kinks))

    return replace(
        model,
        numerators=tuple(map(function, model.numerators, above * shared)),
        denominators=tuple(map(function, model.denominators, below * shared)),
        lower=model.lower * units,
        upper=model.upper * units,
        A=A * rows[:, None],
        lb=model.lb * rows,
        ub=model.ub * rows,
    ), units
