"""Whitening by the must-links, and how much signal each direction then carries.

The two ends of a must-link share their class and nothing else. So the second moment of their
difference estimates the scatter within classes, and their cross moment the scatter between them.
Wrong links shrink the latter but do not turn it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ratioopt._core.arrays import TINY, Array, squared_row_norms
from ratioopt._core.inputs import Matrix
from ratioopt._numerics.linalg import eigh
from ratioopt._rows import as_rows
from ratioopt.estimators._supervision import Supervision

SHRINKAGES = (0.003, 0.03, 0.13, 0.4, 0.7, 0.9)  # their odds grow about fourfold
TRIAL_SHRINKAGES = (0.03, 0.4)  # a light and a heavy one rank two embeddings as all six do
_LEAST_SHRINKAGE = 1e-8  # for a signal in a direction of tiny variance, which the others drown
_LESS_ERROR = 0.25  # the share of wrongly ordered links that a riskier choice must put right
SIGNIFICANT = 3.0  # standard errors, which the best of several trials seldom gains by chance
_ODDS = 20  # against taking a chance correlation for a real one
FULL_WEIGHT = 4.0  # the signal, in noise levels, from which a direction counts in full
_ASKED_WEIGHT = 0.25  # the same for a direction that the caller asked for, as small classes need
_SATURATION = 10.0  # in within-class variances; a stronger signal is damped
_NEAR_STRONGEST = 0.9  # the relative weight from which a direction joins the solve
_NO_VARIANCE = 1e-10  # relative to the mean total variance, this is rounding
_FOLDS = 3
_HELD_OUT_LINKS = 1000  # of each kind, in each fold, which fixes a score to about 0.005
_EQUAL = 1e-6  # lengths this close are a tie, which rounding must not decide


@dataclass(frozen=True)
class Whitening:
    """Directions of unit shrunk within-class variance, strongest first.

    Attributes
    ----------
    directions : ndarray, shape (d, d)
    signal : ndarray, shape (d,)
        The between-class variance along each. Sampling noise can make it negative.
    noise : float
        The size of the signal that as many random links would show.
    n_constant : int
        In how many directions the must-links do not vary.
    """

    directions: Array
    signal: Array
    noise: float
    n_constant: int

    def evidence(self, levels: float = FULL_WEIGHT) -> Array:
        return np.clip(self.signal / (levels * self.noise), 0, 1)

    def weights(self, *, asked: bool, damp: bool) -> Array:
        """The factor on squared distances along each direction."""
        evidence = self.evidence(_ASKED_WEIGHT if asked else FULL_WEIGHT)
        return evidence / (1 + damp * np.maximum(self.signal, 0) / _SATURATION)

    def within(self, W: Array) -> Self:
        """The subspace of orthonormal combinations W, with its axes in order of signal."""
        signal, axes = eigh((W.T * self.signal) @ W)
        return replace(self, directions=self.directions @ W @ axes[:, ::-1], signal=signal[::-1])

    def rank(self) -> int:
        """How many directions stand out. One is left out, or there would be nothing to choose."""
        evidence = self.evidence()
        count = np.count_nonzero(evidence > _NEAR_STRONGEST * evidence[0])
        return max(1, min(int(count), len(evidence) - 1))


class Scatters:
    """A within-class and a total scatter, from `n_links` must-links."""

    def __init__(self, within: Array, total: Array, n_links: float) -> None:
        variances, self._axes = eigh(within)
        floor = _NO_VARIANCE * np.trace(total) / len(total) or 1.0
        self.within, self._variances = within, np.maximum(variances, floor)
        self._n_constant = int(np.sum(variances < floor))
        self._between = self._axes.T @ (total - within) @ self._axes
        self._n_links = n_links

    def whiten(self, shrinkage: float) -> Whitening:
        shrunk = (1 - shrinkage) * self._variances + shrinkage * self._variances.mean()
        signal, rotation = eigh(self._between / np.sqrt(np.outer(shrunk, shrunk)))
        noise = np.linalg.norm(self._variances / shrunk) / np.sqrt(self._n_links)
        directions = self._axes / np.sqrt(shrunk) @ rotation[:, ::-1]
        return Whitening(directions, signal[::-1], float(noise), self._n_constant)


@dataclass(frozen=True)
class HeldOut:
    """A mask of rows, and links of each kind that touch them: pairs, differences and weights."""

    rows: Array
    pairs: list[Array]
    differences: list[Array]
    weights: list[Array]

    @classmethod
    def of(cls, Z: Array, links: Supervision, rows: Array) -> Self:
        """From `links` that all touch the held-out `rows`."""
        kinds = links.must, links.cannot
        pairs = [kind.pairs for kind in kinds]
        return cls(
            rows, pairs, [Z[p[:, 0]] - Z[p[:, 1]] for p in pairs], [k.weights for k in kinds]
        )

    def score(self, whitening: Whitening) -> float:
        """The separation, with each direction weighted by its evidence."""
        evidence = whitening.evidence()
        return self.separation((whitening.directions * np.sqrt(evidence))[:, evidence > 0])

    def separation(self, columns: Array) -> float:
        """The chance that a must-link is shorter than a cannot-link: the area under the ROC."""
        short, long = (squared_row_norms(D @ columns) for D in self.differences)
        order, (must, cannot) = np.argsort(short), self.weights
        shorter = np.r_[0, np.cumsum(must[order])][
            np.searchsorted(short[order], long - _EQUAL * long)
        ]
        return float(shorter @ cannot / (must.sum() * cannot.sum() + TINY))


class LinkStatistics:
    """What links say about the directions of centred points Z."""

    def __init__(self, Z: Matrix, links: Supervision) -> None:
        self.links, self.differences = links, links.differences(Z)
        self._points = as_rows(Z, "X")

    def scatters(self, chosen: Array | slice = slice(None)) -> Scatters:
        must = self.links.must.take(chosen)
        halves = must.shares / 2
        ends = np.bincount(must.pairs.ravel(), np.repeat(halves, 2), self._points.shape[0])
        within = self.differences[0].take(chosen).gram(halves)
        return Scatters(within, self._points.gram(ends), must.effective_count)

    def folds(self, rng: np.random.Generator) -> Iterator[tuple[list[Array], HeldOut]]:
        """Masks of the links of each kind to train on, and some of the others.

        Whole rows are held out. Links that share rows with the training links would flatter an
        overfitted metric.
        """
        kinds = self.links.must, self.links.cannot
        fold_of_row = rng.permutation(self._points.shape[0]) % _FOLDS
        for fold in range(_FOLDS):
            rows = fold_of_row == fold
            held = [kind.touching(rows) for kind in kinds]
            if all(mask.any() and not mask.all() for mask in held):
                few = [rng.permutation(np.flatnonzero(mask))[:_HELD_OUT_LINKS] for mask in held]
                differences = [
                    D.take(i).dense() for D, i in zip(self.differences, few, strict=True)
                ]
                chosen = [kind.take(i) for kind, i in zip(kinds, few, strict=True)]
                pairs, weights = [k.pairs for k in chosen], [k.weights for k in chosen]
                yield [~mask for mask in held], HeldOut(rows, pairs, differences, weights)

    def scores(self, shrinkages: Sequence[float], rng: np.random.Generator) -> Array:
        """The held-out separation under each shrinkage."""
        scores = []
        for training, held_out in self.folds(rng):
            whitenings = map(self.scatters(training[0]).whiten, shrinkages)
            scores.append([held_out.score(whitening) for whitening in whitenings])
        return np.mean(scores, axis=0).round(9) if scores else np.zeros(len(shrinkages))

    def best_shrinkage(self, rng: np.random.Generator, odds: float = 0.5) -> tuple[float, float]:
        """The one of best score, and that score.

        Its odds are multiplied by `odds`, because a fold has only about half of the links.
        """
        unshrunk, *scores = self.scores((_LEAST_SHRINKAGE, *SHRINKAGES), rng)
        # A tie goes to the heavier shrinkage, which is the safer one.
        score, best = max(zip(scores, SHRINKAGES, strict=True))
        if 1 - unshrunk < clearly_below(1 - score, self.links.must.effective_count):
            return _LEAST_SHRINKAGE, unshrunk
        return odds * best / (odds * best + 1 - best), score


def chance_level(count: int, n: int = 1) -> float:
    """What the largest of `count` means, each of n standard normal values, seldom exceeds."""
    return float(np.sqrt(2 * np.log(_ODDS * count) / n))


def clearly_below(error: float, n_links: float) -> float:
    """The held-out error, one less the separation, that would be a clear gain on `error`."""
    return error - max(_LESS_ERROR * error, float(np.sqrt(error * (1 - error) / n_links)))


def global_whitening(Z: Matrix, links: Supervision, shrinkage: float) -> Whitening:
    """Signal counts only as far as cannot-links are longer than must-links."""
    statistics = LinkStatistics(Z, links)
    scatters, cannot = statistics.scatters(), statistics.differences[1].gram(links.cannot.shares)
    whitening = scatters.whiten(shrinkage)
    V, between = whitening.directions, np.diag(whitening.signal)
    excess, axes = eigh(between - V.T @ (cannot - 2 * scatters.within) @ V)
    signal, rotation = eigh(between - (axes * np.maximum(excess, 0)) @ axes.T)
    return replace(whitening, directions=V @ rotation[:, ::-1], signal=signal[::-1])
