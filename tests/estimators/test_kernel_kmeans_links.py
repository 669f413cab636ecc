import numpy as np
import pytest
from sklearn.datasets import make_blobs, make_circles
from sklearn.metrics.pairwise import rbf_kernel

from ratioopt import DataWarning, InputError
from ratioopt.estimators import OrthogonalKernelKMeans
from ratioopt.links import clustering_accuracy, sample_links

X, Y = make_blobs(240, centers=[[0, 0], [2.5, 0], [1, 2]], random_state=0)
MUST, CANNOT = sample_links(Y, 240, 240)


def fit(X, must=None, cannot=None, k=3, sample_weight=None, **options):
    model = OrthogonalKernelKMeans(k, **{"kernel": "linear", "effort": "low"} | options)
    return model.fit(X, sample_weight=sample_weight, must_link=must, cannot_link=cannot)


def accuracy(*links, **options):
    return clustering_accuracy(Y, fit(X, *links, **options).labels_)


@pytest.mark.parametrize(
    "options", [{}, {"kernel": "rbf"}, {"kernel": "rbf", "n_landmarks": 30}, {"inner": "admm"}]
)
def test_true_links_part_overlapping_classes(options):
    assert accuracy(**options) < 0.85
    assert accuracy(MUST, CANNOT, **options) > 0.95


def test_either_kind_helps_alone():
    assert min(accuracy(MUST, None), accuracy([], CANNOT)) > accuracy() + 0.03


def test_links_of_which_a_fifth_are_flipped_still_help_and_cost_less():
    must, cannot = np.r_[MUST[48:], CANNOT[:48]], np.r_[CANNOT[48:], MUST[:48]]
    assert accuracy(must, cannot) > accuracy()
    assert (fit(X, must, cannot).link_penalties_ < fit(X, MUST, CANNOT).link_penalties_ / 3).all()


@pytest.mark.parametrize("count", [1, 10, 300, 3000])
def test_links_that_are_all_wrong_or_random_do_no_harm(count):
    blobs, truth = make_blobs(240, centers=5 * np.eye(4), random_state=count)
    same, different = sample_links(truth, count, count)
    random = sample_links(np.zeros(240), 2 * count, 0)[0]
    plain = clustering_accuracy(truth, fit(blobs, k=4).labels_)
    for links in ((different, same), (random[::2], random[1::2])):
        labels = fit(blobs, *links, k=4, effort="medium" if count < 100 else "low").labels_
        assert clustering_accuracy(truth, labels) > plain - 0.01


@pytest.mark.parametrize("axis", [0, 1])
def test_links_choose_between_two_good_partitions(axis):
    corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    blobs, corner = make_blobs(200, centers=corners * [10, 7], random_state=0)
    side = corners[corner, axis]
    labels = fit(blobs, *sample_links(side, 20, 20), k=2, effort="medium").labels_
    assert clustering_accuracy(side, labels) == 1


def test_no_single_move_lowers_the_inertia_plus_the_penalties():
    w = np.random.default_rng(0).uniform(0.5, 2, len(X))
    model = fit(X, MUST[:60], CANNOT[:60], sample_weight=w)

    def costs(labels):
        means = np.array([np.average(X, 0, w * (labels == c)) for c in range(3)])
        together = [np.equal(*labels[links[:60]].T) for links in (MUST, CANNOT)]
        broken = np.sum(~together[0]), np.sum(together[1])
        return w @ np.sum((X - means[labels]) ** 2, axis=1), model.link_penalties_ @ broken

    inertia, penalty = costs(model.labels_)
    assert model.inertia_ == pytest.approx(inertia)
    assert model.result_.converged
    for i, c in np.ndindex(len(X), 3):
        moved = np.where(np.arange(len(X)) == i, c, model.labels_)
        assert sum(costs(moved)) >= inertia + penalty - 1e-9


def test_units_repeats_order_and_unused_rows_change_nothing():
    labels = fit(X, MUST, CANNOT).labels_
    for model in (
        fit(1e-8 * X, MUST, CANNOT, sample_weight=np.full(len(X), 1e6)),
        fit(1e8 * X, np.r_[MUST, MUST[:, ::-1], [[4, 4]]].tolist(), CANNOT[::-1].astype(float)),
        fit(np.r_[X[:1], X], np.r_[MUST + 1, [[0, 5]]], CANNOT + 1, sample_weight=[0] + [1] * 240),
    ):
        np.testing.assert_array_equal(model.labels_[-len(X) :], labels)


def test_a_precomputed_kernel_takes_links_too():
    rings, truth = make_circles(150, factor=0.5, noise=0.12, random_state=0)
    links = sample_links(truth, 150, 150)
    labels = fit(rbf_kernel(rings, gamma=3), *links, k=2, kernel="precomputed").labels_
    assert clustering_accuracy(truth, labels) > 0.97


@pytest.mark.parametrize("k", [1, 2, 4])
def test_links_among_a_few_rows_and_their_copies(k):
    rows = [[0.0], [0.0], [1.0], [1.0]] if k < 4 else [[0.0], [1.0], [2.0], [3.0]]
    model = fit(rows, [[0, 1]], [[0, 2]], k=k)
    assert len(set(model.labels_)) == k
    assert np.isfinite(model.link_penalties_).all()


def test_impossible_links_are_left_out_with_a_warning():
    with pytest.warns(DataWarning, match=r"2 of cannot_link's pairs, such as \(0, 1\)"):
        model = fit(X, [[0, 1]], [[1, 0], [5, 5]])
    np.testing.assert_array_equal(model.labels_, fit(X).labels_)


def test_a_link_beyond_the_rows_is_named():
    with pytest.raises(InputError, match=r"must_link\[0\].*out of range.*1-based"):
        fit(X, [[1, 240]])


def test_a_few_links_against_the_data_are_met():
    blobs, truth = make_blobs(150, centers=10 * np.eye(3), random_state=0)
    (a, b, c, d), other = np.flatnonzero(truth == 0)[:4], np.flatnonzero(truth == 1)[0]
    for must, cannot in (([], [[a, b], [b, c], [a, c]]), ([[d, other]], [[a, b]])):
        model = fit(blobs, must, cannot)
        assert all(model.labels_[i] == model.labels_[j] for i, j in must)
        assert all(model.labels_[i] != model.labels_[j] for i, j in cannot)
        assert clustering_accuracy(truth, model.labels_) == 148 / 150


def test_the_broken_links_are_marked_in_the_order_given():
    must, cannot = np.r_[CANNOT[:48], MUST[48:], CANNOT[:1, ::-1]], np.r_[MUST[:48], CANNOT[48:]]
    model = fit(X, must, cannot)
    labels = model.labels_
    assert model.must_link_broken_.tolist() == [labels[i] != labels[j] for i, j in must]
    assert model.cannot_link_broken_.tolist() == [labels[i] == labels[j] for i, j in cannot]
    assert model.must_link_broken_[:48].mean() > 0.5 > model.must_link_broken_[48:].mean()
    triangle = [[0, 1], [1, 2], [0, 2]]  # two clusters cannot meet all three
    assert model.set_params(n_clusters=2).fit(X, cannot_link=triangle).must_link_broken_ is None
    assert model.cannot_link_broken_.sum() == 1
