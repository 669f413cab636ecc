"""Data, and formulas written out independently of the package."""

import tracemalloc
from importlib.metadata import version

import autograd.numpy as anp
import numpy as np
import pytest
from hypothesis import strategies as st

from ratioopt import RatioProblem
from ratioopt.domains import Sphere

generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)

needs_recent_cvxpy = pytest.mark.skipif(
    np.lib.NumpyVersion(version("cvxpy")) < "1.10.0", reason="cvxpy itself refuses some of these"
)


def spd(rng, n):
    M = rng.normal(size=(2 * n, n))
    return M.T @ M


def orthonormal(rng, p, rank):
    return np.linalg.qr(rng.normal(size=(p, rank)))[0]


def draw_links(y, count, rng):
    pairs = np.array(np.triu_indices(len(y), 1)).T
    same = y[pairs[:, 0]] == y[pairs[:, 1]]
    return rng.permutation(pairs[same])[:count], rng.permutation(pairs[~same])[:count]


def blobs(seed=0, n=60, p=5, count=80):
    """Three classes that differ in the first two features, and links among them."""
    rng = np.random.default_rng(seed)
    y = np.arange(n) % 3
    X = rng.normal(size=(n, p))
    X[:, :2] += np.array([[0, 0], [5, 1], [1, 4]])[y]
    return X, *draw_links(y, count, rng)


def differences(X, *links):
    return [X[pairs[:, 0]] - X[pairs[:, 1]] for pairs in links]


def l21(M):
    return np.linalg.norm(M, axis=1).sum()


def equation_6(A, B, W):
    return l21(A @ W) / (l21(B) - l21(B - B @ W @ W.T))


def same_subspace(U, V, tol=1e-4):
    return np.linalg.norm(U - V @ (V.T @ U)) < tol


def peak_bytes(function):
    """The return value, and the most memory held at once."""
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


class Rayleigh(RatioProblem):
    sense = "max"

    def __init__(self, A, B, domain=None):
        self.A, self.B, self.domain = A, B, domain or Sphere(len(A))

    def numerator(self, x):
        return anp.sum(x * (self.A @ x))

    def denominator(self, x):
        return anp.sum(x * (self.B @ x))


def opaque(function):
    """The same function, which cannot be recorded since it compares x."""
    return lambda x: function(x) if anp.sum(x) != np.inf else np.nan


def declare(domain, numerator, denominator, sense="min", **hooks):
    """A problem from its parts."""
    problem = type("Declared", (RatioProblem,), hooks)()
    vars(problem).update(domain=domain, numerator=numerator, denominator=denominator, sense=sense)
    return problem
