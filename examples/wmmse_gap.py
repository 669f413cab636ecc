"""How far WMMSE ends from the proved optimum of the sum rate, on random networks of 8 links."""

import matplotlib.pyplot as plt
import numpy as np

from ratioopt import SumOfRatios, solve
from ratioopt.domains import Box


class SumRate(SumOfRatios):
    sense = "max"

    def __init__(self, gains, noise):
        self.direct, self.cross = np.diag(gains), gains - np.diag(np.diag(gains))
        self.noise, self.domain = noise, Box(0, 1, shape=len(gains))

    def numerator(self, power):
        return self.direct * power

    def denominator(self, power):
        return self.noise + self.cross @ power

    def combine(self, sinr):
        return np.sum(np.log2(1 + sinr))


def wmmse(problem):
    """The rate that the weighted minimum mean square error method reaches from full power."""
    power, direct = np.ones(len(problem.direct)), problem.direct
    for _ in range(500):
        total = direct * power + problem.denominator(power)
        receiver, weight = np.sqrt(direct * power) / total, total / problem.denominator(power)
        heard = weight * receiver**2
        amplitude = weight * receiver * np.sqrt(direct) / (heard * direct + heard @ problem.cross)
        power = np.minimum(amplitude, 1) ** 2
    return problem.combine(problem.numerator(power) / problem.denominator(power))


rng = np.random.default_rng(0)
figure, axes = plt.subplots(figsize=(6.4, 3.4), layout="constrained")
for snr in 0, 10, 20:  # in dB
    shortfalls = []
    for _ in range(25):
        problem = SumRate(rng.exponential(size=(8, 8)), noise=10 ** (-snr / 10))
        result = solve(problem, gap=1e-4)
        rate = wmmse(problem)
        assert result.certified
        assert rate <= result.bound
        shortfalls.append(100 * max(1 - rate / result.ratio, 0))
    mean, worst = np.mean(shortfalls), max(shortfalls)
    print(f"{snr:2} dB: WMMSE ends {mean:.1f}% below the optimum, and at worst {worst:.0f}%")
    axes.ecdf(shortfalls, label=f"{snr} dB, mean {mean:.1f}%", linewidth=2)
axes.set(
    xlabel="WMMSE's distance from the proved optimum (%)", ylabel="share of networks within it"
)
axes.legend(title="signal to noise", frameon=False, loc="lower right")
figure.savefig("wmmse_gap.png", dpi=110)
