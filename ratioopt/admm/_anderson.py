"""Anderson acceleration of the sweeps, with the safeguard of Zhang, Peng, Ouyang and Deng (2019).

A sweep maps blocks and multipliers to new ones. The next sweep starts from the combination of the
last few results whose residuals cancel best, and is undone unless the residual then falls.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ratioopt._core.arrays import TINY, Array
from ratioopt.admm._engine import sweep
from ratioopt.admm._splitting import Splitting, State

_REGULARISED = 1e-8  # a ridge, since a steady drift makes the differences dependent


def plain(splitting: Splitting, state: State) -> Iterator[tuple[State, float]]:
    """Yield each sweep at a fixed mu, with its combined residual, in the objective's unit."""
    while True:
        state, _, _, combined = sweep(splitting, state)
        yield state, combined


def accelerated(splitting: Splitting, state: State, depth: int) -> Iterator[tuple[State, float]]:
    """The same, with up to `depth` earlier sweeps mixed into each start."""
    roots = {name: np.sqrt(state.mu * c.weight) for name, c in splitting.constraints.items()}
    results, residuals, safe, least = list[Array](), list[Array](), state, math.inf
    while True:
        after, violation, moved, combined = sweep(splitting, state)
        yield after, combined
        residual = _joined([roots[n] * part[n] for part in (violation, moved) for n in roots])
        if state is not safe and not combined < least:
            state, results, residuals = safe, results[-1:], residuals[-1:]
            continue
        state, safe, least = after, after, combined
        results = [*results[-depth:], _joined([*after.x.values(), *after.y.values()])]
        residuals = [*residuals[-depth:], residual]
        if len(results) > 1:
            gram = (changes := np.diff(residuals, axis=0)) @ changes.T
            gram += np.diag(_REGULARISED * (gram.diagonal() + combined) + TINY)
            shares = np.linalg.solve(gram, changes @ residual)
            state = _refilled(after, results[-1] - shares @ np.diff(results, axis=0))


def _joined(arrays: Sequence[Array]) -> Array:
    return np.concatenate([array.ravel() for array in arrays])


def _refilled(state: State, entries: Array) -> State:
    ends = np.cumsum([array.size for part in (state.x, state.y) for array in part.values()])
    pieces = iter(np.split(entries, ends[:-1]))
    x, y = ({n: next(pieces).reshape(a.shape) for n, a in p.items()} for p in (state.x, state.y))
    return replace(state, x=x, y=y)
