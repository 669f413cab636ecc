"""The weights of a splitting's constraints, refitted between runs of sweeps.

With one weight for a whole penalty, ADMM nears a kinked optimum at a rate that no mu improves.
So where a penalty is a sum of magnitudes, each entry gets the weight of iteratively reweighted
least squares, 1 / max(|z|, width), and the width follows the last run's movement down to 0.
The remaining weights follow the spectral radius rule of Lozenski, McCann and Wohlberg (2025):
each is the change in its multiplier over the change in its block.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ratioopt._core.arrays import TINY, Array, norm
from ratioopt.admm import State
from ratioopt.admm._splitting import Arrays
from ratioopt.forms._blocks import Piece, Weight
from ratioopt.forms._scaled_split import ScaledSplit

# The range of a weight, as a multiple of its first. It keeps the x step well within precision.
_LIGHTEST, _HEAVIEST = 1e-4, 1e5
_MOST_CHANGE = 5.0  # the factor by which one run may change a weight or a width
_WIDEST = 0.1  # the largest width, as a share of the typical magnitude


class Weights:
    """The weights for a run that starts at `x`, from those that the run before `proposed`.

    Attributes
    ----------
    values : dict of str to float or ndarray
    """

    def __init__(self, split: ScaledSplit, proposed: Mapping[str, Weight], x: Arrays) -> None:
        self._split, self._widths = split, dict[Piece, float]()
        self.values = dict(split.weights)
        if split.domain.orthonormal and split.answer == "copy":
            return  # an orthonormal copy is stable only at the first weights
        for name, weight in proposed.items():
            first = split.weights[name]
            least = first if split.domain.orthonormal else _LIGHTEST * first
            least = np.maximum(least, split.least) if name == "copy" else least
            self.values[name] = np.minimum(np.maximum(weight, least), _HEAVIEST * first)
        for piece in split.pieces:
            if (sizes := piece.magnitudes(piece.image(x))) is not None:
                at_kink = max(float(self.values[piece.name]), split.weights[piece.name] / _WIDEST)
                self._widths[piece] = width = float(piece.factor / at_kink)
                share = width / np.maximum(sizes, width)
                # A norm of several entries is curved. One of a single entry is flat away from its
                # kink, so it takes the square, as in an interior point method.
                share = share if sizes.size < piece.image(x).size else share**2
                self.values[piece.name] = at_kink * share * _row_factors(piece, sizes.shape)

    def resumed(self, state: State, factors: Mapping[str, float]) -> State:
        """The state, with exact multipliers away from the kinks. `factors` are the last run's."""
        y = dict(state.y)
        for piece, width in self._widths.items():
            shifted = piece.image(state.x) - width / factors[piece.name] * y[piece.name]
            y[piece.name] = -piece.factor * piece.penalty._slope(shifted, width)
        return replace(state, y=y)

    def proposed(self, earlier: State, last: State) -> dict[str, Weight]:
        """For the next run: each weight, or for a sum of magnitudes its weight at a kink."""
        proposed, by_name = {}, {piece.name: piece for piece in self._widths}
        for name, weight in self.values.items():
            if piece := by_name.get(name):
                z = last.x[name]
                moved = np.hypot(norm(z - earlier.x[name]), norm(z - piece.image(last.x)))
                width = self._widths[piece]
                weight, factor = (
                    piece.factor / width,
                    width * np.size(weight) ** 0.5 / (moved + TINY),
                )
            else:
                du = ((last.y[name] - earlier.y[name]) / (last.mu * weight)) ** 2
                dz = (last.x[name] - earlier.x[name]) ** 2
                if name == "copy" and not self._split.domain.orthonormal:
                    du, dz = self._split.pooled(du), self._split.pooled(dz)
                elif name != "rows":
                    du, dz = du.sum(), dz.sum()
                factor = np.sqrt((du + TINY) / (dz + TINY))
            proposed[name] = weight * np.clip(factor, 1 / _MOST_CHANGE, _MOST_CHANGE)
        return proposed


def _row_factors(piece: Piece, shape: tuple[int, ...]) -> Array | float:
    given = getattr(piece.penalty, "weights", None)
    return 1.0 if given is None else np.maximum(given, _LIGHTEST * given.max()).reshape(shape)
