"""From an embedding to a metric: the ℓ2,1 solve, and the stages around it."""

import numbers
from collections.abc import Collection
from functools import partial

import numpy as np

from ratioopt._core.arrays import TINY, Array
from ratioopt._core.errors import InputError, warn
from ratioopt._core.inputs import Matrix
from ratioopt._numerics.linalg import eigh
from ratioopt._problem import RatioProblem
from ratioopt._rows import Rows, as_rows
from ratioopt.estimators._base import MetricLearner
from ratioopt.estimators._blockwise import (
    in_memory,
    is_memory_mapped,
    map_rows,
)
from ratioopt.estimators._conditioning import Embedding
from ratioopt.estimators._dominant import around_dominant_class
from ratioopt.estimators._neighbours import local_links, local_whitening, with_prior
from ratioopt.estimators._supervision import ENOUGH_LINKS, SPLIT_ROWS, Supervision
from ratioopt.estimators._whitening import LinkStatistics, Whitening, global_whitening
from ratioopt.problems import L21Metric
from ratioopt.problems._subspace.differences import check_some_differ

STAGES = ("trim", "scale", "whiten", "weigh")
TASKS = ("cluster", "neighbours")
_LEAST_WEIGHT = 0.01  # of a direction that was asked for, relative to the strongest
_NO_WEIGHT = 1e-4  # relative to that least weight; such a column changes no distance
_HUBER = 2.0  # in median lengths: Huber's constant, 1.35 deviations, where there is one direction
_SEPARATION_NOISE = 1.0  # over the root of the number of links: 2.5 standard errors
_TOL = 1e-4  # far below the sampling noise of the links
_LOCAL_SHRINKAGE = 0.3  # k-NN scored alike from 0.05 to 0.6, so held-out links need not choose
# The variance of the unlearned coordinates in a blend, relative to that of the learned ones.
_UNLEARNED = 0.4
_IF_SKEWED = 3.0  # the same for standardised features, as long tails mislead a few links


class RobustLearner(MetricLearner):
    """What the linear and the kernel learner do once each has embedded the rows."""

    task: str = "cluster"  # for stored models that lack it
    shrinkage: str | float
    _damps = True  # whether very strong directions are held back, so that k-means sees the rest
    _shrinkage_odds = 0.5  # a fold has about half of the links, so it wants twice the shrinkage

    def _learn_in(
        self, embedding: Embedding, stages: Collection[str], rng: np.random.Generator
    ) -> Array:
        """The map from the embedding's coordinates, shape (d, k)."""
        Z, links, local = embedding.Z, embedding.links, self.task == "neighbours"
        shrinkage = as_shrinkage(self.shrinkage) if "whiten" in stages else 1.0
        if local:
            links = local_links(Z, links, rng)
            shrinkage = _LOCAL_SHRINKAGE if shrinkage is None else shrinkage
        elif shrinkage is None:
            shrinkage, score = LinkStatistics(Z, links).best_shrinkage(rng, self._shrinkage_odds)
            self._warn_of_no_signal(score, links)
        self.shrinkage_, whiten = shrinkage, local_whitening if local else global_whitening
        whitening = whiten(Z, links, shrinkage)
        weigh = "weigh" in stages
        n_constant, shortfall = whitening.n_constant, embedding.links.shortfall * weigh
        if shortfall:
            check_some_differ(links.differences(Z)[1])  # before stand-in links can hide it
            guess = _blended(Z, _weighted(whitening, damp=self._damps), _UNLEARNED)
            links = with_prior(Z, links, guess, shortfall, rng)
            whitening = whiten(Z, links, shrinkage)
        W = self._solve_whitened(Z, links, whitening, rng)
        columns = whitening.directions @ W
        if self.n_components or not shortfall:  # otherwise the blend prevents overfitting
            self._warn_of_overfitting(n_constant, *W.shape)
        if weigh:
            whitening = whiten(Z, self._reweighted(Z, links, columns), shrinkage)
            if self.n_components is None:
                columns = _weighted(whitening, damp=self._damps)
                columns = _blended(Z, columns, _UNLEARNED * (local + shortfall**2))
                share = _IF_SKEWED * embedding.skewed * shortfall**2
                columns = _blended(Z, columns, share, embedding.standardised)
                if embedding.dominated and not local:
                    columns = around_dominant_class(Z, embedding.links, columns)
            else:
                W = self._solve_whitened(Z, links, whitening, rng)
                columns = _weighted(whitening.within(W), asked=True)
        self._report_links(Z, embedding.links, columns)
        return columns

    def _warn_of_no_signal(self, separation: float, links: Supervision) -> None:
        """Links that point at the wrong rows look like this. Too few links cannot show it."""
        count = min(links.must.effective_count, links.cannot.effective_count)
        if not links.must.n_given or count < ENOUGH_LINKS:
            return
        if separation < 0.5 + _SEPARATION_NOISE / np.sqrt(count):
            warn(
                "The learned metric parts held-out links hardly better than chance. Check that the "
                "links are positions in this X, and not in another order of its rows. "
                f"{SPLIT_ROWS} If they are right, give more links or fewer features."
            )

    def _warn_of_overfitting(self, n_constant: int, dimension: int, rank: int) -> None:
        if n_constant >= rank and self.result_.ratio > 0:  # at 0, the problem itself warns
            warn(
                f"The must-links do not vary in {n_constant} of {dimension} directions, so only "
                "shrinkage prevents overfitting. Add must-links, or use fewer features."
            )

    def _reweighted(self, Z: Matrix, links: Supervision, columns: Array) -> Supervision:
        """With the solve's weights on the must-links that are too long to be ordinary."""
        must = np.minimum(_HUBER * link_weights(Z, links, columns)[0], 1)
        return Supervision(links.must.times(must), links.cannot)

    def _report_links(self, Z: Matrix, links: Supervision, columns: Array) -> None:
        must, cannot = link_weights(Z, links, columns)
        self.must_link_weights_ = links.must.as_given(must)
        self.cannot_link_weights_ = links.cannot.as_given(cannot)

    def _solve_whitened(
        self, Z: Matrix, links: Supervision, whitening: Whitening, rng: np.random.Generator
    ) -> Array:
        """The solution in the coordinates of `whitening`, shape (d, rank)."""
        d = len(whitening.signal)
        rank = min(self.n_components or whitening.rank(), d)
        # The objective knows no shrinkage: given every direction, it would overfit the weak ones.
        pool = whitening.directions[:, : 2 * rank + 2]
        width = pool.shape[1]
        pooled = map_rows(lambda block: block @ pool, Z, width, spill=is_memory_mapped(Z))
        A, B = links.differences(pooled, weighted=True)
        W = self._solve(partial(self._pooled_problem, A, B), rank, [A, B], rng, start=np.eye(width))
        return np.eye(d, width) @ W

    def _pooled_problem(self, A: Rows, B: Rows, rank: int) -> RatioProblem:
        problem = self._problem(A, B, rank)
        problem.tol = _TOL
        return problem

    def _problem(self, A: Rows, B: Rows, rank: int) -> RatioProblem:
        return L21Metric(A, B, rank)


def link_weights(Z: Matrix, links: Supervision, columns: Array) -> tuple[Array, Array]:
    """For each link a weight up to 1, which is low where the metric contradicts it.

    A norm is a square over the length, so the ℓ2,1 objective weighs a must-link by one over its
    length. Links up to the median length keep full weight, or the shortest would take it all.
    """
    must, cannot = (np.sqrt(in_memory(D.image(columns)[1])) for D in links.differences(Z))
    usual_must, usual_cannot = (
        np.median(lengths[lengths > 0]) if lengths.any() else 1.0 for lengths in (must, cannot)
    )
    return usual_must / np.maximum(must, usual_must), np.minimum(cannot / usual_cannot, 1)


def _blended(Z: Matrix, columns: Array, share: float, other: Array | None = None) -> Array:
    """The map that adds the `other` metric, or that of Z, at `share` of the learned variance."""
    if not share:
        return columns
    scatter, metric = as_rows(Z, "X").gram(), columns @ columns.T
    other = np.eye(len(metric)) if other is None else other
    unit = np.vdot(metric, scatter) / max(np.vdot(other, scatter), TINY) or 1.0
    values, axes = eigh(metric + share * unit * other)
    return (axes * np.sqrt(np.maximum(values, 0)))[:, ::-1]


def _weighted(whitening: Whitening, *, asked: bool = False, damp: bool = False) -> Array:
    """The directions times their weights. Unless they were `asked` for, those without signal go."""
    weights, kept = whitening.weights(asked=asked, damp=damp), slice(None if asked else 1)
    least = _LEAST_WEIGHT * weights.max() or 1.0
    weights[kept] = np.maximum(weights[kept], least)
    return (whitening.directions * np.sqrt(weights))[:, weights > _NO_WEIGHT * least]


def as_shrinkage(shrinkage: object) -> float | None:
    """A number from 0 to 1, or None for "auto"."""
    if isinstance(shrinkage, str) and shrinkage == "auto":
        return None
    if not isinstance(shrinkage, numbers.Real) or not 0 <= float(shrinkage) <= 1:
        raise InputError(f"shrinkage must be 'auto' or a number from 0 to 1, not {shrinkage!r}.")
    return float(shrinkage)
