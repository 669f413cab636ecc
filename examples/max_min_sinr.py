"""The worst ratio: the transmit powers that give the weakest link the best signal, with a proof."""

import numpy as np

from ratioopt import WorstRatio, solve
from ratioopt.domains import Box


class MaxMinSINR(WorstRatio):
    sense = "max"

    def __init__(self, gains, noise):
        self.direct, self.noise = np.diag(gains), noise
        self.cross = gains - np.diag(self.direct)
        self.domain = Box(0, 1, shape=len(gains))

    def numerator(self, power):
        return self.direct * power

    def denominator(self, power):
        return self.cross @ power + self.noise


rng = np.random.default_rng(0)
gains = rng.exponential(0.02, (50, 50)) + np.diag(rng.uniform(0.5, 2, 50))
result = solve(MaxMinSINR(gains, noise=np.full(50, 0.1)))
print(result)

assert result.certified
assert np.allclose(result.ratios, result.ratio)  # every link ends up equally well off
