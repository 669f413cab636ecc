import numpy as np
import pandas as pd
import pytest
from scipy.optimize import Bounds, LinearConstraint
from support import blobs, differences

from ratioopt import InputError, solve
from ratioopt.domains import Affine, Box, Constrained, Simplex
from ratioopt.problems import (
    L21Metric,
    LinearFractional,
    SharpeRatio,
    SparseRecovery,
    SparseTraceRatio,
    TraceRatio,
)

MEAN = pd.Series({"gold": 0.04, "tech": 0.12, "bond": 0.03})
NAMES = ["bond", "gold", "tech"]
COVARIANCE = pd.DataFrame(np.diag([0.0025, 0.04, 0.09]), NAMES, NAMES)


@pytest.mark.parametrize(
    "covariance",
    [COVARIANCE, COVARIANCE[["tech", "bond", "gold"]], COVARIANCE.reset_index(drop=True)],
)
def test_a_covariance_takes_the_order_of_the_means(covariance):
    result = solve(SharpeRatio(MEAN, covariance))
    assert result.ratio == pytest.approx(np.sqrt(0.56))
    np.testing.assert_allclose(result.x, np.array([3, 4, 36]) / 43, atol=1e-5)


def test_numbered_labels_are_aligned_and_a_default_index_goes_by_position():
    plain = MEAN[NAMES].reset_index(drop=True)
    numbered = pd.DataFrame(COVARIANCE.to_numpy(), columns=["0", "1", "2"]).iloc[::-1, ::-1]
    for covariance in (COVARIANCE, numbered):
        assert solve(SharpeRatio(plain, covariance)).ratio == pytest.approx(np.sqrt(0.56))


def test_other_labels_are_refused():
    with pytest.raises(InputError, match=r"rows of covariance differ from those of mean.*'gold'"):
        SharpeRatio(MEAN.rename({"gold": "oil"}), COVARIANCE)
    with pytest.raises(InputError, match="some repeat"):
        LinearFractional(MEAN.iloc[[0, 0, 1]], MEAN.iloc[[1, 0, 0]], Simplex(3))


def test_a_linear_denominator_takes_the_order_of_the_numerator():
    cost = pd.Series({"bond": 1.0, "gold": 4.0, "tech": 6.0})
    result = solve(LinearFractional(MEAN, cost, Simplex(3), sense="max"))
    assert (result.ratio, result.x.tolist()) == (pytest.approx(0.03), [0, 0, 1])


@pytest.mark.parametrize("kind", [TraceRatio, SparseTraceRatio])
def test_scatter_matrices_take_the_order_of_the_rows_of_the_first(kind):
    names = list("abcde")
    A, B = (pd.DataFrame(D.T @ D, names, names) for D in differences(*blobs()))
    shuffled = solve(kind(A[list("cdeab")], B.loc[list("edcba"), list("badce")], 2))
    np.testing.assert_allclose(shuffled.x, solve(kind(A.to_numpy(), B.to_numpy(), 2)).x, atol=1e-6)
    with pytest.raises(InputError, match="columns of A differ from those of the rows of A"):
        kind(A.rename(columns={"a": "z"}), B, 2)


def test_differences_and_weights_are_aligned():
    X, must, cannot = blobs()
    weights = pd.Series(np.arange(len(must)) % 3)
    A, B = (pd.DataFrame(D, columns=list("abcde")) for D in differences(X, must, cannot))
    clean = solve(L21Metric(A.to_numpy(), B.to_numpy(), 2, must_weights=weights.to_numpy())).ratio
    for problem in (
        L21Metric(A, B[list("edcba")], 2, must_weights=weights[::-1]),
        L21Metric.from_links(X, pd.DataFrame(must), cannot, 2, must_weights=weights[::-1]),
    ):
        assert solve(problem).ratio == pytest.approx(clean)


def test_a_right_side_takes_the_order_of_the_equations():
    A = pd.DataFrame([[1.0, 0, 1], [0, 2, 1]], ["p", "q"])
    x = SparseRecovery(A, pd.Series({"q": 4.0, "p": 1.0})).domain.nearest
    assert A.to_numpy() @ x == pytest.approx([1, 4])


@pytest.mark.parametrize("limits", ["box", "equation"])
def test_a_domain_labelled_in_another_order_is_aligned(limits):
    caps = pd.Series([0.2, 0.5, 0.9], NAMES)
    inner = Box(0, caps) if limits == "box" else Affine(caps.to_frame().T, [0.5])
    domain = Constrained(inner, [LinearConstraint(np.ones(3), 1, 1), Bounds(0, 1)])
    result = solve(SharpeRatio(MEAN, COVARIANCE, domain=domain))
    in_order = solve(SharpeRatio(MEAN[NAMES], COVARIANCE, domain=domain))
    assert result.certified
    np.testing.assert_allclose(pd.Series(result.x, MEAN.index)[NAMES], in_order.x, atol=1e-6)
    weights = pd.Series(solve(LinearFractional(MEAN, MEAN, domain, d0=1)).x, MEAN.index)
    assert (
        (weights[NAMES] <= caps).all() if limits == "box" else weights @ caps == pytest.approx(0.5)
    )


def test_labelled_equations_keep_their_own_right_sides_under_constraints():
    A, b = pd.DataFrame(np.eye(2, 3), ["first", "second"]), pd.Series({"second": 2, "first": 1})
    point = Constrained(Affine(A, b), LinearConstraint(np.ones(3), 0, 0)).project(np.zeros(3))
    np.testing.assert_allclose(point, [1, 2, -3])
