"""A sum of ratios: the transmit powers that give interfering links the most bits in all."""

import numpy as np

from ratioopt import SumOfRatios, solve
from ratioopt.domains import Box


class SumRate(SumOfRatios):
    sense = "max"

    def __init__(self, gains, noise, weights):
        self.direct, self.cross = np.diag(gains), gains - np.diag(np.diag(gains))
        self.noise, self.weights, self.domain = noise, weights, Box(0, 1, shape=len(gains))

    def numerator(self, power):
        return self.direct * power

    def denominator(self, power):
        return self.noise + self.cross @ power

    def combine(self, sinr):
        return self.weights @ np.log2(1 + sinr)


# Row i holds the gains from every transmitter to receiver i.
gains = np.array(
    [[1, 0.02, 0.6, 0.01], [0.03, 0.8, 0.02, 0.05], [0.7, 0.01, 0.9, 0.1], [0.01, 0.04, 0.2, 0.5]]
)
problem = SumRate(gains, noise=0.01, weights=np.ones(4))
result = solve(problem)
print(result)
print("powers", result.x.round(3))

full = np.ones(4)
print(f"at full power: {problem.combine(problem.numerator(full) / problem.denominator(full)):.3f}")
