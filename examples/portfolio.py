"""One mandate and three measures of risk: each portfolio comes with a proof that none is better."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint

from ratioopt import RatioProblem, solve
from ratioopt.domains import Constrained, Simplex
from ratioopt.problems import SharpeRatio

# Generated monthly returns of 16 assets in four sectors, with heavy tails.
rng = np.random.default_rng(1)
n, months, sector = 16, 360, np.arange(16) // 4
shocks = rng.standard_t(3, (months, 4))[:, sector] + rng.standard_t(3, (months, n))
returns = rng.uniform(0.002, 0.012, n) + rng.uniform(0.01, 0.03, n) * shocks
mean, held = returns.mean(axis=0), np.full(n, 1 / n)

mandate = Constrained(
    Simplex(n),
    [
        Bounds(0, 0.15),  # for each asset
        LinearConstraint(sector == np.arange(4)[:, None], ub=0.35),  # for each sector
        NonlinearConstraint(lambda w: np.abs(w - held).sum(), -np.inf, 0.7),  # turnover
    ],
)


class ReturnOverRisk(RatioProblem):
    sense, domain = "max", mandate

    def __init__(self, risk):
        self.risk = risk

    def numerator(self, w):
        return mean @ w

    def denominator(self, w):
        return self.risk(-returns @ w)


problems = {
    "Sharpe": SharpeRatio(mean, np.cov(returns.T), domain=mandate),
    "Omega - 1": ReturnOverRisk(lambda losses: np.maximum(losses, 0).mean()),
    "return / CVaR": ReturnOverRisk(lambda losses: np.sort(losses)[-months // 20 :].mean()),
}

figure, axes = plt.subplots(figsize=(8, 3.2), layout="constrained")
for shift, (name, problem) in zip((-0.27, 0, 0.27), problems.items(), strict=True):
    result = solve(problem)
    print(f"{name:14} {result.ratio:.4f}, certified: {result.certified}")
    axes.bar(np.arange(n) + shift, 100 * result.x, 0.27, label=f"{name} = {result.ratio:.3f}")
axes.axhline(15, color="black", linewidth=1, label="cap")
axes.axhline(100 / n, color="black", linewidth=1, linestyle=":", label="held before")
axes.set_xticks(np.arange(n), [f"{'ABCD'[s]}{i % 4 + 1}" for i, s in enumerate(sector)])
axes.set(xlabel="asset, by sector", ylabel="weight (%)")
figure.legend(loc="outside upper center", ncols=5, frameon=False, fontsize=9)
figure.savefig("portfolio.png", dpi=110)
