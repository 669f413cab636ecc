"""From raw rows to a few well-scaled coordinates, by statistics of a sample of the rows.

Everything is measured from the column medians. They ignore outliers, and subtracting them keeps
a sparse matrix sparse, as only a column that is at least half full can have a nonzero median.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.linalg
from scipy import sparse

from ratioopt._core.arrays import EPS, Array, select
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
from ratioopt.estimators._supervision import Supervision

SAMPLE_ROWS = 2048  # they fix a median or a principal direction to a few percent
OUTLYING_RADIUS = 4.0  # in median radii, which a Gaussian row of two features passes once in 65,000
_LEAST_KEPT = 0.25  # where trimming would leave less of the links, they are about the far rows
_GAP = 2.0001  # a factor between successive values, which a tail of finite variance seldom shows
_GAUSSIAN_REACH = 3.0  # standard deviations: the largest among some hundreds of rows
_WITNESSES = 256  # features; a wide set's structure shows in these, at a cost linear in its width
_ODDS = 20  # against any of a lone feature's correlations passing for real
_WILD_SIZE = 100  # times a column's geometric mean: heavy tails stay below this
_LINKS_PER_DIRECTION = 5  # with fewer, weak directions are only overfitted
_MOST_DIRECTIONS = 512  # each costs time in every eigendecomposition
_LARGE_GRAM = 1000  # rows, from which finding only a few axes repays waking SciPy's threads
_GRAM_ROUNDING = 1e-11  # of a Gram matrix's eigenvalues, relative to the largest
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
    """

    Z: Matrix
    basis: Array
    links: Supervision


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
    """

    X: Matrix
    sample: Sample
    links: Supervision
    used: Array
    outliers: Array
    repair: CellRepair | None
    scales: Array

    @classmethod
    def of(
        cls, X: Matrix, links: Supervision, rng: np.random.Generator, *, trim: bool, scale: bool
    ) -> Self:
        n, p = X.shape
        raw = sample = Sample.draw(X, links.linked(n), rng)
        outlying, repair = np.zeros(n, dtype=bool), None
        if trim:
            far = find_outliers(X, sample, links.linked(n), links.must.pairs)
            if (kept := links.without(far)).fewest >= _LEAST_KEPT * links.fewest:
                links, outlying, raw = kept, far, sample.without(far)
            repair = CellRepair.of(raw.deviations, raw.ends(X, links.must.pairs))
            sample = Sample(raw.rows, raw.median, repair(raw.deviations))
        used = links.linked(n)
        used[sample.rows] |= links.shortfall > 0
        scales = feature_scales(raw, sample) if scale else np.ones(p)
        return cls(X, sample, links, used, np.flatnonzero(outlying), repair, scales)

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
            return Embedding(Z, basis, self.links.among(self.used))
        median, repair = self.sample.median, self.repair or (lambda deviations: deviations)
        Z = map_rows(
            lambda block: function(repair(subtract(block, median))),
            self.X,
            basis.shape[1],
            rows=np.flatnonzero(self.used),
            spill=is_memory_mapped(self.X),
        )
        return Embedding(Z, basis, self.links.among(self.used))

    def principal_coordinates(self, dimension: int) -> Embedding:
        """In at most `dimension` leading directions of the scaled features."""
        sample, scales = self.sample, self.scales
        share = self.used[sample.rows] / max(np.count_nonzero(self.used[sample.rows]), 1)
        mean = share @ sample.deviations
        scaled = scale_columns(sample.deviations, scales)
        basis = scales[:, None] * _principal_directions(scaled, mean * scales, dimension)
        origin = mean @ basis
        return self.embed(lambda deviations: deviations @ basis - origin, basis)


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
    largest = dense(abs(repaired.deviations).max(axis=0)).ravel()
    # A tail that goes on without a gap is the feature's own, and new rows will have it too.
    _, columns, values = sparse.find(raw.deviations * (raw.deviations != repaired.deviations))
    for cell in np.argsort(np.abs(values)):
        if largest[columns[cell]] < abs(values[cell]) <= _GAP * largest[columns[cell]]:
            largest[columns[cell]] = abs(values[cell])
    largest = np.maximum(largest, _as_if_gaussian(repaired.deviations, largest))
    return _inverse(np.where(largest > 4 * EPS * np.abs(raw.median), largest, 0))


def _as_if_gaussian(deviations: Matrix, largest: Array) -> Array:
    """The largest deviation that its variance suggests, for each feature that stands alone."""
    n, p = deviations.shape
    means, squares = deviations.sum(axis=0) / n, (deviations**2).sum(axis=0) / n
    spread = np.sqrt(np.maximum(squares - means**2, 0))
    witnesses = np.arange(0, p, p // _WITNESSES + 1)
    scores = (dense(deviations[:, witnesses]) - means[witnesses]) * _inverse(spread[witnesses])
    # Those with two values are left out: the codes of one category always bear each other out.
    scores *= ((scores > scores.min(axis=0)) & (scores < scores.max(axis=0))).any(axis=0)
    chance, alone = np.sqrt(2 * np.log(_ODDS * len(witnesses)) / n), np.zeros(p)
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
