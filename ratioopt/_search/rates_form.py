"""From a model to the `Rates` that it maximises, if the proof of their bounds covers it."""

import numpy as np

from ratioopt._core.arrays import EPS, Array
from ratioopt._core.tolerances import FEASIBLE, NO_LIMIT
from ratioopt._model import Model
from ratioopt._search.base import Declined
from ratioopt._search.rates_bounds import Rates, Rows
from ratioopt._search.rates_reading import LOGARITHMS, NO_RATES, Logarithm, Quotient, Reading
from ratioopt.domains._constraints import Constraints

# A gain this small a share of its row is rounding, as where a link's own signal was subtracted.
_CANCELLED = 64 * EPS


def rates_of(model: Model) -> tuple[Rates, Array]:
    """Also returns the box's lower corner, from which their x is measured."""
    tapes = filter(None, map(model.tape, model.recordings))
    if not any(step.operation in LOGARITHMS for tape in tapes for step in tape.steps):
        raise Declined(NO_RATES)
    if (data := model.constraints) is None or data.nonlinear:
        raise Declined("its domain is no box")
    lower, width = data.lower, data.upper - data.lower
    if not (width < NO_LIMIT).all():
        raise Declined("the domain is unbounded")
    width = np.where(data.integer | (lower == 0), width, width * (1 + 2 * EPS))
    reading = Reading(model)
    gain, cost = _over_one_cost(reading)
    gain = -model.sign * gain
    weights, signal, noise, offset = _paired(reading, gain[reading.affine :], lower)
    rest = np.append(gain[0] + offset, gain[1 : reading.affine])

    # What rounding has left negative is dropped in the direction that can only raise the rates.
    sizes = (np.abs(signal) + np.abs(noise)) @ np.append(1.0, np.abs(lower) + width)
    deficits = [rows[:, 1:].clip(max=0) @ width for rows in (signal, noise)]
    above, below, paid = (
        _shifted(signal, lower, 1),
        _shifted(noise, lower, -1),
        _shifted(cost, lower, 0),
    )
    above = Rows(above.slopes.clip(0), above.constant)
    below = Rows(below.slopes.clip(0), below.constant + deficits[1][:, None])
    covered = [
        (weights >= 0).all() and weights.any(),
        (np.array(deficits) >= -_CANCELLED * sizes).all(),
        (above.constant >= 0).all() and (below.constant > 0).all(),
        (paid.slopes >= 0).all() and 2 * paid.constant > abs(cost) @ np.append(1.0, abs(lower)),
        np.isfinite(sizes.sum() + weights.sum() + rest.sum() + cost.sum()),
    ]
    if not all(covered):
        raise Declined("a weight or a gain is negative, or a noise or the cost is not positive")
    if not (below.slopes.any() or data.integer.any()):
        raise Declined("without interference it is a convex problem")
    used, budgets = _budgets(data)
    rates = Rates(
        weights=weights,
        signal=above,
        noise=below,
        rest=_shifted(rest, lower, 1),
        cost=paid,
        width=width,
        integer=data.integer,
        used=used,
        budgets=budgets,
    )
    return rates, lower.reshape(model.domain.shape)


def _over_one_cost(reading: Reading) -> tuple[Array, Array]:
    """The objective as a numerator without quotients, over an affine cost."""
    whole, first = reading.objective, reading.affine
    pairs = zip(whole[first:], reading.parts, strict=True)
    quotients = [(w, part) for w, part in pairs if w and isinstance(part, Quotient)]
    if not quotients:
        return whole, np.eye(1, first)[0]
    cost = quotients[0][1].below
    alone = np.count_nonzero(whole) == len(quotients)
    if not alone or any((part.below != cost).any() for _, part in quotients):
        raise Declined(NO_RATES)
    return np.sum([w * reading.padded(part.above) for w, part in quotients], axis=0), cost


def _paired(reading: Reading, weights: Array, lower: Array) -> tuple[Array, Array, Array, float]:
    """Weights, signals and noises, and a constant. Each log(total) - log(noise) is one rate."""
    totals: list[tuple[float, Array]] = []
    noises: list[tuple[float, Array]] = []
    rates, offset = [], 0.0
    for weight, part in zip(weights, reading.parts, strict=True):
        if not isinstance(part, Logarithm):
            if weight:
                raise Declined(NO_RATES)
        elif part.noise is not None:
            rates.append((weight, part.of, part.noise))
        elif weight and not part.of[1:].any():
            offset += weight * np.log(part.of[0])
        elif weight:
            (totals if weight > 0 else noises).append((abs(weight), part.of))
    for weight, total in totals:
        alike = (i for i, (own, _) in enumerate(noises) if abs(own - weight) <= 4 * EPS * weight)
        if (i := next(alike, None)) is None:
            share, noise = total @ np.append(1.0, lower), np.eye(1, len(total))[0]
        else:
            noise = noises.pop(i)[1]
            share = (total / noise)[noise > 0].min(initial=np.inf)
            share = 1.0 if abs(share - 1) <= _CANCELLED else share
        rates.append((weight, total - share * noise, share * noise))
        offset += weight * np.log(share)
    if noises or not rates:
        raise Declined(NO_RATES)
    each, signal, noise = map(np.array, zip(*rates, strict=True))
    return each, signal, noise, offset


def _shifted(rows: Array, lower: Array, direction: int) -> Rows:
    """As functions of x - lower, with the constant rounded in that direction."""
    constant, slopes = (rows := np.atleast_2d(rows))[:, :1], rows[:, 1:]
    if lower.any():
        doubt = (
            (len(lower) + 1) * EPS * (np.abs(constant) + np.abs(slopes) @ np.abs(lower[:, None]))
        )
        constant = constant + slopes @ lower[:, None] + direction * doubt
    return Rows(np.ascontiguousarray(slopes), constant)


def _budgets(data: Constraints) -> tuple[Array, Array]:
    """The rows, if each limits the sum of its own variables from above."""
    rows = data.matrix.toarray()
    signs = np.where((rows <= 0).all(axis=1), -1.0, 1.0)
    used, (least, most) = signs[:, None] * rows, np.sort(signs * np.array(data.sides), axis=0)
    spent = used @ data.lower
    if (used < 0).any() or (np.count_nonzero(used, axis=0) > 1).any() or (least > spent).any():
        raise Declined("its constraints are no separate budgets")
    # A point that passes for feasible must lie within the bound too.
    allowed = FEASIBLE * (np.abs(most) + used @ np.abs(data.lower)) * (used @ data.integer > 0)
    left = most - spent + allowed + (data.n + 1) * EPS * (used @ np.abs(data.lower))
    return used[most < np.inf], left[most < np.inf, None]
