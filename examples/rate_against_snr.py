"""A Monte Carlo curve: the sum rate of four beams against the signal-to-noise ratio."""

import matplotlib.pyplot as plt
import numpy as np

from ratioopt import SumOfRatios, solve_many
from ratioopt.domains import Ball


class Beams(SumOfRatios):
    sense = "max"

    def __init__(self, H, power):  # row k of H is user k's channel, and column k of W its beam
        self.H, self.domain = H, Ball(H.T.shape, radius=np.sqrt(power), dtype=complex)

    def numerator(self, W):
        return abs(np.diag(self.H @ W)) ** 2

    def denominator(self, W):
        return 1 + np.sum(abs(self.H @ W) ** 2, axis=1) - self.numerator(W)

    def combine(self, sinr):
        return np.sum(np.log2(1 + sinr))

    def rate(self, W):
        W = W * self.domain.radius / np.linalg.norm(W)
        return self.combine(self.numerator(W) / self.denominator(W))


rng = np.random.default_rng(0)
channels = (rng.normal(size=(40, 4, 4)) + 1j * rng.normal(size=(40, 4, 4))) / np.sqrt(2)
decibels = np.arange(-5, 26, 5)
problems = [Beams(H, 10 ** (snr / 10)) for snr in decibels for H in channels]
results = solve_many(problems)
print(f"{sum(result.converged for result in results)} of {len(results)} converged")

rates = {
    "solve_many": [result.ratio for result in results],
    "zero forcing": [problem.rate(np.linalg.inv(problem.H)) for problem in problems],
    "matched filters": [problem.rate(problem.H.conj().T) for problem in problems],
}
figure, axes = plt.subplots(figsize=(5.5, 3.6), layout="constrained")
for (name, each), marker in zip(rates.items(), "os^", strict=True):
    axes.plot(decibels, np.reshape(each, (len(decibels), -1)).mean(1), marker=marker, label=name)
axes.set(xlabel="SNR (dB)", ylabel="mean sum rate (bit/s/Hz)", ylim=0)
axes.legend(frameon=False)
axes.grid(alpha=0.3)
figure.savefig("rate_against_snr.png", dpi=130)
