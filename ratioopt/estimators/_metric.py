"""The robust linear metric."""

from collections.abc import Collection, Hashable
from functools import partial
from typing import Any

import numpy as np

from ratioopt._core.arrays import Array
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import Matrix, as_choice
from ratioopt.estimators._base import Seed
from ratioopt.estimators._conditioning import Conditioned, Embedding, affordable_dimension
from ratioopt.estimators._linear import LinearMetric
from ratioopt.estimators._robust import STAGES, TASKS, RobustLearner, as_shrinkage
from ratioopt.estimators._supervision import Supervision
from ratioopt.estimators._whitening import LinkStatistics, global_whitening
from ratioopt.solvers import Solver

_DIRECTIONS = 100  # the principal directions that a few hundred links can tell apart


class RobustMetricLearner(RobustLearner, LinearMetric):
    r"""A Mahalanobis distance that outlying rows, wild cells and wrong links hardly move.

    At its centre is `L21Metric`, for must-link differences A and cannot-link differences B:

    $$\min_{W^\top W = I} \frac{\lVert A W \rVert_{2,1}}
    {\lVert B \rVert_{2,1} - \lVert B - B W W^\top \rVert_{2,1}}$$

    On raw features that favours whichever has the largest variance, so `stages` condition the
    data first. The learned map stays linear.

    Parameters
    ----------
    n_components : int, optional
        The rank of the solve, and the number of output columns. By default the links choose the
        rank, and the weaker directions follow the solved ones at a lower weight.
    task : {"cluster", "neighbours"}
        ``"cluster"`` draws each class together, for k-means and for pictures. ``"neighbours"``
        learns from near rows only and keeps every direction, for k-NN and retrieval. It suits
        classes of several modes, and classes that the fit never saw.
    stages : tuple of str
        The steps around the solve. ``stages=()`` is exactly the method of Liu et al. (2019).

        - ``"trim"`` drops the links of rows that lie far out and alone, and repairs wild cells.
        - ``"scale"`` divides each feature by its largest deviation from the median.
        - ``"whiten"`` whitens by the shrunk scatter of the must-links.
        - ``"weigh"`` whitens again with each must-link weighted as in the solve, and weights each
          direction by its signal. With few links it falls back toward the scaled features.
    shrinkage : "auto" or float
        From 0 (whiten fully) to 1 (not at all). ``"auto"`` chooses by held-out links, and is 0.3
        for ``task="neighbours"``.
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
        As in `solve`. The default is 1e-4, or that of `solve` with ``stages=()``.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None
        The seed for random draws.

    Attributes
    ----------
    components_ : ndarray, shape (k, p)
        The map. Rows beyond the span of the links are zero.
    result_ : Result
        The solve. Its `x` has one column for each solved direction, in conditioned coordinates.
    shrinkage_ : float
    outliers_ : ndarray of int
        The positions of the rows that ``"trim"`` left out.
    must_link_weights_, cannot_link_weights_ : ndarray, shapes (s,) and (d,), or None
        For each link given, from 1 where the learned metric agrees with it to 0. A must-link has
        the median length over its own, and a cannot-link its own over the median, up to 1. A link
        that was left out has 0. None for links that were sampled.
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of str, shape (p,)
        Only where X has column names.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> RobustMetricLearner(2).fit_transform(X, y).shape
    (178, 2)
    """

    _format_version = 2

    def __init__(
        self,
        n_components: int | None = None,
        *,
        task: str = "cluster",
        stages: Collection[str] = STAGES,
        shrinkage: str | float = "auto",
        n_links: int | None = None,
        unlabelled: Hashable = "auto",
        inner: str | Solver = "auto",
        max_iter: int = 500,
        tol: float | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.n_components = n_components
        self.task = task
        self.stages = stages
        self.shrinkage = shrinkage
        self.n_links = n_links
        self.unlabelled = unlabelled
        self.inner = inner
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _is_plain(self) -> bool:
        return not _as_stages(self.stages)

    def _learn(self, X: Matrix, links: Supervision, rng: np.random.Generator) -> Array:
        stages, task = _as_stages(self.stages), as_choice(self.task, "task", TASKS)
        as_shrinkage(self.shrinkage)
        links.warn_of_contradictions(X.shape[0])
        if not stages:
            if task != "cluster":
                raise InputError(f"stages=() is the paper's method, which has no task={task!r}.")
            self.shrinkage_, self.outliers_ = 1.0, np.empty(0, dtype=np.intp)
            rank = self.n_components or suggest_rank(X, links, rng)
            A, B = links.differences(X, weighted=True)
            W = self._solve(partial(self._problem, A, B), rank, [A, B], rng)
            self._report_links(X, links, W)
            return W
        return self._conditioned_map(X, links, rng)[0]

    def _conditioned_map(
        self, X: Matrix, links: Supervision, rng: np.random.Generator
    ) -> tuple[Array, Embedding]:
        """The map, and the coordinates in which it was learned."""
        stages = _as_stages(self.stages)
        data = Conditioned.of(X, links, rng, trim="trim" in stages, scale="scale" in stages)
        dimension = affordable_dimension(X.shape[1], data.links, _DIRECTIONS, self.n_components)
        embedding, self.outliers_ = data.principal_coordinates(dimension, widen=True), data.outliers
        return embedding.basis @ self._learn_in(embedding, stages, rng), embedding

    @classmethod
    def _upgrade(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        weights = dict.fromkeys(["must_link_weights_", "cannot_link_weights_"])
        return state | weights if "result_" in state else state


def suggest_rank(X: Matrix, links: Supervision, rng: np.random.Generator) -> int:
    """The number of directions in which the links stand out from their noise."""
    data = Conditioned.of(X, links, rng, trim=True, scale=True)
    dimension = affordable_dimension(X.shape[1], data.links, _DIRECTIONS, None)
    embedding = data.principal_coordinates(dimension)
    shrinkage = LinkStatistics(embedding.Z, embedding.links).best_shrinkage(rng)[0]
    return global_whitening(embedding.Z, embedding.links, shrinkage).rank()


def _as_stages(stages: object) -> set[str]:
    if isinstance(stages, str) or not isinstance(stages, Collection):
        raise InputError(f"stages must be a tuple of names from {STAGES}, not {stages!r}.")
    return {as_choice(stage, "stage", STAGES) for stage in stages}
