"""Whatever the shape, dtype, scale or rank, an input gives the clean result or its due refusal.

Which is due is worked out from the data. Warnings are errors here, so a stray one fails too.
"""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from support import differences, generators

from ratioopt import InputError, SolverMismatchError, explain, problems, registry, solve
from ratioopt.domains import Box
from ratioopt.estimators import OrthogonalKernelKMeans, RobustMetricLearner, TraceRatioLDA

pytestmark = pytest.mark.filterwarnings(
    "ignore::ratioopt.DataWarning", "ignore::ratioopt.ConvergenceWarning"
)


@st.composite
def matrices(draw):
    rng, n, p = draw(generators), draw(st.integers(2, 14)), draw(st.integers(1, 8))
    rank = draw(st.sampled_from([p, p, p, max(p - 2, 1), 1, 0]))
    X = rng.normal(size=(n, rank)) @ rng.normal(size=(rank, p))
    if draw(st.booleans()):
        X = X[rng.integers(n, size=n)] * (rng.random(p) < 0.8)
    dtype = draw(st.sampled_from([float, float, float, np.float32, np.uint8, np.int64, bool]))
    if np.dtype(dtype).kind != "f":
        return np.abs(3 * X).astype(int).astype(dtype)
    X = X * 10.0 ** rng.integers(-(spread := draw(st.sampled_from([0, 0, 4]))), spread + 1, p)
    return ((X + draw(st.sampled_from([0, 0, 1e8]))) * 10.0 ** draw(st.integers(-12, 12))).astype(
        dtype
    )


def outcome(call, refusals):
    """The value of `call`, or None after a refusal that is due.

    `refusals` maps the words of each to whether it is due, or to None where either is right.
    """
    try:
        value = call()
    except InputError as error:
        allowed = [words for words, due in refusals.items() if due or due is None]
        if not any(re.search(words, str(error)) for words in allowed):
            raise
        return None
    assert not any(refusals.values()), refusals
    return value


def levelled(M, like):
    sizes = np.abs(like.astype(float)).max(axis=0)
    return M / np.where(sizes, sizes, 1)


def exceeds_span(rank, rows, X):
    """Whether `rows`, which are made from X, span fewer dimensions. None if rounding decides."""
    rounding = np.finfo(np.float32 if X.dtype == np.float32 else float).eps
    clear = min(
        np.linalg.matrix_rank(levelled(rows, rows), tol=1e-2),
        np.linalg.matrix_rank(levelled(rows, X), tol=100 * rounding),
    )
    if rank <= clear:
        return False
    return True if rank > np.linalg.matrix_rank(levelled(rows, rows)) else None


def case(name, X, rng):
    """A function that builds the problem from X or its clean copy, and the refusals due."""
    (n, p), kind, D = X.shape, registry.problems[name], X.astype(float)
    rank, sense = int(rng.integers(1, min(p, 3) + 1)), rng.choice(["min", "max"])
    above_span = f"rank={rank} is above the dimension of the span"
    if issubclass(kind, problems.LinkProblem) or (name == "trace_ratio" and rng.random() < 0.5):
        must, cannot = (rng.integers(n, size=(rng.integers(1, 25), 2)) for _ in range(2))
        near, far = differences(D, must, cannot)
        return lambda X: kind.from_links(X, must, cannot, rank), {
            "Every cannot-link difference .* is zero": not far.any(),
            above_span: exceeds_span(rank, np.vstack([near, far]), X),
        }
    A, B, gamma = D[: n // 2].T @ D[: n // 2], D.T @ D, rng.choice([0, 0.1, 10])
    zero, narrow = (
        {"must be positive semidefinite and not zero": not D.any()},
        exceeds_span(rank, D, D),
    )
    if gamma:  # with a penalty the limit is the number of distinct features, not their span
        few = rank > np.unique(D[:, D.any(axis=0)], axis=1).shape[1]
        sparse_limit = {
            f"rank={rank} is above the .* distinct": few or (narrow is not False and None)
        }
    else:
        sparse_limit = {f"{above_span}|rank={rank} is above the .* distinct": narrow}
    return {
        "trace_ratio": (
            lambda _: kind(B, A, rank, sense=sense),
            {"B must be positive semidefinite and not zero": not A.any(), above_span: narrow},
        ),
        "rayleigh": (lambda _: kind(A - B / 3, B, sense=sense), zero),
        "sparse_trace_ratio": (lambda _: kind(A, B, rank, gamma=gamma), zero | sparse_limit),
        "sparse_recovery": (lambda X: kind(X.T, X[0]), {"b is zero": not D[0].any()}),
        "sharpe": (lambda X: kind(X[0], B), zero),
        "linear_fractional": (
            lambda X: kind(X[0], np.abs(D[1]), Box(0, 1, shape=p), d0=np.abs(D).max()),
            {"must be positive on the whole domain": not D.any()},
        ),
        "normalised_cut": (
            lambda _: kind(np.abs(D @ D.T), rank),
            {"nodes that have an edge": rank > D.any(axis=1).sum()},
        ),
        "kernel_kmeans": (lambda _: kind(D @ D.T, rank), {f"above the {n} points": rank > n}),
    }[name]


def quickly(problem, inner="auto"):
    result = solve(problem, inner=inner, max_iter=3, tol=1e-3)
    assert np.isfinite([*result.x.ravel(), result.ratio]).all()
    assert result.feasibility < 1e-9
    assert result.history[-1].ratio == result.ratio
    return result


@pytest.mark.parametrize("name", registry.problems)
@given(X=matrices(), rng=generators)
def test_problems(name, X, rng):
    original, (build, refusals) = X.copy(), case(name, X, rng)
    if (result := outcome(lambda: quickly(build(X)), refusals)) is not None:
        problem = build(X)
        if X.dtype.kind != "f":  # float32 is judged at its own precision
            assert result.ratio == pytest.approx(quickly(build(X.astype(float))).ratio)
        for solver, obstacle in explain(problem).obstacles.items():
            if obstacle:
                with pytest.raises(SolverMismatchError, match=re.escape(obstacle)):
                    solve(problem, inner=solver)
            else:
                quickly(problem, solver)
    np.testing.assert_array_equal(X, original)


def refusals_of_a_fit(kind, X, y, width):
    n, p = X.shape
    if kind is OrthogonalKernelKMeans:
        return {f"n_clusters={width} is above n_samples={n}": width > n}
    sizes, labelled = np.unique(y[y >= 0], return_counts=True)[1], X[y >= 0].astype(float)
    refusals = {
        f"n_components={width} is above the {p} features": width > p,
        "gives no cannot-links": len(sizes) < 2,
        "gives no must-links": sizes.max(initial=0) < 2,
    }
    if len(labelled):
        same = exceeds_span(1, labelled - labelled[0], X)
        refusals["(?i)every cannot.link difference.* is zero"] = same
    return refusals


@pytest.mark.parametrize("kind", [RobustMetricLearner, TraceRatioLDA, OrthogonalKernelKMeans])
@given(X=matrices(), rng=generators, width=st.integers(1, 3), as_sparse=st.booleans())
def test_estimators(kind, X, rng, width, as_sparse):
    y, store = rng.integers(-1, 3, len(X)), sparse.csr_array if as_sparse else np.asarray

    def embed(X):
        return kind(width).fit(store(X), y).transform(store(X))

    if (embedded := outcome(lambda: embed(X), refusals_of_a_fit(kind, X, y, width))) is not None:
        assert embedded.shape == (len(X), width)
        assert np.isfinite(embedded).all()
        if X.dtype.kind != "f":
            np.testing.assert_allclose(embedded, embed(X.astype(float)), atol=1e-6)
