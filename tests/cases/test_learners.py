"""The learners do no harm."""

import numpy as np
import pytest
from sklearn.datasets import load_diabetes, load_wine
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale

from ratioopt import InputError
from ratioopt.estimators import KernelMetricLearner, RobustMetricLearner, TraceRatioLDA
from ratioopt.links import sample_links

WINE, CULTIVAR = load_wine(return_X_y=True)
LEARNERS = [RobustMetricLearner, KernelMetricLearner, TraceRatioLDA]


def nearest_neighbours(model, X, y, **links):
    Z = model.fit(X[::2], None if links else y[::2], **links).transform(X)
    return KNeighborsClassifier(3).fit(Z[::2], y[::2]).score(Z[1::2], y[1::2])


@pytest.mark.parametrize("from_links", [False, True])
@pytest.mark.parametrize(
    "X", [WINE, scale(WINE), scale(WINE) * np.logspace(-4, 4, 13)], ids=["raw", "even", "mixed"]
)
def test_automatic_shrinkage_does_no_harm_in_any_units(X, from_links):
    drawn = zip(["must_link", "cannot_link"], sample_links(CULTIVAR[::2], 300, 300), strict=True)
    links = dict(drawn) if from_links else {}
    plain, auto = (
        nearest_neighbours(TraceRatioLDA(2, shrinkage=shrinkage), X, CULTIVAR, **links)
        for shrinkage in (None, "auto")
    )
    assert auto > plain - 0.03


def test_automatic_shrinkage_keeps_what_tells_near_classes_apart():
    """One feature in large units parts most pairs, but only a small one parts neighbours."""
    rng, y = np.random.default_rng(0), np.arange(800) // 2 % 20
    X = np.c_[1e6 * (y // 2 + 0.3 * rng.normal(size=800)), y % 2 + 0.1 * rng.normal(size=800)]
    X = np.c_[X, y // 2 % 2 + 0.1 * rng.normal(size=800), 1e3 * rng.normal(size=800)]
    plain, auto = (nearest_neighbours(TraceRatioLDA(3, shrinkage=s), X, y) for s in (None, "auto"))
    assert auto > plain - 0.03


@pytest.mark.parametrize("kind", LEARNERS)
@pytest.mark.parametrize("store", [np.float32, list], ids=["float32", "list"])
@pytest.mark.parametrize("noise", [0, 1e-3], ids=["with ties", "without"])
def test_real_valued_labels_are_refused_with_advice(kind, store, noise):
    X, y = load_diabetes(return_X_y=True)
    with pytest.raises(InputError, match="into bins"):
        kind().fit(X, store(y / 10 + noise * np.arange(len(y)) / len(y)))


def test_a_few_fractions_and_many_whole_floats_are_classes():
    for y in (CULTIVAR / 2, np.arange(len(WINE)) // 6 * 1.0):
        expected = TraceRatioLDA(2).fit(WINE, y.astype(str)).components_
        np.testing.assert_array_equal(TraceRatioLDA(2).fit(WINE, y).components_, expected)


@pytest.mark.parametrize("seed", range(4))
def test_uneven_classes_give_every_cannot_link_a_chance(seed):
    a, b, c = np.eye(3)
    model = RobustMetricLearner(unlabelled=-1, random_state=seed)
    model.fit([a, b, a, b, c, b], [0, 0, 0, 1, -1, -1])
    assert model.pair_distance([[a, b]]) > 0
