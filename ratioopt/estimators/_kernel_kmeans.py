"""Kernel k-means as a scikit-learn clusterer."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_is_fitted

from ratioopt._core.alignment import warn_of_another_order
from ratioopt._core.arrays import Array
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import (
    as_array,
    as_choice,
    as_count,
    as_positive,
    as_rng,
    as_weights,
    check_finite,
    check_memory,
    require_in_memory,
)
from ratioopt._core.stored import Stored
from ratioopt._numerics.linalg import dense, eigh
from ratioopt.estimators._cluster_checks import (
    ROUNDING,
    broken_links,
    read_links,
    warn_of_equal_centres,
    warn_of_identity,
)
from ratioopt.estimators._inputs import checked_features
from ratioopt.estimators._interrupts import finishes_first, solve_within_fit
from ratioopt.estimators._kernel_functions import (
    NAMES,
    KernelFunction,
    choose_origin,
    default_gamma,
)
from ratioopt.estimators._supervision import warn_if_at_odds
from ratioopt.problems import KernelKMeans
from ratioopt.problems._partitions.kernels import (
    GramKernel,
    Kernel,
    as_gram,
    check_gram_fits,
    linear_kernel,
)
from ratioopt.problems._partitions.links import Links
from ratioopt.problems._partitions.partition import Partition
from ratioopt.problems._partitions.propagation import few_are_broken, hard_penalties, weigh_links
from ratioopt.problems._partitions.search import EFFORTS, Effort
from ratioopt.solvers import Solver

_SMALL = 2**22  # entries; a sparse X this small is faster dense, and gives the dense result
_PROBED_ROWS = 50  # enough to see whether most rows are like no other
_LEFT_OVER = 0.1  # the share of the kernel's trace below which an inertia shows real clusters
_CLEARLY_POSITIVE = 1e-11  # of the largest eigenvalue; the root of a smaller one magnifies rounding
_NOT_SYMMETRIC = "A kernel needs k(x, y) = k(y, x)."

_Links = tuple[Array, Array]  # pairs of rows, and which of them are must-links


class OrthogonalKernelKMeans(
    Stored, ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator
):
    r"""K-means in the feature space of a kernel, by way of `problems.KernelKMeans`.

    It minimises the inertia $\sum_i w_i \lVert \phi(x_i) - c_{\text{label}(i)} \rVert^2$, where
    $k(x, y) = \langle \phi(x), \phi(y) \rangle$. The search is global, so there is no `n_init`.

    Parameters
    ----------
    n_clusters : int
        How many clusters to find.
    kernel : str or callable
        A name in `sklearn.metrics.pairwise.kernel_metrics`, ``"precomputed"``, or a function of
        two rows or of two matrices of rows. It need not be positive semidefinite.
    gamma : float, optional
        By default, one over the median squared distance between distinct rows for ``"rbf"``, one
        over the median ℓ1 distance for ``"laplacian"``, and otherwise scikit-learn's default.
    degree, coef0 : float
        For the polynomial and sigmoid kernels.
    kernel_params : dict, optional
        Keyword arguments of a callable kernel.
    n_landmarks : int, optional
        Keep the centres in the span of this many random rows (the Nyström approximation), so that
        time and memory are linear in the rows. By default the whole kernel matrix is formed. The
        linear kernel needs neither, and ignores this.
    effort : {"low", "medium", "high"}
        How long to search. Low is a fiftieth of medium, and high eight times it.
    inner : str or Solver
        The inner solver, as in `solve`.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None
        The seed for random draws.

    Attributes
    ----------
    labels_ : ndarray, shape (n_samples,)
    inertia_ : float
        The inertia under the exact kernel, also with `n_landmarks`.
    gamma_ : float or None
        The value used, where the kernel has one.
    cluster_centers_ : ndarray, shape (n_clusters, n_features)
        For the linear kernel only.
    link_penalties_ : ndarray, shape (2,)
        After a fit with links: what a broken must-link and a broken cannot-link each cost, in the
        inertia's units.
    must_link_broken_, cannot_link_broken_ : ndarray of bool, shape (m,), or None
        For each link given, whether `labels_` breaks it. None for a kind that was not given.
    result_ : Result
        The solve, on the rows of positive weight. Without `n_landmarks` or links, no partition has
        an inertia below ``inertia_ - result_.gap``.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Where X has column names.

    Examples
    --------
    >>> from ratioopt.estimators import OrthogonalKernelKMeans
    >>> model = OrthogonalKernelKMeans(2, random_state=0).fit([[0], [1], [8], [9]])
    >>> model.labels_.tolist(), model.predict([[7]]).tolist()
    ([0, 0, 1, 1], [1])
    """

    gamma_: float | None
    _basis: Any
    effort: Effort = "medium"  # for models stored by 0.1.0, which had no such parameter
    _format_version = 2

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        kernel: str | Callable[..., Any] = "rbf",
        gamma: float | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        n_landmarks: int | None = None,
        effort: Effort = "medium",
        inner: str | Solver = "auto",
        random_state: Any = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.n_landmarks = n_landmarks
        self.effort = effort
        self.inner = inner
        self.random_state = random_state

    @finishes_first
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        must_link: ArrayLike | None = None,
        cannot_link: ArrayLike | None = None,
    ) -> Self:
        """Cluster the rows of X.

        Parameters
        ----------
        X : array_like or sparse matrix, shape (n_samples, n_features)
            Or the kernel matrix, of shape (n_samples, n_samples), if it is precomputed.
        y : array_like, shape (n_samples,), optional
            Not used in the fit. Links that contradict it give a warning.
        sample_weight : array_like, shape (n_samples,), optional
            A row of weight 0 moves no centre, and takes the label of the nearest.
        must_link, cannot_link : array_like, shape (m, 2), optional
            Pairs of row positions that belong together, and apart. Each broken link adds a
            penalty to the inertia, which is as high as the links of its kind prove reliable.
            Where few would be broken, it is so high that no row stays where a move meets one more.
            They bear on `labels_` and the centres; `predict` gives the nearest centre.
        """
        for name in ("cluster_centers_", "link_penalties_"):  # of an earlier fit
            self.__dict__.pop(name, None)
        self._check_parameters()
        warn_of_another_order(X, sample_weight, "sample_weight")
        rng, X = as_rng(self.random_state, "random_state"), self._read(X, reset=True)
        weights = _weights(sample_weight, X.shape[0])
        used = weights > 0
        if self.n_clusters > used.sum():
            raise InputError(
                f"n_clusters={self.n_clusters} is above n_samples={used.sum()}, the rows of "
                "positive weight. Lower n_clusters."
            )
        links = read_links(must_link, cannot_link, used)
        if y is not None:
            pairs = np.flatnonzero(used)[links[0]]
            warn_if_at_odds(y, pairs[links[1]], pairs[~links[1]], len(used))
        if self.kernel == "precomputed":
            labels = self._fit_precomputed(X, weights, links, rng)
        else:
            labels = self._fit_rows(X if used.all() else X[used], weights[used], links, rng)
        if self.kernel != "linear":
            self._check_width(X, weights)
        self.labels_ = np.empty(len(used), dtype=np.intp)
        self.labels_[used] = labels
        if not used.all():
            self.labels_[~used] = self._distances_less_norms(X[~used]).argmin(axis=1)
        self.must_link_broken_ = broken_links(must_link, self.labels_, is_must=True)
        self.cannot_link_broken_ = broken_links(cannot_link, self.labels_, is_must=False)
        return self

    def predict(self, X: Any) -> Array:
        """Return the nearest centre to each row, of shape (n_rows,).

        With a precomputed kernel, X holds the values between new and training rows, and has shape
        (n_rows, n_samples).
        """
        return self._distances_less_norms(self._read(X, reset=False)).argmin(axis=1)

    def transform(self, X: Any, *, diagonal: Any = None) -> Array:
        """Return the distances to the centres in feature space, of shape (n_rows, n_clusters).

        A negative squared distance, which an indefinite kernel can give, counts as 0.

        Parameters
        ----------
        X : array_like or sparse matrix
            As for `predict`.
        diagonal : array_like, shape (n_rows,), optional
            k(x, x) for each row, which a precomputed X does not hold. It is not needed for the
            training kernel, or where k(x, x) was the same for all training rows.
        """
        X = self._read(X, reset=False)
        norms = self._norms(X, diagonal)
        if norms is None:
            raise InputError(
                "Distances need k(x, x) for each new row, which a precomputed X does not hold. "
                "Pass it as transform(X, diagonal=...)."
            )
        return np.sqrt(np.maximum(self._distances_less_norms(X) + norms[:, None], 0))

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, diagonal: Any = None
    ) -> float:
        """Return minus the inertia of X about the nearest centres.

        Where a precomputed kernel needs `diagonal` (see `transform`) and it is not given, the sum
        of k(x, x) is left out. That sum is the same for every model, so searches rank them alike.
        """
        X = self._read(X, reset=False)
        norms, costs = self._norms(X, diagonal), self._distances_less_norms(X).min(axis=1)
        return -float(
            _weights(sample_weight, len(costs)) @ (costs if norms is None else costs + norms)
        )

    # Each centre is a combination of the rows `_basis`, by a row of `_coefficients`.

    def _fit_precomputed(
        self, X: Any, weights: Array, links: _Links, rng: np.random.Generator
    ) -> Array:
        K = as_gram(X, "X", 'With kernel="precomputed", X is a kernel matrix, not features.')
        used = np.flatnonzero(weights)
        kernel = GramKernel(K, weights)
        partition = self._cluster(
            kernel if weights.all() else kernel.subset(used, weights[used]), links, rng
        )
        self.gamma_, self._basis, self._diagonal = None, None, kernel.diagonal
        self._coefficients = np.zeros((partition.k, len(K)))
        self._coefficients[:, used] = partition.centres()
        return partition.labels

    def _fit_rows(self, X: Any, weights: Array, links: _Links, rng: np.random.Generator) -> Array:
        is_small = X.shape[0] * X.shape[1] <= _SMALL and not callable(self.kernel)
        X = dense(X) if is_small else X
        self._origin = choose_origin(self.kernel, X)
        self.gamma_ = self.gamma or default_gamma(self.kernel, X, weights, self._origin)
        if self.kernel == "linear":
            return self._fit_linear(X, weights, links, rng)
        if self.n_landmarks is None:
            return self._fit_exact(X, weights, links, rng)
        return self._fit_nystroem(X, weights, self.n_landmarks, links, rng)

    def _fit_linear(self, X: Any, weights: Array, links: _Links, rng: np.random.Generator) -> Array:
        check_memory(8.0 * X.size, "X in float64", "Use fewer rows or features.")
        points = self._function().prepare(X)
        partition = self._cluster(linear_kernel(points, weights), links, rng)
        self._basis, self._coefficients = partition.centres() @ points, np.eye(partition.k)
        self.cluster_centers_ = self._basis + (0 if self._origin is None else self._origin)
        return partition.labels

    def _fit_exact(self, X: Any, weights: Array, links: _Links, rng: np.random.Generator) -> Array:
        check_gram_fits(X.shape[0])
        self._basis = self._function().prepare(X)
        partition = self._cluster(GramKernel(self._gram(X), weights), links, rng)
        self._coefficients = partition.centres()
        return partition.labels

    def _fit_nystroem(
        self, X: Any, weights: Array, count: int, links: _Links, rng: np.random.Generator
    ) -> Array:
        n, count, function = X.shape[0], min(count, X.shape[0]), self._function()
        check_memory(8.0 * count * (n + 4 * count), "the Nyström features", "Lower n_landmarks.")
        # The smallest of these keys are a draw without replacement, in proportion to weight.
        landmarks = X[np.sort(np.argsort(rng.exponential(size=n) / weights)[:count])]
        self._basis = function.prepare(landmarks)
        whitening = _inverse_root(self._gram(landmarks))
        features = self._combined(X, whitening)
        kernel = linear_kernel(features, weights)
        partition = self._cluster(kernel, links, rng)
        self._coefficients = partition.centres() @ features @ whitening.T
        self.inertia_ += float(weights @ (self._norms(X, None) - kernel.diagonal))  # off the span
        return partition.labels

    def _cluster(self, kernel: Kernel, links: _Links, rng: np.random.Generator) -> Partition:
        problem = KernelKMeans._of(kernel, self.n_clusters, self.effort)
        self.result_ = solve_within_fit(problem, inner=self.inner, rng=rng)
        partition = Partition.of(kernel, self.result_.x.argmax(axis=1))
        if len(links[0]):
            labels, penalties = weigh_links(partition, *links, EFFORTS[self.effort], rng)
            partition = self._descend(problem, labels, links, penalties)
            if few_are_broken(partition, *links):
                penalties = hard_penalties(partition)
                partition = self._descend(problem, partition.labels, links, penalties)
        is_noise = -ROUNDING * (kernel.weights @ np.abs(kernel.diagonal)) < partition.inertia < 0
        self.inertia_ = 0.0 if is_noise else partition.inertia
        self._centre_norms, self._n_features_out = partition.centre_norms, partition.k
        warn_of_equal_centres(partition)
        return partition

    def _descend(
        self, problem: KernelKMeans, labels: Array, links: _Links, penalties: Array
    ) -> Partition:
        self.link_penalties_, problem._links = penalties, Links(*links, penalties[1 - links[1]])
        self.result_ = solve_within_fit(problem, inner=self.inner, x0=problem.indicator(labels))
        return Partition.of(problem._kernel, self.result_.x.argmax(axis=1))

    def _check_width(self, X: Any, weights: Array) -> None:
        rows = np.linspace(0, X.shape[0] - 1, min(X.shape[0], _PROBED_ROWS)).astype(int)
        if self.kernel == "precomputed":
            similarities, norms = dense(X[rows]), self._diagonal[rows]
        else:
            function = self._function()
            probed = function.prepare(X[rows])
            similarities, norms = function(probed, self._basis), function.diagonal(probed)
        # Tight groups of copies also make an identity, but then little inertia is left.
        if self.inertia_ > _LEFT_OVER * weights.sum() * np.abs(norms).mean():
            warn_of_identity(similarities, norms)

    def _function(self) -> KernelFunction:
        named = {"gamma": self.gamma_, "degree": self.degree, "coef0": self.coef0}
        params = (self.kernel_params or {}) if callable(self.kernel) else named
        return KernelFunction(self.kernel, params, self._origin)

    def _gram(self, X: Any) -> Array:
        """The kernel matrix of the rows that `_basis` was prepared from."""
        function, n = self._function(), X.shape[0]
        K = function.map_blocks(lambda rows: function(rows, self._basis), X, n, n)
        if callable(self.kernel):
            return as_gram(K, "The matrix of kernel", _NOT_SYMMETRIC)
        np.fill_diagonal(K, function.diagonal(self._basis))
        check_finite(K, "the kernel matrix of X")
        return K

    def _combined(self, X: Any, coefficients: Array) -> Array:
        """``k(X, basis) @ coefficients``."""
        function, (span, width) = self._function(), coefficients.shape
        return function.map_blocks(
            lambda rows: function(rows, self._basis) @ coefficients, X, width, span
        )

    def _distances_less_norms(self, X: Any) -> Array:
        """Squared distances to the centres without the term k(x, x), which ranks none of them."""
        coefficients = self._coefficients.T
        products = (
            X @ coefficients if self.kernel == "precomputed" else self._combined(X, coefficients)
        )
        return self._centre_norms - 2 * products

    def _norms(self, X: Any, diagonal: Any) -> Array | None:
        """k(x, x) for each row, or None if it cannot be known."""
        n = X.shape[0]
        if diagonal is not None:
            diagonal = as_array(diagonal, "diagonal", ndim=1)
            if self.kernel != "precomputed" or len(diagonal) != n:
                raise InputError(
                    f"diagonal needs a precomputed kernel, and {n} entries, one a row."
                )
            return diagonal
        if self.kernel != "precomputed":
            function = self._function()
            return function.map_blocks(lambda rows: function.diagonal(rows)[:, None], X, 1, 1)[:, 0]
        known = self._diagonal
        if n == len(known) and np.allclose(X.diagonal(), known, rtol=1e-12, atol=0):
            return known
        return np.full(n, known.mean()) if np.ptp(known) <= 1e-6 * abs(known[0]) else None

    def _check_parameters(self) -> None:
        as_count(self.n_clusters, "n_clusters")
        as_choice(self.effort, "effort", EFFORTS)
        as_positive(self.degree, "degree")
        as_array(self.coef0, "coef0", ndim=0)
        if self.gamma is not None:
            as_positive(self.gamma, "gamma")
        if not callable(self.kernel):
            as_choice(self.kernel, "kernel", NAMES)
            if self.kernel_params:
                raise InputError(
                    "kernel_params is for a callable kernel. Use gamma, degree or coef0."
                )
        if self.n_landmarks is not None:
            as_count(self.n_landmarks, "n_landmarks")
            if self.kernel == "precomputed":
                raise InputError(
                    "n_landmarks needs features, not a precomputed kernel. Leave it None."
                )

    def _read(self, X: Any, *, reset: bool) -> Any:
        if not reset:
            check_is_fitted(self)
        elif self.kernel == "precomputed" and len(shape := getattr(X, "shape", ())) == 2:
            check_gram_fits(min(shape))
        require_in_memory(X, "X")
        return checked_features(self, X, reset=reset)

    @classmethod
    def _upgrade(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        unknown = dict.fromkeys(["must_link_broken_", "cannot_link_broken_"])
        return state | unknown if "result_" in state else state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags


def _weights(sample_weight: Any, n: int) -> Array:
    return np.ones(n) if sample_weight is None else as_weights(sample_weight, "sample_weight", n)


def _inverse_root(K: Array) -> Array:
    """W with W'KW = I, on the directions in which K is clearly positive. There may be none."""
    values, vectors = eigh(K)
    positive = values > _CLEARLY_POSITIVE * np.abs(values).max()
    return vectors[:, positive] / np.sqrt(values[positive]) if positive.any() else 0 * K[:, :1]
