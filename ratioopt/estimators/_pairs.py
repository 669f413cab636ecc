"""Deciding whether two points belong together."""

from collections.abc import Iterator
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.metrics import roc_curve
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ratioopt._core.arrays import Array
from ratioopt._core.errors import InputError, warn
from ratioopt._core.inputs import as_rng
from ratioopt._core.stored import Stored
from ratioopt._numerics.components import components
from ratioopt.estimators._base import MetricLearner, Seed
from ratioopt.estimators._interrupts import finishes_first
from ratioopt.estimators._metric import RobustMetricLearner
from ratioopt.links import links_from_pairs

_FOLDS = 4  # with more, few dissimilar pairs have both points in one fold
_ENOUGH_PAIRS = 20  # of each kind, below which a threshold's noise outweighs any bias
_FEW_CLASSES = 12  # a group with more than one in this many points is a class, not an individual


class PairClassifier(Stored, ClassifierMixin, BaseEstimator):
    """Calls two points similar where their learned distance is below a threshold.

    A metric fits its training pairs too well for them to set the threshold. So the learner is
    fitted four times, each time without a quarter of the points. The distance is the mean of the
    four, and the threshold is the most accurate one on the pairs that were left out. Where the
    similar pairs form many small groups, such as the photographs of each person, whole groups are
    left out, and the threshold suits new ones.

    Parameters
    ----------
    learner : RobustMetricLearner, KernelMetricLearner or TraceRatioLDA, optional
        It is cloned. The default is ``RobustMetricLearner()``.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None
        For the choice of the points to leave out.

    Attributes
    ----------
    learners_ : list of estimators
    threshold_ : float
        On `pair_distance`. Assign another to trade misses against false matches.
    classes_ : ndarray
        -1 and 1.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_wine
    >>> from ratioopt.links import sample_links
    >>> X, y = load_wine(return_X_y=True)
    >>> pairs = X[np.vstack(sample_links(y, 200, 200))]
    >>> model = PairClassifier().fit(pairs, np.repeat([1, -1], 200))
    >>> model.predict([[X[0], X[1]], [X[0], X[-1]]]).tolist()
    [1, -1]
    """

    def __init__(self, learner: MetricLearner | None = None, *, random_state: Seed = 0) -> None:
        self.learner = learner
        self.random_state = random_state

    @finishes_first
    def fit(self, pairs: ArrayLike, y: ArrayLike) -> Self:
        """Learn the distance and the threshold.

        Parameters
        ----------
        pairs : array_like, shape (m, 2, p)
            For links into X, pass ``X[links]``.
        y : array_like, shape (m,)
            1 for a similar pair, and -1 for a dissimilar one.

        Returns
        -------
        self
        """
        X, must, cannot = links_from_pairs(pairs, y)
        if not len(must) or not len(cannot):
            raise InputError("y must mark both similar pairs (1) and dissimilar ones (-1).")
        if not isinstance(self.learner, MetricLearner | None):
            raise InputError(f"learner must be a metric learner of ratioopt, not {self.learner!r}.")
        splits = list(_splits(len(X), must, cannot, as_rng(self.random_state, "random_state")))
        if not all(any(len(test[kind]) for _, test in splits) for kind in (0, 1)):
            warn("Too few pairs to hold any out, so the training pairs set the threshold.")
            splits = [([must, cannot], [must, cannot])]
        self.learners_, self._units, lengths = [], [], []
        for train, test in splits:
            seen, held_out = np.unique(np.vstack(train)), np.unique(np.vstack(test))
            learner = RobustMetricLearner() if self.learner is None else clone(self.learner)
            near, far = (np.searchsorted(seen, links) for links in train)
            Z = np.asarray(learner.fit(X[seen], must_link=near, cannot_link=far).transform(X))
            self.learners_.append(learner)
            self._units.append(unit := _spread(Z[held_out]))
            lengths.append([np.linalg.norm(Z[k[:, 0]] - Z[k[:, 1]], axis=1) / unit for k in test])
        similar, dissimilar = map(np.concatenate, zip(*lengths, strict=True))
        self.threshold_ = _most_accurate(similar, dissimilar, len(must) / len(cannot))
        self.classes_ = np.array([-1, 1])
        return self

    def pair_distance(self, pairs: ArrayLike) -> Array:
        """Return each pair's mean distance under `learners_`, shape (m,).

        Each learner's distance is in units of the spread of the points that it did not see.
        """
        check_is_fitted(self)
        fits = zip(self.learners_, self._units, strict=True)
        return np.mean([learner.pair_distance(pairs) / unit for learner, unit in fits], axis=0)

    def decision_function(self, pairs: ArrayLike) -> Array:
        """Return the threshold less each pair's distance, shape (m,): positive where similar."""
        return -self.pair_distance(pairs) + self.threshold_

    def predict(self, pairs: ArrayLike) -> Array:
        """Return 1 for each similar pair and -1 for each dissimilar one, shape (m,)."""
        return np.where(self.decision_function(pairs) > 0, 1, -1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.classifier_tags.multi_class = False
        return tags


def _splits(
    n_rows: int, must: Array, cannot: Array, rng: np.random.Generator
) -> Iterator[tuple[list[Array], list[Array]]]:
    """For each fold of the rows, the links of both kinds wholly outside it, and wholly inside.

    Where few lie wholly inside, one end will do.
    """
    groups = components(n_rows, must)
    if np.bincount(groups).max() * _FEW_CLASSES > n_rows:
        groups = np.arange(n_rows)
    folds = rng.permutation(groups.max() + 1)[groups] % _FOLDS
    within = min(np.count_nonzero(np.ptp(folds[links], axis=1) == 0) for links in (must, cannot))
    held_out = np.all if within >= _ENOUGH_PAIRS else np.any
    for fold in range(_FOLDS):
        train = [links[(folds[links] != fold).all(axis=1)] for links in (must, cannot)]
        test = [links[held_out(folds[links] == fold, axis=1)] for links in (must, cannot)]
        if len(train[0]) and np.ptp(train[1], axis=1).any() and any(map(len, test)):
            yield train, test


def _spread(Z: Array) -> float:
    """The typical distance from the middle, in which the distances of different fits compare."""
    return float(np.median(np.linalg.norm(Z - np.median(Z, axis=0), axis=1)) or Z.std() or 1)


def _most_accurate(similar: Array, dissimilar: Array, odds: float) -> float:
    """The best threshold, where similar pairs are `odds` times as common as the others."""
    is_similar = np.repeat([True, False], [len(similar), len(dissimilar)])
    false, true, scores = roc_curve(
        is_similar, -np.r_[similar, dissimilar], drop_intermediate=False
    )
    lengths = np.r_[0, -scores[1:], -2 * scores[-1]]
    best = np.argmax(odds * true - false)
    return float(lengths[best] + lengths[best + 1]) / 2
