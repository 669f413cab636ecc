"""Linear discriminant analysis by the trace ratio."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np

from ratioopt._core.arrays import Array
from ratioopt._core.inputs import Matrix
from ratioopt.estimators._base import Seed
from ratioopt.estimators._conditioning import Conditioned
from ratioopt.estimators._lda_shrinkage import VettedTraceRatio, best_shrinkage, scatters, shrunk
from ratioopt.estimators._linear import LinearMetric
from ratioopt.estimators._metric import suggest_rank
from ratioopt.estimators._robust import as_shrinkage
from ratioopt.estimators._supervision import Supervision
from ratioopt.estimators._whitening import LinkStatistics
from ratioopt.problems import TraceRatio
from ratioopt.solvers import Solver

_DIRECTIONS = 512  # shrinkage keeps the solution out of weaker ones anyway


class TraceRatioLDA(LinearMetric):
    r"""The orthogonal projection with the least ratio of must-link to cannot-link scatter.

    $$\min_{W^\top W = I} \frac{\sum_{(i,j) \in S} \lVert W^\top (x_i - x_j) \rVert^2}
    {\sum_{(i,j) \in D} \lVert W^\top (x_i - x_j) \rVert^2}$$

    This is `TraceRatio` on the features as they are, so their units matter, and squares give
    outliers a large say. `RobustMetricLearner` has neither weakness.

    Parameters
    ----------
    n_components : int, optional
        The columns of W. The default is the number of classes less one, or, without labels, the
        number of directions in which the links stand out from their noise.
    shrinkage : None, "auto" or float
        From 0 to 1: how far the must-link scatter is drawn toward the multiple of the identity
        with the same trace. Without it, features that hardly vary can take the whole projection.
        ``"auto"`` chooses by held-out rows, and takes none without a clear gain, as is usual in
        mixed units. With shrinkage, the solve is within the 512 leading principal
        directions.
    n_links : int, optional
        How many links of each kind to sample from labels. The default is five for each labelled
        row, within 1,000 to 100,000.
    unlabelled : "auto", label or None
        The label that marks a row without one. With None every label is a class, -1 too.
        ``"auto"`` is -1, with a warning where the labels look like the classes -1, 0 and 1.
    inner : str or Solver
        The inner solver, as in `solve`.
    max_iter : int
        The most outer iterations from any one start.
    tol : float, optional
        As in `solve`.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None
        The seed for random draws.

    Attributes
    ----------
    components_ : ndarray, shape (k, p)
        $W^\top$, with orthonormal rows. Rows beyond the span of the links are zero.
    result_ : Result
        The solve, with its certificate of global optimality. With shrinkage, its `x` is in
        principal coordinates.
    shrinkage_ : float
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of str, shape (p,)
        Only where X has column names.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> lda = TraceRatioLDA().fit(*load_iris(return_X_y=True))
    >>> lda.components_.shape, lda.result_.certified
    ((2, 4), True)
    """

    shrinkage: str | float | None = None  # for stored models that lack it
    _format_version = 2

    def __init__(
        self,
        n_components: int | None = None,
        *,
        shrinkage: str | float | None = None,
        n_links: int | None = None,
        unlabelled: Hashable = "auto",
        inner: str | Solver = "auto",
        max_iter: int = 500,
        tol: float | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.n_components = n_components
        self.shrinkage = shrinkage
        self.n_links = n_links
        self.unlabelled = unlabelled
        self.inner = inner
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _is_plain(self) -> bool:
        return True

    def _learn(self, X: Matrix, links: Supervision, rng: np.random.Generator) -> Array:
        shrinkage = as_shrinkage(self.shrinkage or 0)
        n_classes = 1 if links.classes is None else int(links.classes.max()) + 1
        rank = self.n_components or min(n_classes - 1, X.shape[1]) or suggest_rank(X, links, rng)
        if shrinkage != 0:
            data = Conditioned.of(X, links, rng, trim=False, scale=False)
            embedding = data.principal_coordinates(max(_DIRECTIONS, rank))
            shrinkage = shrinkage or best_shrinkage(data, embedding, rank, rng)
        self.shrinkage_ = float(shrinkage or 0)
        if not shrinkage:
            pairs = links.must.pairs, links.cannot.pairs
            must, cannot = links.must.factors, links.cannot.factors
            problem = VettedTraceRatio if self.shrinkage == "auto" else TraceRatio
            build = partial(problem.from_links, X, *pairs, must_weights=must, cannot_weights=cannot)
            return self._solve(build, rank, links.differences(X), rng)
        links.warn_of_contradictions(X.shape[0])
        statistics = LinkStatistics(embedding.Z, embedding.links)
        A, B = scatters(statistics)
        build = partial(shrunk, A, B, shrinkage)
        return embedding.basis @ self._solve(build, rank, statistics.differences, rng)

    @classmethod
    def _upgrade(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        return state | {"shrinkage_": 0.0} if "result_" in state else state
