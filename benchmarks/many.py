"""`solve_many` beside the loops that it replaces, in CPU seconds with building the problems.

python -m benchmarks.many [powers] [beams] [mimo] [backtest] [dea] [--count N]
"""

import argparse
import time
from collections import Counter
from contextlib import redirect_stdout

import numpy as np
from scipy.optimize import LinearConstraint, linprog

import ratioopt
from ratioopt import SumOfRatios
from ratioopt.domains import Ball, Box, Constrained
from ratioopt.problems import LinearFractional, SharpeRatio


class Powers(SumOfRatios):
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


class Beams(SumOfRatios):
    sense = "max"

    def __init__(self, H, power):
        self.H, self.domain = H, Ball(H.T.shape, radius=power**0.5, dtype=complex)

    def numerator(self, W):
        return np.abs(np.diag(self.H @ W)) ** 2

    def denominator(self, W):
        return 1 + np.sum(np.abs(self.H @ W) ** 2, axis=1) - self.numerator(W)

    def combine(self, sinr):
        return np.sum(np.log2(1 + sinr))


class Mimo(SumOfRatios):
    """User k has the channel H[k], and as many columns of W as antennas."""

    sense = "max"

    def __init__(self, H, power):
        users, streams, antennas = H.shape
        self.H, self.others = H, 1 - np.repeat(np.eye(users), streams, axis=1)[:, None]
        self.domain = Ball((antennas, users * streams), radius=power**0.5, dtype=complex)

    def volumes(self, heard):
        covariances = np.eye(heard.shape[1]) + heard @ adjoints(heard)
        return np.real(np.linalg.det(covariances))

    def numerator(self, W):
        return self.volumes(self.H @ W)

    def denominator(self, W):
        return self.volumes(self.H @ W * self.others)

    def combine(self, ratios):
        return np.sum(np.log2(ratios))


def network(rng, links=20):
    """Links scattered over a square, with path loss and fading."""
    senders = rng.uniform(0, 10, (links, 2))
    receivers = senders + rng.normal(0, 0.6, (links, 2))
    apart = np.linalg.norm(receivers[:, None] - senders[None], axis=2)
    gains = rng.exponential(size=apart.shape) / (apart + 0.1) ** 3.5
    return gains, np.full(links, 0.01), rng.uniform(0.5, 1.5, links)


def fading(rng, *shape):
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)) / np.sqrt(2)


def until_level(rates, tol=1e-7, most=2000):
    last = -np.inf
    for _, rate in zip(range(most), rates, strict=False):
        if rate - last < tol * rate:
            break
        last = rate
    return rate


def wmmse_powers(gains, noise, weights):
    """The rates along the iteration of Shi, Razaviyayn, Luo and He (2011), from full power."""
    h, v = np.sqrt(gains.diagonal()), np.ones(len(gains))
    while True:
        u = h * v / (noise + gains @ (v * v))
        w = 1 / (1 - u * h * v)
        yield weights @ np.log2(w)
        pull = weights * w * u
        v = (pull * h / ((pull * u) @ gains)).clip(0, 1)


def wmmse_beams(H, power):
    """From matched filters, with the power limit folded into the noise."""
    V = adjoint = H.conj().T
    identity = np.eye(len(V))
    while True:
        G = H @ V * (power**0.5 / np.linalg.norm(V))
        signal, received = G.diagonal(), 1 + (abs(G) ** 2).sum(axis=1)
        u, w = signal / received, received / (received - abs(signal) ** 2)
        yield np.log2(w).sum()
        load = w * abs(u) ** 2
        V = np.linalg.solve(adjoint * load @ H + load.sum() / power * identity, adjoint * (w * u))


def adjoints(matrices):
    return np.conj(np.swapaxes(matrices, 1, 2))


def wmmse_mimo(H, power):
    (users, streams, antennas), each = H.shape, np.arange(len(H))
    adjoint = adjoints(H)
    V = np.hstack(adjoint)
    while True:
        G = H @ V * (power**0.5 / np.linalg.norm(V))
        signal = G.reshape(users, streams, users, streams)[each, :, each]
        U = np.linalg.solve(np.eye(streams) + G @ adjoints(G), signal)
        W = np.linalg.inv(np.eye(streams) - adjoints(U) @ signal)
        yield np.linalg.slogdet(W)[1].sum() / np.log(2)
        load = U @ W @ adjoints(U)
        ridge = np.einsum("kii->", load).real / power * np.eye(antennas)
        V = np.linalg.solve((adjoint @ load @ H).sum(axis=0) + ridge, np.hstack(adjoint @ U @ W))


def report(name, problems, peer):
    """Both are functions, so that building the problems is timed too."""
    began = time.process_time()
    theirs = np.array(peer())
    between = time.process_time()
    results = ratioopt.solve_many(problems())
    own, peers = time.process_time() - between, between - began
    ours = np.array([result.ratio for result in results])
    ends = Counter("certified" if r.certified else r.status.value for r in results)
    print(
        f"{name:<18}{own:7.2f} s against {peers:5.2f} s: {own / peers:5.2f} times; mean "
        f"{ours.mean():.6g} against {theirs.mean():.6g} ({ours.mean() / theirs.mean() - 1:+.2%}); "
        f"{dict(ends)}",
        flush=True,
    )


def powers(rng, count):
    networks = [network(rng) for _ in range(count or 200)]
    report(
        "20 links",
        lambda: [Powers(*each) for each in networks],
        lambda: [until_level(wmmse_powers(*each)) for each in networks],
    )


def by_snr(name, channels, kind, peer):
    for decibels in (0, 10, 20, 30):
        power = 10 ** (decibels / 10)
        report(
            f"{name}, {decibels} dB",
            lambda power=power: [kind(H, power) for H in channels],
            lambda power=power: [until_level(peer(H, power)) for H in channels],
        )


def beams(rng, count):
    by_snr("beams", fading(rng, count or 200, 4, 4), Beams, wmmse_beams)


def mimo(rng, count):
    by_snr("MIMO", fading(rng, count or 50, 3, 2, 6), Mimo, wmmse_mimo)


def backtest(rng, count, assets=30, window=120, cap=0.1):
    import cvxpy as cp

    days = window + 5 * (count or 150)
    market = rng.normal(0, 0.01, (days, 3)) @ rng.uniform(0, 1, (3, assets))
    returns = market + rng.normal(0.002, 0.015, (days, assets))
    windows = [returns[day - window : day] for day in range(window, days, 5)]
    moments = [(each.mean(axis=0), np.cov(each.T)) for each in windows]

    def problems():
        capped = Constrained(Box(0, cap, shape=assets), LinearConstraint(np.ones(assets), 1, 1))
        return [SharpeRatio(*each, domain=capped) for each in moments]

    def parametrised():
        y, mean, root = cp.Variable(assets), cp.Parameter(assets), cp.Parameter((assets, assets))
        rules = [mean @ y == 1, y >= 0, y <= cap * cp.sum(y)]
        model = cp.Problem(cp.Minimize(cp.sum_squares(root @ y)), rules)
        ratios = []
        for mean.value, covariance in moments:
            root.value = np.linalg.cholesky(covariance).T
            ratios.append(model.solve(cp.CLARABEL) ** -0.5)
        return ratios

    report(f"backtest, {assets}", problems, parametrised)


def envelopment(inputs, outputs):
    rows = np.hstack([outputs, -inputs])
    made, used = np.hstack([outputs, 0 * inputs]), np.hstack([0 * outputs, inputs])

    def weights():
        return Constrained(Box(0, np.inf, shape=rows.shape[1]), LinearConstraint(rows, ub=0))

    def problems(shared):
        each = zip(made, used, strict=True)
        return [LinearFractional(c, d, shared or weights(), sense="max") for c, d in each]

    def in_a_loop():
        zeros = np.zeros(len(rows))
        return [-linprog(-c, rows, zeros, [d], [1]).fun for c, d in zip(made, used, strict=True)]

    report(f"DEA, {len(rows)} units", lambda: problems(weights()), in_a_loop)
    report("  a domain each", lambda: problems(None), in_a_loop)


def dea(rng, count):
    for units in [count] if count else [70, 500]:
        inputs = rng.lognormal(2, 0.6, (units, 5))
        outputs = inputs**0.8 @ rng.uniform(0, 1, (5, 3)) * rng.uniform(0.4, 1, (units, 3))
        envelopment(inputs, outputs)


if __name__ == "__main__":
    works = {work.__name__: work for work in (powers, beams, mimo, backtest, dea)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(works))
    parser.add_argument("--count", type=int, help="instances of each work")
    options = parser.parse_args()
    for name in options.names:
        with redirect_stdout(None):  # the first call imports, on both sides
            works[name](np.random.default_rng(0), 2)
        works[name](np.random.default_rng(0), options.count)
