"""What the estimators that learn a distance from links share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ratioopt._core.alignment import warn_of_another_order
from ratioopt._core.arrays import Array
from ratioopt._core.device import DeviceArray
from ratioopt._core.errors import InputError, warn
from ratioopt._core.inputs import Matrix, as_array, as_matrix, as_rng, is_dask
from ratioopt._core.stored import Stored
from ratioopt._numerics.linalg import eigh, fix_signs
from ratioopt._problem import RatioProblem
from ratioopt._rows import Rows
from ratioopt._rows.storage import check_on_workers
from ratioopt.estimators._blockwise import map_rows
from ratioopt.estimators._inputs import checked_features
from ratioopt.estimators._interrupts import finishes_first, solve_within_fit
from ratioopt.estimators._supervision import (
    Supervision,
    as_labels,
    as_triplets,
    given_links,
    supervise,
    warn_if_at_odds,
)
from ratioopt.problems._subspace.span import find_span
from ratioopt.solvers import Solver

Seed = int | np.random.Generator | np.random.RandomState | None


class MetricLearner(Stored, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, ABC):
    """A subclass gives the abstract methods, and inherits input checks and link sampling."""

    n_components: int | None
    n_links: int | None
    unlabelled: Hashable = "auto"  # for stored models that lack it
    inner: str | Solver
    max_iter: int
    tol: float | None
    random_state: Seed

    @abstractmethod
    def _fit(self, X: Matrix, links: Supervision, rng: np.random.Generator) -> None:
        """Set the fitted attributes."""

    @abstractmethod
    def _mapping(self, dtype: type) -> Callable[[Matrix], Array]:
        """The map of a block of rows. A lazy result may call it after a refit."""

    @abstractmethod
    def _distances(self, first: Array, second: Array) -> Array:
        """Between the corresponding rows of two arrays of shape (m, p)."""

    def _is_plain(self) -> bool:
        """Whether this is a published method, with links drawn and required as published."""
        return False

    @finishes_first
    def fit(
        self,
        X: Matrix,
        y: ArrayLike | None = None,
        *,
        must_link: ArrayLike | None = None,
        cannot_link: ArrayLike | None = None,
        must_weights: ArrayLike | None = None,
        cannot_weights: ArrayLike | None = None,
        triplets: ArrayLike | None = None,
    ) -> Self:
        """Learn the distance from labels, links or triplets.

        Parameters
        ----------
        X : array_like, data frame, sparse matrix, memory map or Dask array, shape (n, p)
            The data, one sample a row.
        y : array_like, shape (n,), optional
            Class labels, with -1 for an unlabelled row. Each kind of link that is not given is
            sampled from them.
        must_link, cannot_link : array_like, shapes (s, 2) and (d, 2), optional
            Pairs of row positions that belong together, and apart. The robust learners need only
            the must-links, and then contrast them with random pairs.
        must_weights, cannot_weights : array_like, shapes (s,) and (d,), optional
            How much each link counts, relative to the others of its kind. A weight of 0 drops it.
        triplets : array_like, shape (t, 3), optional
            Row positions (anchor, near, far). Each adds the must-link (anchor, near) and the
            cannot-link (anchor, far), with weight 1, after those given.

        Returns
        -------
        self
        """
        warn_of_another_order(X, y, "y")
        X, rng = checked_features(self, X, reset=True), as_rng(self.random_state, "random_state")
        if is_dask(X):
            check_on_workers(X)
        n, plain = X.shape[0], self._is_plain()
        near, far = (None, None) if triplets is None else as_triplets(triplets, n)
        must = given_links("must", must_link, must_weights, near, n)
        cannot = given_links("cannot", cannot_link, cannot_weights, far, n)
        if y is None and (must is None or (cannot is None and plain)):
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None and so "
                f"is {'must_link' if must is None else 'cannot_link'}. Give class labels, "
                f"triplets, or must_link{' and cannot_link' if plain else ''}."
            )
        if y is not None and must and cannot:
            warn_if_at_odds(y, must.pairs, cannot.pairs, n)
        labels = None if y is None or (must and cannot) else as_labels(y, n, self.unlabelled)
        self._fit(X, supervise(n, must, cannot, labels, self.n_links, rng, balance=not plain), rng)
        return self

    def transform(self, X: Matrix) -> Matrix:
        """Return coordinates in which the learned distance is the Euclidean one.

        For a linear metric, they are ``X @ components_.T``.

        Parameters
        ----------
        X : array_like, data frame, sparse matrix, memory map or Dask array, shape (n, p)
            The data, one sample a row.

        Returns
        -------
        ndarray, shape (n, k)
            float32 for float32 data. A Dask array gives a lazy Dask array. Under a linear metric,
            an array on a GPU gives one on that GPU.
        """
        check_is_fitted(self, "_n_features_out")
        X = checked_features(self, X, reset=False)
        dtype = np.float32 if X.dtype == np.float32 else float
        mapping = partial(_checked, self._mapping(dtype)) if is_dask(X) else self._mapping(dtype)
        Z = map_rows(mapping, X, self._n_features_out, dtype=dtype)
        return Z.native if isinstance(Z, DeviceArray) else Z

    def pair_distance(self, pairs: ArrayLike) -> Array:
        """Return the learned distance between the two points of each pair.

        Parameters
        ----------
        pairs : array_like, shape (m, 2, p)
            For links into X, pass ``X[links]``.

        Returns
        -------
        ndarray, shape (m,)
        """
        check_is_fitted(self)
        points, p = as_array(pairs, "pairs"), self.n_features_in_
        if points.shape[1:] != (2, p):
            raise InputError(
                f"pairs must have shape (m, 2, {p}), not {points.shape}. For row positions into "
                "X, pass X[pairs]."
            )
        return self._distances(points[:, 0], points[:, 1])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _padded(self, columns: Array) -> Array:
        """The map with reproducible signs, and with as many columns as were asked for."""
        if (missing := max((self.n_components or 0) - columns.shape[1], 0)) > 0:
            warn(
                f"n_components={self.n_components} is above the dimension of the span of the "
                f"links, {columns.shape[1]}. The last {missing} output column(s) are zero."
            )
        return np.pad(fix_signs(columns), [(0, 0), (0, missing)])

    def _solve(
        self,
        build: Callable[[int], RatioProblem],
        rank: int,
        links: list[Rows],
        rng: np.random.Generator,
        *,
        start: Array | None = None,
    ) -> Array:
        """Solve ``build(rank)``, at a lower rank if the span of the differences is too small."""
        try:
            problem = build(rank)
        except InputError:
            span = find_span(*links)
            if span is None or not 0 < span.dimension < rank:
                raise
            rank = span.dimension
            problem = build(rank)
        x0 = None if start is None else start[:, :rank]
        result = solve_within_fit(
            problem, inner=self.inner, x0=x0, rng=rng, max_iter=self.max_iter, tol=self.tol
        )
        # Every basis of the subspace has the same ratio. Its principal axes are reproducible.
        image = links[1].project(result.x).astype(float, copy=False)
        axes = eigh(image.T @ image)[1][:, ::-1]
        self.result_ = replace(result, x=fix_signs(result.x @ axes))
        self.n_iter_ = max(result.n_iter, 1)  # a start that is optimal still takes a step to tell
        return self.result_.x


def _checked(mapping: Callable[[Matrix], Array], block: Matrix) -> Array:
    """The blocks of a Dask array are first seen here."""
    return mapping(as_matrix(block, "A block of X") if block.shape[0] else block)
