"""Algorithm 2 of Liu et al. (2019), for any number of blocks and constraints."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np

from ratioopt._core.arrays import TINY, inner, norm
from ratioopt._core.device import DeviceArray
from ratioopt._core.errors import ConvergenceWarning, NumericalError, warn
from ratioopt._core.inputs import as_choice, as_complex, as_count, as_positive
from ratioopt.admm._schedules import Fixed
from ratioopt.admm._splitting import Arrays, Constraint, Schedule, Splitting, State

__all__ = ["Constraint", "Splitting", "State", "run", "sweeps"]  # where 0.1.0's pickles look

# Either the solution or its multipliers may be zero. This share of the other then sets the scale.
_FLOOR = 1e-4
# An automatic mu changes once in so many sweeps, by at most this factor, as in its source. It then
# stays, because ADMM's convergence proofs need a penalty that settles.
_EVERY, _MOST_CHANGE, _UNTIL = 5, 10.0, 200


class Sweep(NamedTuple):
    """The next state, each constraint's violation in it, and how far its right side has moved.

    `combined` is mu times the squared size of those two, and has the objective's unit.
    """

    state: State
    violation: Arrays
    moved: Arrays
    combined: float


def sweep(splitting: Splitting, state: State) -> Sweep:
    constraints, x, mu = splitting.constraints, dict(state.x), state.mu
    previous = {name: c.right(x) for name, c in constraints.items()}
    penalties = {name: mu * c.weight for name, c in constraints.items()}

    u = {name: state.y[name] / penalties[name] for name in constraints}
    for name, update in splitting.blocks.items():
        x[name] = update(x, u, mu)

    right = {name: c.right(x) for name, c in constraints.items()}
    violation = {name: c.left(x) - right[name] for name, c in constraints.items()}
    y = {name: state.y[name] + penalties[name] * violation[name] for name in constraints}

    moved = {name: right[name] - previous[name] for name in constraints}
    violated, sides, multipliers, motion = (
        size(splitting, arrays) for arrays in (violation, right, u, moved)
    )
    floor = _FLOOR * (sides + multipliers) + violated + TINY
    primal, dual = violated / max(sides, floor), motion / max(multipliers, floor)
    after = State(x=x, y=y, mu=mu, sweep=state.sweep + 1, primal=primal, dual=dual)
    return Sweep(after, violation, moved, mu * (violated * violated + motion * motion))


def size(splitting: Splitting, arrays: Arrays) -> float:
    """The weighted norm of one array for each constraint."""
    total = 0.0
    for name, c in splitting.constraints.items():
        a = arrays[name]
        total += c.weight * inner(a, a) if isinstance(c.weight, float) else inner(c.weight * a, a)
    return math.sqrt(total)


def sweeps(
    splitting: Splitting,
    *,
    mu: float | Literal["auto"] = 1.0,
    schedule: Schedule | None = None,
    warm_start: State | None = None,
) -> Iterator[State]:
    """Yield a new `State` after every sweep, without end. The parameters are those of `run`."""
    state, schedule = warm_start or cold_start(splitting, mu), schedule or Fixed()
    schedule = fitted(splitting, state, schedule) if mu == "auto" else schedule
    while True:
        state = sweep(splitting, state).state
        if (next_mu := schedule(state)) != state.mu:
            state = replace(state, mu=next_mu)
        yield state


def run(
    splitting: Splitting,
    *,
    mu: float | Literal["auto"] = 1.0,
    schedule: Schedule | None = None,
    warm_start: State | None = None,
    tol: float = 1e-8,
    max_iter: int = 10_000,
) -> State:
    r"""Sweep until both relative residuals, and every block's movement, are below `tol`.

    A sweep minimises the augmented Lagrangian over each block in turn, then sets
    $y \leftarrow y + \mu w\,(\text{left} - \text{right})$ for each constraint.

    Parameters
    ----------
    splitting : Splitting
        The blocks, their updates and the constraints between them.
    mu : float or "auto"
        The first penalty. A good one depends on the data's unit. "auto" finds it during the first
        200 sweeps, as the change in the multipliers over the change in the right sides.
    schedule : callable, optional
        Maps a `State` to the next penalty. `Fixed` by default.
    warm_start : State, optional
        Blocks, multipliers and penalty to go on from, in place of `splitting.start` and `mu`.
    tol : float
        The relative primal and dual residuals at which to stop.
    max_iter : int
        The most sweeps. Reaching it gives a `ConvergenceWarning`.

    Returns
    -------
    State
    """
    as_positive(tol, "tol", or_zero=True)
    last, history = warm_start or cold_start(splitting, mu), []
    for state in islice(
        sweeps(splitting, mu=mu, schedule=schedule, warm_start=last), as_count(max_iter, "max_iter")
    ):
        history.append((state.primal, state.dual))
        if math.isnan(state.primal + state.dual):
            raise NumericalError(
                f"ADMM diverged at sweep {state.sweep}. Raise mu, or check blocks."
            )
        # Blocks that share a side can drift in opposite ways unseen by the residuals.
        if max(state.primal, state.dual) <= tol and movement(state, last) <= tol:
            return replace(state, converged=True, history=tuple(history))
        last = state
    warn(
        f"ADMM used all {max_iter} sweeps, with residuals {last.primal:.1e} (primal) and "
        f"{last.dual:.1e} (dual). Raise max_iter, or change mu or the schedule.",
        ConvergenceWarning,
    )
    return replace(last, history=tuple(history))


def cold_start(splitting: Splitting, mu: float | Literal["auto"]) -> State:
    x = {
        name: value
        if isinstance(value, DeviceArray)
        else as_complex(value, f"start[{name!r}]").copy()
        for name, value in splitting.start.items()
    }
    y = {name: np.zeros_like(c.left(x) - c.right(x)) for name, c in splitting.constraints.items()}
    return State(x=x, y={**y, **splitting.multipliers}, mu=first_penalty(mu))


def first_penalty(mu: float | Literal["auto"]) -> float:
    return 1.0 if isinstance(mu, str) and as_choice(mu, "mu", ["auto"]) else as_positive(mu, "mu")


def fitted(splitting: Splitting, earlier: State, between: Schedule, least: float = 0.0) -> Schedule:
    """The schedule of an automatic mu, for sweeps that go on from `earlier`."""

    def schedule(state: State) -> float:
        nonlocal earlier
        if state.sweep > _UNTIL or state.sweep % _EVERY:
            return between(state)
        mu, earlier = _fitted_penalty(splitting, earlier, state), state
        return max(mu, least)

    return schedule


def _fitted_penalty(splitting: Splitting, earlier: State, state: State) -> float:
    """The spectral radius rule of Lozenski, McCann and Wohlberg (2025)."""
    constraints = splitting.constraints.items()
    du = {
        name: (state.y[name] - earlier.y[name]) / (state.mu * c.weight) for name, c in constraints
    }
    dz = {name: c.right(state.x) - c.right(earlier.x) for name, c in constraints}
    factor = (size(splitting, du) + TINY) / (size(splitting, dz) + TINY)
    # In this order, the NaN of blocks that overflow gives the largest rise.
    return state.mu * max(1 / _MOST_CHANGE, min(_MOST_CHANGE, factor))


def movement(state: State, last: State) -> float:
    moved = math.hypot(*(norm(state.x[name] - last.x[name]) for name in state.x))
    blocks = math.hypot(*map(norm, state.x.values()))
    return moved / (blocks + _FLOOR * math.hypot(*map(norm, state.y.values())) / state.mu + TINY)
