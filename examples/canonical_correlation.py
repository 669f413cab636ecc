"""Two blocks of variables: orthogonal canonical correlation, on two Stiefel manifolds."""

import numpy as np
from scipy.linalg import subspace_angles

from ratioopt import RatioProblem, compare, solve
from ratioopt.domains import Product, Stiefel


class OrthogonalCCA(RatioProblem):
    sense = "max"

    def __init__(self, X, Y, rank):
        self.X, self.Y = X - X.mean(axis=0), Y - Y.mean(axis=0)
        self.domain = Product(Stiefel(X.shape[1], rank), Stiefel(Y.shape[1], rank))

    def numerator(self, x):
        U, V = x
        return np.sum((self.X @ U) * (self.Y @ V))

    def denominator(self, x):
        U, V = x
        return np.linalg.norm(self.X @ U) * np.linalg.norm(self.Y @ V)


rng = np.random.default_rng(0)
shared = rng.normal(size=(200, 2))
X, Y = (shared @ rng.normal(size=(2, p)) + rng.normal(size=(200, p)) for p in (5, 4))

report = compare(OrthogonalCCA(X, Y, rank=2), ["projected_gradient", "manifold"])
print(report)
assert report.agree

U, V = report.results[report.best].x
assert np.allclose(U.T @ U, np.eye(2))
assert np.allclose(V.T @ V, np.eye(2))

# With one column each, it is the classical first canonical correlation.
classical = np.cos(subspace_angles(X - X.mean(axis=0), Y - Y.mean(axis=0)).min())
assert np.isclose(solve(OrthogonalCCA(X, Y, rank=1)).ratio, classical, rtol=1e-8)
