"""A new problem as a plain subclass: bits per joule over parallel channels."""

import numpy as np

from ratioopt import RatioProblem, explain, solve
from ratioopt.domains import Box
from ratioopt.testing import check_problem


class EnergyEfficiency(RatioProblem):
    sense = "max"

    def __init__(self, gains, idle_power, max_power):
        self.gains, self.idle_power = gains, idle_power
        self.domain = Box(0, max_power, shape=len(gains))

    def numerator(self, power):
        return np.sum(np.log(1 + self.gains * power))

    def denominator(self, power):
        return self.idle_power + np.sum(power)


gains = np.array([8.0, 4.0, 2.0, 0.5])
problem = EnergyEfficiency(gains, idle_power=1.0, max_power=2.0)
check_problem(problem)
print(explain(problem))

result = solve(problem)
print(result)
assert result.certified  # a concave numerator over an affine denominator

# At the optimum the powers fill every channel to the level 1 / ratio.
assert np.allclose(result.x, np.clip(1 / result.ratio - 1 / gains, 0, 2), atol=1e-5)
