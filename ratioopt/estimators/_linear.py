"""Learned distances that are Euclidean after a linear map."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ratioopt._core.arrays import Array
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import Matrix, as_rank, check_memory
from ratioopt._numerics.linalg import dense
from ratioopt.estimators._base import MetricLearner
from ratioopt.estimators._supervision import Supervision


class LinearMetric(MetricLearner):
    """A subclass gives `_learn`, and inherits the map and the distances."""

    _works_on_a_device = True

    @abstractmethod
    def _learn(self, X: Matrix, links: Supervision, rng: np.random.Generator) -> Array:
        """The map, shape (p, k), with at most `n_components` columns."""

    def _fit(self, X: Matrix, links: Supervision, rng: np.random.Generator) -> None:
        if self.n_components is not None:
            as_rank(self.n_components, X.shape[1], "n_components")
        self.components_ = np.ascontiguousarray(self._padded(self._learn(X, links, rng)).T)

    def _mapping(self, dtype: type) -> Callable[[Matrix], Array]:
        return partial(_product, np.ascontiguousarray(self.components_.T, dtype))

    def get_mahalanobis_matrix(self) -> Array:
        """Return ``M = components_.T @ components_``, shape (p, p)."""
        check_is_fitted(self, "components_")
        n_bytes = 8.0 * self.components_.shape[1] ** 2
        check_memory(n_bytes, "the Mahalanobis matrix", "Use its factor, components_.")
        return self.components_.T @ self.components_

    def get_metric(self) -> Callable[..., float]:
        """Return the distance as a function ``metric(u, v, squared=False)`` of two points.

        It suits the `metric` argument of SciPy and scikit-learn, and outlives a refit.
        """
        check_is_fitted(self, "components_")
        return partial(mahalanobis_distance, self.components_.copy())

    def _distances(self, first: Array, second: Array) -> Array:
        return np.linalg.norm((first - second) @ self.components_.T, axis=1)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)


def mahalanobis_distance(
    components: Array, u: ArrayLike, v: ArrayLike, squared: bool = False
) -> float:
    r"""Return $\lVert L (u - v) \rVert$. `get_metric` gives this function with its own $L$.

    Parameters
    ----------
    components : ndarray, shape (k, p)
        $L$.
    u, v : array_like or sparse row, of p entries
        The two points.
    squared : bool
        Return the square of the distance.
    """
    first, second = (np.asarray(dense(point), dtype=float).ravel() for point in (u, v))
    if not len(first) == len(second) == components.shape[1]:
        raise InputError(
            f"The metric takes two points of {components.shape[1]} features, but these have "
            f"{len(first)} and {len(second)} entries. For many pairs, use pair_distance."
        )
    image = components @ (first - second)
    return float(image @ image if squared else np.linalg.norm(image))


mahalanobis_distance.__module__ = "ratioopt.estimators"  # the path that pickles name
_distance = mahalanobis_distance  # the one that pickles of 0.1.0 name


def _product(columns: Array, block: Matrix) -> Array:
    return block @ columns
