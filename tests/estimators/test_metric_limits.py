"""Data on which a fit could go wrong in silence: each is learned, or gives a warning."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from ratioopt import DataWarning, InputError
from ratioopt.estimators import (
    KernelMetricLearner,
    OrthogonalKernelKMeans,
    RobustMetricLearner,
    TraceRatioLDA,
)
from ratioopt.links import clustering_accuracy, sample_links

y = np.arange(800) % 2
MUST, CANNOT = sample_links(y[:400], 500, 500)
LINKS = {"must_link": MUST, "cannot_link": CANNOT}


def kmeans(points, labels):
    found = KMeans(len(set(labels)), n_init=3, random_state=0).fit_predict(points)
    return clustering_accuracy(labels, found)


def weakest(p):
    """The classes differ along one mixture of the features, a hundredth as wide as the others."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(len(y), p))
    X[:, 0] = (X[:, 0] + 8 * y) / 400
    return X @ np.linalg.qr(rng.normal(size=(p, p)))[0]


@pytest.mark.parametrize(
    ("model", "p"),
    [
        (RobustMetricLearner(), 10),
        (RobustMetricLearner(), 120),
        (KernelMetricLearner(n_landmarks=30), 10),
    ],
)
def test_a_signal_in_the_weakest_direction_is_found(model, p):
    X = weakest(p)
    assert kmeans(model.fit(X[:400], **LINKS).transform(X[400:]), y[400:]) > 0.95


@pytest.mark.parametrize("storage", ["sparse", "dask"])
def test_the_weakest_direction_is_found_in_any_storage(storage):
    stored = sparse.csr_array if storage == "sparse" else pytest.importorskip("dask.array").asarray
    X = weakest(105)
    model = RobustMetricLearner(1, shrinkage=0.1).fit(stored(X[:400]), **LINKS)
    assert kmeans(model.transform(X[400:]), y[400:]) > 0.95


def test_a_signal_under_many_strong_factors_is_found_in_wide_data():
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(400, 111)))[0].T
    X = rng.normal(size=(800, 400)) + np.c_[20 * rng.normal(size=(800, 110)), 10 * y] @ axes
    model = RobustMetricLearner().fit(X[:300], y[:300])
    assert kmeans(model.transform(X[300:]), y[300:]) > 0.95


def test_one_telling_feature_among_a_thousand_is_found():
    X = np.random.default_rng(0).normal(size=(400, 1000))
    X[:, 7] += 6 * y[:400]
    model = RobustMetricLearner().fit(X[:200], y[:200])
    assert kmeans(model.transform(X[200:]), y[:200]) > 0.95


@pytest.mark.parametrize("seed", [1, 2])
def test_ten_links_find_rare_classes_beside_a_long_dominant_one(seed):
    labels, rng = np.repeat(range(6), [270, 6, 6, 6, 6, 6]), np.random.default_rng(seed)
    X = rng.normal(size=(300, 20)) + 20 * np.linalg.qr(rng.normal(size=(20, 20)))[0][labels]
    X += rng.normal(size=(300, 6)) @ rng.normal(size=(6, 20))
    must, cannot = sample_links(labels, 10, 10, rng=rng)
    Z = RobustMetricLearner().fit_transform(X, must_link=must, cannot_link=cannot)
    assert kmeans(Z, labels) > 0.95


@pytest.mark.parametrize("seed", [0, 2])
def test_shrinkage_is_not_chosen_by_the_luck_of_tiny_classes(seed):
    labels = np.repeat(range(5), [40, 40, 4, 4, 4])
    noise = np.random.default_rng(seed).normal(size=(len(labels), 8))  # so there is nothing to gain
    X = noise * np.geomspace(1, 0.1, 8)
    assert TraceRatioLDA(shrinkage="auto").fit(X, labels).shrinkage_ == 0


def test_links_into_another_order_of_the_rows_give_a_warning():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3)) + 4 * y[:400, None]
    with pytest.warns(DataWarning, match="better than chance.*another order"):
        RobustMetricLearner().fit(rng.permutation(X), **LINKS)


def test_links_that_a_split_renumbers_are_noticed():
    labels = np.random.default_rng(0).integers(2, size=120)
    X = np.random.default_rng(1).normal(size=(120, 3)) + 4 * labels[:, None]
    must, cannot = sample_links(labels[:50], 40, 40)  # they stay in range in every fold
    pipeline = make_pipeline(RobustMetricLearner(), KNeighborsClassifier())
    links = {"robustmetriclearner__must_link": must, "robustmetriclearner__cannot_link": cannot}
    with pytest.warns(DataWarning, match="links contradict y.*PairClassifier"):
        cross_val_score(pipeline, X, labels, cv=2, params=links)
    clusterer = OrthogonalKernelKMeans(2, effort="low")
    with pytest.warns(DataWarning, match="links contradict y"):
        clusterer.fit(X[60:], labels[60:], must_link=must, cannot_link=cannot)
    with pytest.raises(InputError, match="cannot follow a split"):
        clusterer.fit(X[:30], must_link=must)
    finer = labels + 2 * (np.arange(120) % 2)  # contradicts one kind of link only
    RobustMetricLearner().fit(X, finer, must_link=must, cannot_link=cannot)
