"""From raw rows to a few well-scaled coordinates, by statistics of a sample of the rows.

Everything is measured from the column medians. They ignore outliers, and subtracting them keeps
a sparse matrix sparse, as only a column that is at least half full can have a nonzero median.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import scipy.linalg
from scipy import sparse

from ratioopt._core.arrays import EPS, TINY, Array, select
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import Matrix, check_memory
from ratioopt._numerics.linalg import dense, eigh, fix_signs
from ratioopt._rows.points import blocks
from ratioopt.estimators._blockwise import (
    in_memory,
    is_memory_mapped,
    map_rows,
    read_rows,
    scale_columns,
    some_rows,
)
from ratioopt.estimators._cells import CellRepair
from ratioopt.estimators._supervision import Links, Supervision
from ratioopt.estimators._weak_directions import weak_directions
from ratioopt.estimators._whitening import chance_level
from ratioopt.links import sample_links

SAMPLE_ROWS = 2048  # they fix a median or a principal direction to a few percent
OUTLYING_RADIUS = 4.0  # in median radii, which a Gaussian row of two features passes once in 65,000
_LEAST_KEPT = 0.25  # where trimming would leave less of the links, they are about the far rows
_GAP = 2.0001  # a factor between successive values, which a tail of finite variance seldom shows
_GAUSSIAN_REACH = 3.0  # standard deviations: the largest among some hundreds of rows
_WITNESSES = 256  # features to correlate each one with, so that the cost is linear in the width
_WILD_SIZE = 100  # times a column's geometric mean: heavy tails stay below this
_LINKS_PER_DIRECTION = 5  # with fewer, weak directions are only overfitted
_MOST_DIRECTIONS = 512  # each costs time in every eigendecomposition
_LARGE_GRAM = 1000  # rows, from which it is quicker to find only the leading eigenvectors
_GRAM_ROUNDING = 1e-11  # of a Gram matrix's eigenvalues, relative to the largest
_SKEWED_REACH = 5.0  # root mean squares; beyond it the largest deviation is a matter of luck
_EVEN_RANK = 0.75  # the most that cannot-links between even classes can rank among random pairs
_RANK_NOISE = 0.72  # over the root of the number of links: 2.5 standard errors of a mean rank
TRIAL_LINKS = 1000  # of each kind, which fixes a score to about 0.005
_RELEVANCE_NOISE = 2.0  # over the root of the number of links: two standard errors
_TIE = 1 - 1e-6  # lengths this close are equal, whatever the rounding
_NEGLIGIBLE = 1e-100  # a scale whose square would be lost in products


@dataclass(frozen=True)
class Embedding:
    """The rows that a fit uses, in centred coordinates.

    Attributes
    ----------
    Z : array, shape (k, d)
        Held as X is: in memory, in a temporary memory map, or as a Dask array.
    basis : ndarray, shape (p, d)
        What takes the features to those coordinates.
    links : Supervision
        The links that touch no outlier, as rows of Z.
    dominated : bool
        As in `Conditioned`.
    standardised : ndarray, shape (d, d), or None
        The metric of the standardised features, where some are skewed and the links are few.
    skewed : float
        The share of such features.
    """

    Z: Matrix
    basis: Array
    links: Supervision
    dominated: bool
    standardised: Array | None = None
    skewed: float = 0.0


@dataclass(frozen=True)
class Sample:
    """Some rows of X, held in memory.

    Attributes
    ----------
    rows : ndarray, shape (k,)
        Their positions in X.
    median : ndarray, shape (p,)
    deviations : ndarray or CSR array, shape (k, p)
        The rows, less `median`.
    """

    rows: Array
    median: Array
    deviations: Matrix

    @classmethod
    def draw(cls, X: Matrix, linked: Array, rng: np.random.Generator) -> "Sample":
        """Random linked rows, and others while there is room. `linked` is a mask, shape (n,)."""
        shuffled = rng.permutation(len(linked))
        rows = np.sort(shuffled[np.argsort(~linked[shuffled], kind="stable")[:SAMPLE_ROWS]])
        check_memory(32.0 * len(rows) * X.size / X.shape[0], "a sample of X", "Use fewer features.")
        block = read_rows(X, rows)
        median = _column_medians(block)
        return cls(rows, median, subtract(block, median))

    def without(self, dropped: Array) -> "Sample":
        """The sample less the rows of X that the mask `dropped` marks."""
        kept = ~dropped[self.rows]
        return Sample(self.rows[kept], self.median, self.deviations[kept])

    def ends(self, X: Matrix, pairs: Array) -> Iterator[list[Matrix]]:
        """The deviations at the two ends of as many links as a sample has rows, in blocks."""
        pairs = pairs[:: len(pairs) // SAMPLE_ROWS + 1]
        for part in blocks(len(pairs), X.size // X.shape[0], 2**18):
            yield [subtract(read_rows(X, end), self.median) for end in pairs[part].T]

    def rank(self, X: Matrix, pairs: Array, mapping: Callable[[Matrix], Matrix]) -> float:
        """The chance that one of the links is longer than a random pair of rows, once mapped."""
        points = mapping(self.deviations)
        partners = np.random.default_rng(0).permutation(len(self.rows))
        random = np.sort(((points - points[partners]) ** 2).sum(axis=1))
        lengths = [(mapping(one - other) ** 2).sum(axis=1) for one, other in self.ends(X, pairs)]
        return float(np.mean(random.searchsorted(_TIE * np.concatenate(lengths))) / len(random))

    def standardiser(self) -> Callable[[Matrix], Matrix]:
        return partial(scale_columns, factors=_inverse(_typical_deviations(self.deviations)))

    def shows_a_dominant_class(
        self, X: Matrix, links: Supervision, mapping: Callable[[Matrix], Matrix]
    ) -> bool:
        """Whether most random pairs are of one class, as the cannot-links are longer than most.

        If a share s of all pairs lies within classes, cannot-links rank at most (1 + s) / 2.
        """
        by_chance = 0.5 + _RANK_NOISE / np.sqrt(len(links.cannot))
        return self.rank(X, links.cannot.pairs, mapping) > max(_EVEN_RANK, by_chance)


def find_outliers(X: Matrix, sample: Sample, linked: Array, must: Array) -> Array:
    """A mask, shape (n,), of the linked or sampled rows that lie far out and alone.

    Two far rows with a short must-link between them are a distant class, and no outliers.
    """
    weights, median = _inverse(_typical_deviations(sample.deviations)) ** 2, sample.median

    def length(deviations: Matrix) -> Array:
        return np.sqrt(deviations**2 @ weights)

    radius = np.zeros(X.shape[0])
    radius[sample.rows] = sampled = length(sample.deviations)
    if (rest := np.setdiff1d(np.flatnonzero(linked), sample.rows, assume_unique=True)).size:
        radii = map_rows(lambda block: length(subtract(block, median))[:, None], X, 1, rows=rest)
        radius[rest] = in_memory(radii)[:, 0]
    far = radius > OUTLYING_RADIUS * np.median(sampled[sampled > 0] if sampled.any() else 0)

    witnesses = select(must, far[must[:, 0]] & far[must[:, 1]] & (must[:, 0] != must[:, 1]))
    for part in blocks(len(witnesses), X.size // X.shape[0], 2**21):
        pairs = witnesses[part]
        differences = some_rows(X, pairs[:, 0]).astype(float) - some_rows(X, pairs[:, 1])
        far[pairs[in_memory(length(differences)) < radius[pairs].min(axis=1) / 2]] = False
    return far


@dataclass(frozen=True)
class Conditioned:
    """X without its outlying rows and wild cells, and a scale for each feature.

    Attributes
    ----------
    sample : Sample
        Repaired, and without outliers.
    links : Supervision
        Those that touch no outlier.
    used : ndarray of bool, shape (n,)
        The linked rows, and where links are few also the sampled ones.
    outliers : ndarray
        Row positions in X.
    scales : ndarray, shape (p,)
    dominated : bool
        Whether the links are few and show that one class holds most rows. Its must-links then say
        nothing of the other classes, whose rows would pass for outliers.
    standard : ndarray, shape (p,), or None
        Where links are few and no class dominates, the scales that would standardise the features.
    """

    X: Matrix
    sample: Sample
    links: Supervision
    used: Array
    outliers: Array
    repair: CellRepair | None
    scales: Array
    dominated: bool
    standard: Array | None = None

    @classmethod
    def of(
        cls, X: Matrix, links: Supervision, rng: np.random.Generator, *, trim: bool, scale: bool
    ) -> Self:
        n, p = X.shape
        drawn = raw = sample = Sample.draw(X, links.linked(n), rng)
        outlying, repair = np.zeros(n, dtype=bool), None
        dominated = links.shortfall > 0 and raw.shows_a_dominant_class(X, links, raw.standardiser())
        if trim and not dominated:
            far = find_outliers(X, sample, links.linked(n), links.must.pairs)
            if (kept := links.without(far)).fewest >= _LEAST_KEPT * links.fewest:
                links, outlying, raw = kept, far, sample.without(far)
            repair = CellRepair.of(raw.deviations, raw.ends(X, links.must.pairs))
            sample = Sample(raw.rows, raw.median, repair(raw.deviations))
            if links.shortfall:  # few links cannot tell a long tail from wild cells
                tails = np.maximum(_reach(raw, sample) - repair.limits, 0)
                repair = replace(repair, limits=repair.limits + links.shortfall * tails)
                sample = Sample(raw.rows, raw.median, repair(raw.deviations))
        used = links.linked(n)
        used[sample.rows] |= links.shortfall > 0
        scales = feature_scales(raw, sample) if scale else np.ones(p)
        data = cls(X, sample, links, used, np.flatnonzero(outlying), repair, scales, dominated)
        if not (scale and links.shortfall):
            return data
        # Few links cannot correct a scale, so features with long tails are standardised.
        standard = _inverse(_typical_deviations(drawn.deviations)) * (scales > 0)
        if dominated:  # a feature that is rarely nonzero may mark a rare class
            standard *= _inverse(np.sqrt((drawn.deviations != 0).mean(axis=0)))
            return replace(data, scales=standard * data.relevance() ** 2)
        excess = np.maximum(standard / _SKEWED_REACH - scales, 0)
        return replace(data, scales=scales + links.shortfall * excess, standard=standard)

    def relevance(self) -> Array:
        """A factor on each feature, so that those in which the links show nothing blur less."""
        deviations, links = self.some_links(TRIAL_LINKS)
        must, cannot = (
            kind.shares @ (deviations[kind.pairs[:, 0]] - deviations[kind.pairs[:, 1]]) ** 2
            for kind in (links.must, links.cannot)
        )
        explained = np.maximum(cannot - must, 0) / np.maximum(cannot, TINY)
        return np.sqrt(explained + _RELEVANCE_NOISE / np.sqrt(links.must.effective_count))

    def some_links(self, count: int) -> tuple[Matrix, Supervision]:
        """The repaired deviations of up to `count` links of each kind, and those links."""
        must, cannot = (
            kind.take(slice(None, None, (len(kind) - 1) // count + 1))
            for kind in (self.links.must, self.links.cannot)
        )
        links = Supervision(must, cannot)
        linked = links.linked(self.X.shape[0])
        deviations = subtract(read_rows(self.X, np.flatnonzero(linked)), self.sample.median)
        return self.repair(deviations) if self.repair else deviations, links.among(linked)

    def embed(self, function: Callable[[Matrix], Array], basis: Array) -> Embedding:
        """The coordinates that `function` gives to blocks of repaired deviations."""
        sampled = self.used[self.sample.rows]
        if isinstance(self.X, np.ndarray) and sampled.sum() == self.used.sum():  # repaired already
            Z = map_rows(
                function, self.sample.deviations, basis.shape[1], rows=np.flatnonzero(sampled)
            )
            return Embedding(Z, basis, self.links.among(self.used), self.dominated)
        median, repair = self.sample.median, self.repair or (lambda deviations: deviations)
        Z = map_rows(
            lambda block: function(repair(subtract(block, median))),
            self.X,
            basis.shape[1],
            rows=np.flatnonzero(self.used),
            spill=is_memory_mapped(self.X),
        )
        return Embedding(Z, basis, self.links.among(self.used), self.dominated)

    def trial_links(self) -> tuple[Matrix, Supervision]:
        """Repaired deviations of about as many rows as the sample has, and links among them."""
        sample, links, sampled = self.sample, self.links, np.zeros(len(self.used), dtype=bool)
        sampled[sample.rows] = True
        if sampled[self.used].all():
            return sample.deviations, links.among(sampled)
        if links.classes is None or links.must.n_given:
            return self.some_links(TRIAL_LINKS)
        count = min(len(links.must), _LINKS_PER_DIRECTION * len(sample.rows))
        must, cannot = sample_links(links.classes[sampled], count, count, balanced=True)
        return sample.deviations, Supervision(Links.drawn(must), Links.drawn(cannot))

    def principal_coordinates(self, dimension: int, *, widen: bool = False) -> Embedding:
        """In at most `dimension` leading directions of the scaled features.

        With `widen`, weaker directions join them where held-out links show a signal there.
        """
        sample, scales = self.sample, self.scales
        share = self.used[sample.rows] / max(np.count_nonzero(self.used[sample.rows]), 1)
        mean = share @ sample.deviations
        scaled = scale_columns(sample.deviations, scales)
        basis = _principal_directions(scaled, mean * scales, dimension)
        if widen and not self.links.shortfall and np.count_nonzero(scales) > dimension:
            deviations, links = self.trial_links()
            basis = np.c_[basis, weak_directions(scale_columns(deviations, scales), basis, links)]
        basis = scales[:, None] * basis
        origin = mean @ basis
        embedding = self.embed(lambda deviations: deviations @ basis - origin, basis)
        if self.standard is None:
            return embedding
        gains = self.standard * _inverse(scales)  # each feature's reach, in root mean squares
        axes = (gains * _inverse(scales))[:, None] * basis
        skewed = float(np.mean(gains[scales > 0] > _SKEWED_REACH))
        return replace(embedding, standardised=axes.T @ axes, skewed=skewed)


def affordable_dimension(p: int, links: Supervision, least: int, rank: int | None) -> int:
    """How many of p principal directions to keep."""
    if p <= min(len(links.must) / _LINKS_PER_DIRECTION, _MOST_DIRECTIONS):
        return p
    return max(least, 3 * (rank or 1))  # the solve chooses among about twice its rank


def feature_scales(raw: Sample, repaired: Sample) -> Array:
    """One over each feature's largest deviation, shape (p,); zero for a constant feature.

    Dividing by the standard deviation instead would blow up features that are rarely nonzero,
    such as an image's border pixels. But a feature without tails, such as a yes or no, would gain
    on all others. So it keeps that gain only as far as another feature bears it out.
    """
    largest = _reach(raw, repaired)
    largest = np.maximum(largest, _as_if_gaussian(repaired.deviations, largest))
    return _inverse(np.where(largest > 4 * EPS * np.abs(raw.median), largest, 0))


def _reach(raw: Sample, repaired: Sample) -> Array:
    """Each feature's largest deviation, but for wild cells beyond a gap."""
    largest = dense(abs(repaired.deviations).max(axis=0)).ravel()
    # A tail that goes on without a gap is the feature's own, and new rows will have it too.
    _, columns, values = sparse.find(raw.deviations * (raw.deviations != repaired.deviations))
    for cell in np.argsort(np.abs(values)):
        if largest[columns[cell]] < abs(values[cell]) <= _GAP * largest[columns[cell]]:
            largest[columns[cell]] = abs(values[cell])
    return largest


def _as_if_gaussian(deviations: Matrix, largest: Array) -> Array:
    """The largest deviation that its variance suggests, for each feature that stands alone."""
    n, p = deviations.shape
    means, squares = deviations.sum(axis=0) / n, (deviations**2).sum(axis=0) / n
    spread = np.sqrt(np.maximum(squares - means**2, 0))
    witnesses = np.arange(0, p, p // _WITNESSES + 1)
    scores = (dense(deviations[:, witnesses]) - means[witnesses]) * _inverse(spread[witnesses])
    # Those with two values are left out: the codes of one category always bear each other out.
    scores *= ((scores > scores.min(axis=0)) & (scores < scores.max(axis=0))).any(axis=0)
    chance, alone = chance_level(len(witnesses), n), np.zeros(p)
    tailless = np.flatnonzero(largest < _GAUSSIAN_REACH * spread)
    for part in (tailless[part] for part in blocks(len(tailless), max(n, _WITNESSES), 2**18)):
        covariances = np.abs(deviations[:, part].T @ scores) * (part[:, None] != witnesses) / n
        alone[part] = np.clip(2 - covariances.max(axis=1) / spread[part] / chance, 0, 1)
    return alone * _GAUSSIAN_REACH * spread


def leading_axes(gram: Array, dimension: int) -> tuple[Array, Array]:
    """At most `dimension` eigenvalues that rounding cannot explain, and their vectors."""
    if (n := len(gram)) > max(_LARGE_GRAM, 4 * dimension):
        found = scipy.linalg.eigh(gram, subset_by_index=[n - dimension, n - 1])
    else:
        found = eigh(gram)
    values, vectors = (part[..., ::-1][..., :dimension] for part in found)
    kept = values > _GRAM_ROUNDING * max(values[0], 0)
    if not kept.any():
        raise InputError("The rows of X are all the same, so every cannot_link difference is zero.")
    return values[kept], vectors[:, kept]


def _principal_directions(D: Matrix, mean: Array, dimension: int) -> Array:
    """Leading right singular vectors of ``D - mean``, from the smaller of its Gram matrices."""
    n, p = D.shape
    if n >= p:
        cross = np.outer(D.sum(axis=0) - n * mean / 2, mean)
        gram = dense(D.T @ D) - cross - cross.T
    else:
        cross = D @ mean - mean @ mean / 2
        gram = dense(D @ D.T) - cross - cross[:, None]
    values, vectors = leading_axes(gram, dimension)
    if n < p:
        vectors = (D.T @ vectors - np.outer(mean, vectors.sum(axis=0))) / np.sqrt(values)
    return fix_signs(vectors)


def _column_medians(block: Matrix) -> Array:
    """Lower medians, which are entries of the data, so that ties subtract to exactly zero."""
    n, p = block.shape
    if not sparse.issparse(block):
        return np.sort(block, axis=0)[(n - 1) // 2].astype(float)
    median, half_full = np.zeros(p), 2 * np.bincount(block.indices, minlength=p) >= n
    median[half_full] = _column_medians(block[:, half_full].toarray())
    return median


def _typical_deviations(deviations: Matrix) -> Array:
    """Each column's root mean square over its nonzero entries, with wild ones clipped.

    The clip is far above their geometric mean, so that heavy tails still count as typical.
    """
    is_sparse = sparse.issparse(deviations)
    magnitudes, logs = abs(deviations), abs(deviations)
    count = np.maximum((magnitudes > 0).sum(axis=0), 1)
    entries = logs.data if is_sparse else logs
    np.log(entries, out=entries, where=entries > 0)
    clip = _WILD_SIZE * np.exp(logs.sum(axis=0) / count)
    entries = magnitudes.data if is_sparse else magnitudes
    np.minimum(entries, clip[magnitudes.indices] if is_sparse else clip, out=entries)
    return np.sqrt((magnitudes**2).sum(axis=0) / count)


def subtract(block: Matrix, median: Array) -> Matrix:
    if not sparse.issparse(block):
        return block - median
    return block - sparse.csr_array(np.ones((block.shape[0], 1))) @ sparse.csr_array(median[None])


def _inverse(values: Array) -> Array:
    return np.divide(1, values, out=np.zeros(len(values)), where=values > _NEGLIGIBLE)
