"""Products with rows that are never stored, against the rows written out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from ratioopt._rows import link_rows
from ratioopt._rows.kernels import laplacian_serves

STORAGES = {
    "float64": np.asarray,
    "float32": np.float32,
    "integers": lambda X: (100 * X).astype(np.int16),
    "fortran": np.asfortranarray,
    "offset": lambda X: X + 1e6,
    "huge": lambda X: 1e30 * X,
    "sparse": lambda X: sparse.csr_array(X * (X > 2.3)),
    "half full": lambda X: sparse.csr_array(X * (X > 0)),
}


def scaled_error(gram, D, weights):
    """The largest error, relative to the size of the sum in each pair of features."""
    units = np.sqrt(np.abs(weights) @ D**2) + 1e-100
    return np.abs((gram - D.T @ (weights[:, None] * D)) / np.outer(units, units)).max()


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("m", [20, 1000, 5000])
@pytest.mark.parametrize("large", [False, True])
def test_products_match_their_formulas(storage, m, large):
    rng = np.random.default_rng(m)
    X, links = STORAGES[storage](rng.normal(size=(1700, 40))), rng.integers(1700, size=(m, 2))
    dense = (X.toarray() if sparse.issparse(X) else X).astype(float)
    D, weights = dense[links[:, 0]] - dense[links[:, 1]], rng.normal(size=m)
    with pytest.MonkeyPatch.context() as patch:
        for limit in ("SMALL", "CACHED") * large:
            patch.setattr(f"ratioopt._rows.points.{limit}", 0)
        (rows,) = link_rows(X, links)
        W, Z = rng.normal(size=(40, 2)), rng.normal(size=(m, 2))
        tol = 1e-5 if storage == "float32" and large else 1e-12
        assert_allclose(rows.project(W), D @ W, atol=tol * np.abs(D @ W).max())
        assert_allclose(rows.adjoint(Z), D.T @ Z, atol=tol * np.abs(D.T @ Z).max())
        assert scaled_error(rows.gram(weights, dtype=float), D, weights) < tol
        assert scaled_error(rows.gram(weights, dtype=np.float32), D, weights) < 1e-4


@pytest.mark.parametrize("linked", [6, 10])
def test_centring_leaves_the_callers_array_alone(linked):
    X = np.arange(30.0).reshape(10, 3)
    link_rows(X, np.arange(linked).reshape(-1, 2))
    assert_allclose(X.ravel(), np.arange(30))


@pytest.mark.parametrize("trouble", [None, "a feature that is its class", "a heavy short link"])
def test_the_laplacian_is_used_unless_it_would_cancel(trouble):
    rng = np.random.default_rng(0)
    X, links = rng.normal(size=(1000, 10)), 2 * rng.integers(500, size=(6000, 2))
    links[::2] += 1
    weights = rng.uniform(1, 2, len(links))
    if trouble == "a feature that is its class":
        X[:, 3] = np.arange(1000) % 2 + 1e-6 * X[:, 3]
    elif trouble:
        X[links[7, 0]], weights[7] = X[links[7, 1]], 1e12
    assert laplacian_serves(X, links, weights) is (trouble is None)
    D = X[links[:, 0]] - X[links[:, 1]]
    assert scaled_error(link_rows(X, links)[0].gram(weights), D, weights) < 1e-9
