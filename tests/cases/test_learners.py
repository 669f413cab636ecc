"""The learners do no harm."""

import pickle
from functools import partial

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.cluster import KMeans
from sklearn.datasets import load_diabetes, load_wine, make_circles
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler, scale

from ratioopt import InputError
from ratioopt.estimators import KernelMetricLearner, RobustMetricLearner, TraceRatioLDA
from ratioopt.links import clustering_accuracy, sample_links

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


@pytest.mark.filterwarnings("ignore:The must-links do not vary")
@pytest.mark.parametrize("seed", range(4))
def test_uneven_classes_give_every_cannot_link_a_chance(seed):
    a, b, c = np.eye(3)
    model = RobustMetricLearner(unlabelled=-1, random_state=seed)
    model.fit([a, b, a, b, c, b], [0, 0, 0, 1, -1, -1])
    assert model.pair_distance([[a, b]]) > 0


def clustering(draw, methods, n_seeds=3):
    """For each method, the mean k-means accuracy on unseen rows after 10 links of each kind."""
    scores = []
    for rng in map(np.random.default_rng, range(n_seeds)):
        X, y = draw(rng)
        must, cannot = sample_links(y[::2], 10, 10, rng=rng)
        kmeans = KMeans(len(set(y)), n_init=5, random_state=0)
        scores.append([])
        for method in methods:
            links = {} if method is StandardScaler else {"must_link": must, "cannot_link": cannot}
            Z = method().fit(X[::2], **links).transform(X[1::2])
            scores[-1].append(clustering_accuracy(y[1::2], kmeans.fit_predict(Z)))
    return np.mean(scores, axis=0)


def rare_classes_along_their_own_axes(rng):
    y = np.repeat(np.arange(4), [900, 40, 30, 30])
    return rng.normal(size=(1000, 8)) + 8 * np.eye(8)[y], y


def skewed(sizes, rng):
    y = np.repeat(np.arange(len(sizes)), sizes)
    return np.exp(0.7 * (rng.normal(size=(len(y), 10)) + rng.normal(size=(len(sizes), 10))[y])), y


@pytest.mark.parametrize(
    "draw", [rare_classes_along_their_own_axes, partial(skewed, [540, 30, 30])], ids=["far", "skew"]
)
def test_few_links_do_no_harm_where_one_class_holds_most_rows(draw):
    none, linear, kernel = clustering(draw, [StandardScaler, *LEARNERS[:2]])
    assert kernel > max(none, linear) - 0.03
    assert linear > none - 0.03


def test_few_links_do_no_harm_on_skewed_features():
    none, linear = clustering(partial(skewed, [250] * 3), [StandardScaler, LEARNERS[0]], 8)
    assert linear > none - 0.03


def test_few_links_still_part_two_rings():
    def rings(rng):
        return make_circles(300, factor=0.4, noise=0.04, random_state=rng.integers(99))

    assert clustering(rings, [KernelMetricLearner], 2) > 0.95


def test_the_kernel_learner_can_hold_the_linear_map():
    X, y = rare_classes_along_their_own_axes(np.random.default_rng(0))
    X, (must, cannot) = sparse.csr_array(X[::4]), sample_links(y[::4], 10, 10)
    linear, kernel = (kind(3).fit(X, must_link=must, cannot_link=cannot) for kind in LEARNERS[:2])
    kernel = pickle.loads(pickle.dumps(kernel))
    assert kernel.gamma_ is None
    np.testing.assert_allclose(pdist(kernel.transform(X)), pdist(linear.transform(X)))
    np.testing.assert_allclose(kernel.must_link_weights_, linear.must_link_weights_)
