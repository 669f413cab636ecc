"""The robust metric, learned in a kernel's feature space."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy, deepcopy
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from ratioopt._core.arrays import Array, squared_row_norms
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import Matrix, as_choice, as_count, as_positive
from ratioopt._numerics.linalg import dense
from ratioopt._rows import as_rows
from ratioopt._rows.points import blocks
from ratioopt.estimators._base import Seed
from ratioopt.estimators._blockwise import scale_columns
from ratioopt.estimators._conditioning import (
    TRIAL_LINKS,
    Conditioned,
    Embedding,
    Sample,
    affordable_dimension,
    leading_axes,
    subtract,
)
from ratioopt.estimators._kernel_functions import NAMES, KernelFunction, default_gamma, median_gamma
from ratioopt.estimators._metric import RobustMetricLearner
from ratioopt.estimators._robust import STAGES, TASKS, RobustLearner, as_shrinkage
from ratioopt.estimators._supervision import Supervision
from ratioopt.estimators._whitening import TRIAL_SHRINKAGES, LinkStatistics, clearly_below
from ratioopt.solvers import Solver

_WITH_WIDTH = ("rbf", "laplacian", "chi2")
_OF_SCALED_ROWS = ("rbf", "laplacian", "linear", "poly", "polynomial", "sigmoid")
_WIDTHS = (1.2, 0.35, 3.0, 8.0, 25.0)  # gamma, in units of one over the median distance
_SCORE_NOISE = 0.15  # over the root of the number of links: what a width must gain on the first
_DIRECTIONS = 150  # of the kernel's space: fewer lose accuracy, and more only cost time
_SHARED = ("n_components", "shrinkage", "inner", "max_iter", "tol")  # with the linear learner
_NARROW = 400  # features; dense rows then take no more room than their kernel values
_CORE = 0.2  # of the mean squared radius; nearer the centre, a row's direction says little
_CLEAR_GAIN = 0.6  # over the root of the number of links: two standard errors of a held-out score
_POOR = 0.15  # a held-out error from which the linear learner is worth a try
_EVEN_RANK = 0.3  # among random pairs; the must-links of a dominant class rank near 1/2
_FARTHEST, _HEAVY = 0.1, 0.35  # shares of rows and of variance, too much for a Gaussian in a plane


class _LinearRival(RobustMetricLearner):
    def _warn_of_overfitting(self, n_constant: int, dimension: int, rank: int) -> None:
        """The kernel learner gives no such warning."""

    def _warn_of_no_signal(self, separation: float, links: Supervision) -> None:
        """The kernel may still find one."""


class KernelMetricLearner(RobustLearner):
    r"""`RobustMetricLearner` in a kernel's feature space, for classes that no linear map parts.

    Each row becomes its kernel values against landmarks $l_1, \dots, l_L$, which are random rows
    of X, and a linear map $C$ is learned on those:

    $$z(x) = C^\top \bigl(k(x, l_1), \dots, k(x, l_L)\bigr) - c$$

    Time and memory are linear in the number of rows. For ``task="cluster"`` the output is
    $z / \sqrt{\lVert z \rVert^2 + r^2}$, with a small constant $r$. That draws the faint and the
    typical members of a class together, as spectral clustering does.

    With the default kernel, width and task, the map is that of `RobustMetricLearner` in two cases.
    One is where held-out links clearly prefer it, as for a signal of tiny variance. The other is
    where fewer than 100 must-links suggest that one class holds most rows, which a kernel would
    split.

    Parameters
    ----------
    n_components : int, optional
        The number of output columns. By default the links choose it.
    kernel : str or callable
        As for `OrthogonalKernelKMeans`, but not ``"precomputed"``. ``"cosine"``, the two χ² kernels
        and a callable see the rows as they are. The others see each feature less its median, over
        its largest deviation, and weighted by how much the links say about it.
    gamma : float, optional
        For ``"rbf"``, ``"laplacian"`` and ``"chi2"``, held-out links choose it by default.
    kernel_params : dict, optional
        Further arguments of the kernel, such as `degree` and `coef0`.
    n_landmarks : int
        More landmarks follow finer structure, and pay where there are thousands of links.
    task : {"cluster", "neighbours"}
        As for `RobustMetricLearner`.
    shrinkage : "auto" or float
        As for `RobustMetricLearner`.
    n_links : int, optional
        As for `RobustMetricLearner`.
    unlabelled : "auto", label or None
        As for `RobustMetricLearner`.
    inner : str or Solver
        As for `RobustMetricLearner`.
    max_iter : int
        As for `RobustMetricLearner`.
    tol : float, optional
        As for `RobustMetricLearner`.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None
        These are as for `RobustMetricLearner`.

    Attributes
    ----------
    gamma_ : float or None
        None for a kernel without one, and where the linear map was chosen.
    result_ : Result
    shrinkage_ : float
    outliers_ : ndarray of int
    must_link_weights_, cannot_link_weights_ : ndarray or None
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of str, shape (p,)
        These are as for `RobustMetricLearner`.

    Examples
    --------
    >>> from sklearn.datasets import make_circles
    >>> X, y = make_circles(200, factor=0.5, noise=0.05, random_state=0)
    >>> z = KernelMetricLearner(1).fit_transform(X, y)[:, 0]
    >>> len(set(zip(z > 0, y)))  # the sign tells the ring
    2
    """

    # Leaving out the weak kernel directions has already shrunk much.
    _shrinkage_odds = 0.15
    _damps = False  # the output is bounded already
    _format_version = 2

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kernel: str | Callable[..., ArrayLike] = "rbf",
        gamma: float | None = None,
        kernel_params: Mapping[str, object] | None = None,
        n_landmarks: int = 400,
        task: str = "cluster",
        shrinkage: str | float = "auto",
        n_links: int | None = None,
        unlabelled: Hashable = "auto",
        inner: str | Solver = "auto",
        max_iter: int = 500,
        tol: float | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.kernel_params = kernel_params
        self.n_landmarks = n_landmarks
        self.task = task
        self.shrinkage = shrinkage
        self.n_links = n_links
        self.unlabelled = unlabelled
        self.inner = inner
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _mapping(self, dtype: type) -> Callable[[Matrix], Array]:
        return partial(copy(self)._map, dtype=dtype)

    def _distances(self, first: Array, second: Array) -> Array:
        return np.linalg.norm(self._map(first) - self._map(second), axis=1)

    def _map(self, block: Matrix, dtype: type = float) -> Array:
        deviations = subtract(block, self._median)
        if self._landmarks is None:
            return (deviations @ self._coefficients).astype(dtype, copy=False)
        Z = self._lift(deviations, self.gamma_, self._coefficients, self._centre)
        if self._core:
            Z /= np.sqrt(squared_row_norms(Z) + self._core)[:, None]
        return Z.astype(dtype, copy=False)

    def _fit(self, X: Matrix, links: Supervision, rng: np.random.Generator) -> None:
        self._check_parameters()
        links.warn_of_contradictions(X.shape[0])
        untouched = deepcopy(rng)  # so that the linear map is the linear learner's own
        data = Conditioned.of(X, links, rng, trim=True, scale=True)
        self._median, self.outliers_ = data.sample.median, data.outliers
        self._scales = data.scales * data.relevance() if self.kernel in _OF_SCALED_ROWS else None
        chosen = np.sort(rng.permutation(len(data.sample.rows))[: self.n_landmarks])
        self._landmarks = self._prepared(data.sample.deviations[chosen])
        dimension = affordable_dimension(len(chosen), data.links, _DIRECTIONS, self.n_components)
        given = (self.kernel_params or {}).get("gamma", self.gamma)
        self.gamma_ = cast(float | None, given) or self._best_gamma(data, rng)
        basis, centre = self._principal_basis(self.gamma_, dimension)
        embedding = data.embed(
            partial(copy(self)._lift, gamma=self.gamma_, basis=basis, centre=centre), basis
        )
        drawn = Sample.draw(X, links.linked(X.shape[0]), deepcopy(untouched))
        may_be_linear = self._may_be_linear(data)
        error = _error(embedding) if may_be_linear and not data.links.shortfall else 0.0
        if may_be_linear and (data.links.shortfall or error > _POOR):
            rival = _LinearRival(**{name: getattr(self, name) for name in _SHARED})
            columns, linear = rival._conditioned_map(X, links, untouched)
            if data.links.shortfall:
                is_likely = data.dominated or _may_be_dominated(X, drawn, links, columns)
                is_linear = is_likely and not _is_clearly_better(embedding, linear, rng)
            else:
                wanted = clearly_below(error, data.links.must.effective_count)
                is_linear = _error(linear, [rival.shrinkage_]) < wanted
            if is_linear:
                self._adopt(rival, columns)
                return
        columns = self._padded(self._learn_in(embedding, STAGES, rng))
        self._coefficients, self._centre = basis @ columns, centre @ columns
        self._n_features_out, self._core = columns.shape[1], 0.0
        # A dominant class lies about the centre, from where it would be spread over the sphere.
        dominated = drawn.shows_a_dominant_class(X, links, drawn.standardiser())
        if self.task == "cluster" and not dominated:
            scatter = as_rows(embedding.Z, "X").gram() / embedding.Z.shape[0]
            core = _CORE / (1 - links.shortfall) ** 2  # few links may miss such a class
            self._core = core * float(np.vdot(columns, scatter @ columns))

    def _may_be_linear(self, data: Conditioned) -> bool:
        is_default = self.kernel == "rbf" and self.gamma is None and not self.kernel_params
        fits = (self.n_components or 0) <= data.X.shape[1]
        return is_default and fits and self.task == "cluster"

    def _adopt(self, linear: RobustMetricLearner, columns: Array) -> None:
        for name, value in vars(linear).items():
            if name.endswith("_"):
                setattr(self, name, value)
        self.gamma_, self._landmarks, self._coefficients = None, None, self._padded(columns)
        self._n_features_out = self._coefficients.shape[1]

    @classmethod
    def _upgrade(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        return state  # format 2 may hold a linear map, without landmarks

    def _warn_of_overfitting(self, n_constant: int, dimension: int, rank: int) -> None:
        """A kernel has a direction for each row, so shrinkage always does this work."""

    def _check_parameters(self) -> None:
        if not callable(self.kernel):
            as_choice(self.kernel, "kernel", [name for name in NAMES if name != "precomputed"])
        if self.gamma is not None:
            as_positive(self.gamma, "gamma")
        as_choice(self.task, "task", TASKS)
        as_shrinkage(self.shrinkage)
        count = as_count(self.n_landmarks, "n_landmarks", minimum=2)
        if self.n_components is not None and as_count(self.n_components, "n_components") > count:
            raise InputError(f"n_components={self.n_components} is above n_landmarks={count}.")

    def _prepared(self, deviations: Matrix) -> Matrix:
        """Rows as the kernel sees them."""
        if deviations.shape[1] <= _NARROW:
            deviations = dense(deviations)
        if self._scales is None:
            return self._function(None).prepare(subtract(deviations, -self._median))
        return self._function(None).prepare(scale_columns(deviations, self._scales))

    def _function(self, gamma: float | None) -> KernelFunction:
        width = {} if gamma is None else {"gamma": gamma}
        return KernelFunction(self.kernel, {**width, **(self.kernel_params or {})}, None)

    def _lift(self, deviations: Matrix, gamma: float | None, basis: Array, centre: Array) -> Array:
        """The kernel values against the landmarks, times `basis`, less `centre`."""
        function, lifted = self._function(gamma), np.empty((deviations.shape[0], basis.shape[1]))
        for part in blocks(len(lifted), len(basis)):
            lifted[part] = function(self._prepared(deviations[part]), self._landmarks) @ basis
        return lifted - centre

    def _principal_basis(self, gamma: float | None, dimension: int) -> tuple[Array, Array]:
        """What takes kernel values to the landmarks' principal coordinates, and their mean."""
        K = self._function(gamma)(self._landmarks, self._landmarks)
        mean = K.mean(axis=0)
        values, vectors = leading_axes(K - mean - mean[:, None] + mean.mean(), dimension)
        basis = (vectors - vectors.mean(axis=0)) / np.sqrt(values)
        return basis, mean @ basis

    def _best_gamma(self, data: Conditioned, rng: np.random.Generator) -> float | None:
        """The width under which held-out must-links are most often shorter than cannot-links."""
        ones = np.ones(self._landmarks.shape[0])
        if self.kernel not in _WITH_WIDTH:
            return default_gamma(self.kernel, self._landmarks, ones, None)
        usual = median_gamma(self.kernel, self._landmarks, ones, None)
        deviations, links = data.some_links(TRIAL_LINKS)
        seed, scores = rng.integers(2**32), []
        for factor in _WIDTHS:
            basis, centre = self._principal_basis(factor * usual, _DIRECTIONS)
            statistics = LinkStatistics(
                self._lift(deviations, factor * usual, basis, centre), links
            )
            scores.append(statistics.scores(TRIAL_SHRINKAGES, np.random.default_rng(seed)).max())
            if len(scores) == 1:
                scores[0] += _SCORE_NOISE / np.sqrt(links.must.effective_count)
            if max(scores) >= 1:  # no width can beat it
                break
        return usual * _WIDTHS[np.argmax(scores)]


def _may_be_dominated(X: Matrix, sample: Sample, links: Supervision, columns: Array) -> bool:
    """Whether one class may hold most rows, by what the linear map `columns` makes of them.

    The rare classes need not lie far out. Heavy tails then still keep k-means off the large class.
    """
    if sample.shows_a_dominant_class(X, links, lambda deviations: deviations @ columns):
        return True
    squares = np.sort(squared_row_norms(sample.deviations @ columns))
    is_heavy = squares[int((1 - _FARTHEST) * len(squares)) :].sum() > _HEAVY * squares.sum()
    return is_heavy and sample.rank(X, links.must.pairs, sample.standardiser()) > _EVEN_RANK


def _error(embedding: Embedding, shrinkages: Sequence[float] = TRIAL_SHRINKAGES) -> float:
    """The chance that a held-out must-link is longer than a cannot-link."""
    statistics = LinkStatistics(embedding.Z, embedding.links)
    return 1 - statistics.scores(shrinkages, np.random.default_rng(0)).max()


def _is_clearly_better(one: Embedding, other: Embedding, rng: np.random.Generator) -> bool:
    """By the separation of held-out links."""
    first, second = (
        LinkStatistics(each.Z, each.links).scores(TRIAL_SHRINKAGES, deepcopy(rng)).max()
        for each in (one, other)
    )
    return bool(first - second > _CLEAR_GAIN / np.sqrt(one.links.must.effective_count))
