"""Sparse and robust models against brute force and hand-written loops.

python -m benchmarks.sparsity [fisher assets reweighting recovery nmf] [--data FOLDER]

FOLDER holds .npz files: with X and y for the discriminants, with mean and covariance for the
assets. Without it the data are scikit-learn's, or drawn. Times are CPU seconds.
"""

import argparse
import math
import time
import warnings
from itertools import combinations, islice
from pathlib import Path

import numpy as np
from sklearn import datasets

from benchmarks.sparse_recovery import basis_pursuit, instance
from ratioopt import ConvergenceWarning, RatioProblem, solve
from ratioopt.domains import Affine, Simplex, Sparse, Sphere, Stiefel
from ratioopt.problems import SharpeRatio
from ratioopt.terms import L1, Capped, L2p, Linear, Quadratic, SquaredL2, TopK

MOST_SUPPORTS = 400_000  # for brute force, which then takes a few seconds


class Ratio(RatioProblem):
    def __init__(self, numerator, denominator, domain, sense="min"):
        self.numerator, self.denominator = numerator, denominator
        self.domain, self.sense = domain, sense


def timed(function, *args, **options):
    began = time.process_time()
    return function(*args, **options), time.process_time() - began


def labelled(folder, names=None):
    """Each set's name, standardised features that vary, and labels."""
    if folder is None:
        sets = {
            n: getattr(datasets, f"load_{n}")(return_X_y=True) for n in ("wine", "breast_cancer")
        }
    else:
        files = ((path.stem, np.load(path)) for path in sorted(folder.glob("*.npz")))
        chosen = ((n, d) for n, d in files if "X" in d and "y" in d and n in (names or [n]))
        sets = {name: (data["X"], data["y"]) for name, data in chosen if name != "mnist"}
    for name, (X, y) in sets.items():
        X = X[:, X.std(axis=0) > 0].astype(float)
        yield name, (X - X.mean(axis=0)) / X.std(axis=0), np.unique(y, return_inverse=True)[1]


def class_means(X, y):
    return np.array([X[y == c].mean(axis=0) for c in range(y.max() + 1)])[y]


def trace_ratios(A, B, supports, rank, level=0.0):
    """The best trace ratio on each support, or `level` where that is higher."""
    A, B = (M[supports[:, :, None], supports[:, None, :]] for M in (A, B))
    best, live = np.full(len(A), level), np.arange(len(A))
    while len(live):
        W = np.linalg.eigh(A[live] - best[live, None, None] * B[live])[1][:, :, -rank:]
        found = (W * (A[live] @ W)).sum(axis=(1, 2)) / (W * (B[live] @ W)).sum(axis=(1, 2))
        gains = found > best[live] * (1 + 1e-10)
        best[live := live[gains]] = found[gains]
    return best


def greedy(A, B, k, rank):
    support = []
    for _ in range(k):
        grown = np.array([[*support, j] for j in range(len(A)) if j not in support])
        support = list(grown[(ratios := trace_ratios(A, B, grown, rank)).argmax()])
    return ratios.max()


def brute_force(A, B, k, rank):
    supports, best = combinations(range(len(A)), k), greedy(A, B, k, rank)
    while batch := list(islice(supports, 20_000)):
        best = trace_ratios(A, B, np.array(batch), rank, best).max()
    return best


def fisher(folder):
    print("set               k rank  of brute force  of greedy  seconds  status")
    for name, X, y in labelled(folder):
        p = X.shape[1]
        for k, rank in (3, 1), (4, 1), (5, 1), (3, 2), (4, 2), (5, 3):
            if k >= p or math.comb(p, k) > MOST_SUPPORTS:
                continue
            means = class_means(X, y)
            A, B = means.T @ means, (X - means).T @ (X - means) + 1e-6 * len(X) * np.eye(p)
            domain = Sparse(Sphere(p) if rank == 1 else Stiefel(p, rank), k)
            result, seconds = timed(solve, Ratio(Quadratic(A), Quadratic(B), domain, "max"))
            shares = [result.ratio / peer(A, B, k, rank) for peer in (brute_force, greedy)]
            print(
                f"{name:<17} {k} {rank:>4} {shares[0]:>15.4f} {shares[1]:>10.4f} {seconds:>8.2f}  "
                f"{result.status.name}",
                flush=True,
            )


def assets(folder):
    if folder is None:
        returns = np.random.default_rng(0).normal(0.1, 1, (200, 31))
        mean, covariance = returns.mean(axis=0), np.cov(returns.T)
    else:
        data = np.load(folder / "orlib_port1.npz")
        mean, covariance = data["mean"], data["covariance"]
    best = 0.0
    for held in (list(s) for k in (1, 2, 3) for s in combinations(range(len(mean)), k)):
        weights = np.linalg.solve(covariance[np.ix_(held, held)], mean[held])
        best = max(best, np.sqrt(weights @ mean[held]) * (weights.min() > 0))
    problem = SharpeRatio(mean, covariance, domain=Sparse(Simplex(len(mean)), 3))
    result, seconds = timed(solve, problem)
    print(f"best 3 of 31: {result.ratio:.9f} in {seconds:.2f} s; by enumeration {best:.9f}")


def reweighting_loop(within, between, value, weights, W):
    """Until the ratio gains under 1e-10 of itself, which is also the default of `solve`."""
    scatter, last = between.T @ between, np.inf
    for _ in range(500):
        norms = np.linalg.norm(within @ W, axis=1)
        if not (ratio := value(norms).sum() / np.vdot(W, scatter @ W)) < last * (1 - 1e-10):
            break
        weighted = within.T @ (weights(np.maximum(norms, 1e-12))[:, None] * within)
        W, last = np.linalg.eigh(weighted - ratio * scatter)[1][:, : W.shape[1]], ratio
    return min(ratio, last)


def reweighting(folder):
    print("set               penalty rank  ratio / loop's  time / loop's  seconds  status")
    names = "dermatology", "ionosphere", "satimage", "segment", "semeion", "sonar", "vehicle"
    for name, X, y in labelled(folder, names):
        between = class_means(X, y)
        within = X - between
        for rank in 2, 5:
            W = np.linalg.qr(np.random.default_rng(0).normal(size=(X.shape[1], rank)))[0]
            cap = np.quantile(np.linalg.norm(within @ W, axis=1), 0.8)
            for penalty, value, weights in (
                (
                    Capped(Linear(within), cap=cap),
                    lambda n, c=cap: np.minimum(n, c),
                    lambda n, c=cap: (n < c) / (2 * n),
                ),
                (L2p(Linear(within), p=0.5), np.sqrt, lambda n: n**-1.5 / 4),
            ):
                peer, peer_seconds = timed(reweighting_loop, within, between, value, weights, W)
                problem = Ratio(penalty, SquaredL2(Linear(between)), Stiefel(*W.shape))
                result, seconds = timed(solve, problem, x0=W)
                print(
                    f"{name:<17} {type(penalty).__name__:<7} {rank:>4} {result.ratio / peer:>15.7f}"
                    f" {seconds / peer_seconds:>14.2f} {seconds:>8.3f}  {result.status.name}",
                    flush=True,
                )


def recovery(folder):
    print("of 8 signals: spikes  basis pursuit  l1 / top-k  lost  exact zeros  seconds")
    for spikes in 14, 18:
        found, exact, total = [], 0, 0.0
        for seed in range(8):
            A, x = instance(spikes, np.random.default_rng(seed), 512)
            result, seconds = timed(solve, Ratio(L1(), TopK(k=spikes), Affine(A, A @ x)))
            errors = np.linalg.norm([basis_pursuit(A, A @ x) - x, result.x - x], axis=1)
            found.append(errors < 1e-3 * np.linalg.norm(x))
            exact, total = exact + np.array_equal(result.x != 0, x != 0), total + seconds
        peer, ours = np.transpose(found)
        counts = f"{peer.sum():>14} {ours.sum():>11} {(peer & ~ours).sum():>5} {exact:>12}"
        print(f"{spikes:>20} {counts} {total / 8:>8.2f}", flush=True)


def multiplicative_updates(X, rank, rng):
    """Ding, Li, Peng and Park (2006), rounded, with the best vector for each cluster."""
    W, K = rng.random((len(X), rank)), X @ X.T
    for _ in range(2000):
        pull = K @ W
        W *= np.sqrt(pull / (W @ (W.T @ pull) + 1e-300))
    members = Stiefel(*W.shape, nonnegative=True).project(W / np.linalg.norm(W, axis=0)).T > 0
    return np.transpose([np.linalg.svd(X * m[:, None], False)[0][:, 0] for m in members])


def nmf(folder):
    X = np.load(folder / "dermatology.npz")["X"] if folder else datasets.load_digits().data[:358]
    for scaling, data in ("raw", X.astype(float)), ("scaled", X / np.maximum(X.max(axis=0), 1.0)):
        total, domain = np.vdot(data, data), Stiefel(len(data), 6, nonnegative=True)
        result, seconds = timed(solve, Ratio(total - SquaredL2(Linear(data.T)), total, domain))
        rngs = map(np.random.default_rng, range(5))
        peers, each = zip(
            *(timed(multiplicative_updates, data, 6, rng) for rng in rngs), strict=True
        )
        errors = [1 - np.linalg.norm(data.T @ W) ** 2 / total for W in peers]
        print(
            f"{scaling}: squared relative error {result.ratio:.6f} in {seconds:.2f} s, "
            f"{result.status.name}; multiplicative updates {min(errors):.6f} to {max(errors):.6f} "
            f"in {np.mean(each):.2f} s each"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (fisher, assets, reweighting, recovery, nmf)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    for chosen in arguments.parts or parts:
        parts[chosen](arguments.data)
