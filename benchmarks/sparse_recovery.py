"""l1/l2 against basis pursuit, on coherent matrices: python -m benchmarks.sparse_recovery."""

import warnings

import numpy as np
from scipy.optimize import linprog

from ratioopt import ConvergenceWarning, solve
from ratioopt.problems import SparseRecovery

M, N, OVERSAMPLING, TRIALS = 64, 1024, 5, 20


def instance(sparsity, rng, n=N):
    """An oversampled cosine matrix, and a signal whose spikes are far enough apart to resolve."""
    A = np.cos(2 * np.pi * np.outer(rng.random(M), np.arange(1, n + 1)) / OVERSAMPLING)
    gaps = 2 * OVERSAMPLING * np.arange(sparsity)
    x = np.zeros(n)
    x[np.sort(rng.choice(n - gaps[-1], sparsity, replace=False)) + gaps] = rng.normal(size=sparsity)
    return A, x


def basis_pursuit(A, b):
    return np.subtract(*np.split(linprog(np.ones(2 * A.shape[1]), A_eq=np.c_[A, -A], b_eq=b).x, 2))


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    print(f"signals recovered to 1e-3, of {TRIALS}\nspikes  basis pursuit  l1/l2")
    for sparsity in (10, 12, 14, 16):
        recovered = np.zeros(2, dtype=int)
        for seed in range(TRIALS):
            A, x = instance(sparsity, np.random.default_rng(seed))
            answers = basis_pursuit(A, A @ x), solve(SparseRecovery(A, A @ x), max_iter=50).x
            recovered += np.linalg.norm(answers - x, axis=1) < 1e-3 * np.linalg.norm(x)
        print(f"{sparsity:>6}  {recovered[0]:>13}  {recovered[1]:>5}", flush=True)
