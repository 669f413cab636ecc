"""How far to trust the links, and the partition that they point to, by belief propagation.

In the model, a point's odds for a cluster fall as exp(-squared distance / temperature). Each link
is true or else, with one chance for each kind, a pair drawn at random. A link is judged by what its
two points believe *without* it. So links that can all be satisfied, but that neither the data nor
the other links bear out, earn no trust. The temperature and the two chances are those that predict
the links best.
"""

from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.special import log_softmax, logsumexp, softmax

from ratioopt._core.arrays import EPS, TINY, Array
from ratioopt._core.inputs import check_memory
from ratioopt._numerics.rounding import nearest_labels
from ratioopt.problems._partitions.kernels import Kernel
from ratioopt.problems._partitions.partition import Partition
from ratioopt.problems._partitions.seeding import kmeans_plus_plus

# The chances that a link is random, closer together near 0. Their prior has its mode at 1/3, and
# leaves a little for 1, which ignores the links.
_CHANCES = np.linspace(0, 1, 31)[1:] ** 2
_LOG_PRIOR = 0.5 * np.log(_CHANCES) + np.log(1.02 - _CHANCES)
# Temperatures over that of Gaussian clusters. The hotter, the less the distances say.
_HEATS = 1.4 ** np.arange(7)
_STEPS = 10  # of propagation, each of which also moves the centres
_DAMPING = 0.3  # the share of an old message that stays, without which loops oscillate
_TRUSTED = 0.02  # the chance of a random link, while the links lead the centres to a new place
_SEEDS, _WORK = 12, 2e10  # at an effort of 1, the most fresh starts, and the most Work for them
# The evidence, in nats, that pays for a rise in inertia: more than a wrong link or two can give,
# and more for each link, because centres that follow many random links fit some by chance.
_PRICE, _PRICE_PER_LINK = 8.0, 0.03
# Clusters are seldom Gaussian, so links that prove reliable are made nearly hard: this share of a
# point's mean cost, times the odds that a link is true, is added to the model's penalty.
_HARDENING = 0.05
# Links are taken at their word where so few are broken that meeting them can do little harm, or
# where the broken are at most this share of those that chance would break.
_FEW_BROKEN, _OF_CHANCE = 3, 0.2


class _Fit(NamedTuple):
    partition: Partition
    penalties: Array  # of a must-link and of a cannot-link
    evidence: float  # the log odds of the links, against their all being random


def weigh_links(
    best: Partition, pairs: Array, is_must: Array, effort: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return labels, and the two penalties, from the `best` partition without the links."""
    kernel, k, work = best.kernel, best.k, best.work
    if k in (1, kernel.n):
        return best.labels, np.zeros(2)
    check_memory(200.0 * k * len(pairs), f"{len(pairs):,} links", "Use fewer links or clusters.")
    model, unit = _Model(pairs, is_must, kernel.n), _gaussian_temperature(best)
    price = _PRICE + _PRICE_PER_LINK * len(pairs)

    def merit(fit: _Fit) -> float:
        rise = (fit.partition.inertia - best.inertia) / kernel.weights.sum()
        return fit.evidence - price * np.log1p(max(rise, 0) / unit)

    # The first fit stays cool, and so near `best`, however wrong the links are.
    winner = max(model.fit(best, _HEATS[:2]), model.fit(best, _HEATS), key=merit)
    seeds = islice(_seeds(kernel, k, pairs[~is_must], rng), round(_SEEDS * np.sqrt(effort)))
    for start in chain([best], (Partition.of(kernel, labels, work) for labels in seeds)):
        winner = max(winner, model.fit(start, _HEATS, trust_first=True), key=merit)
        if work.is_past(effort * _WORK):
            break
    return winner.partition.labels, winner.penalties


def few_are_broken(partition: Partition, pairs: Array, is_must: Array) -> bool:
    """Whether some links are broken, but too few to cast doubt on the links."""
    together = np.sum((partition.sizes / partition.kernel.n) ** 2)
    by_chance = np.where(is_must, 1 - together, together).sum()
    broken = np.count_nonzero(np.equal(*partition.labels[pairs.T]) != is_must)
    return bool(0 < broken <= max(_FEW_BROKEN, _OF_CHANCE * by_chance))


def hard_penalties(partition: Partition) -> Array:
    """Above what any move of one point adds to the inertia, also once the centres have moved."""
    return np.full(2, 4 * np.abs(partition.distances() * partition.kernel.weights).max())


def _seeds(kernel: Kernel, k: int, apart: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Labels by k-means++, in turn with those about cannot-linked points, which may lie close."""
    while True:
        yield kmeans_plus_plus(kernel, k, rng)
        rows = np.r_[rng.permutation(apart)[:k].ravel(), rng.choice(kernel.n, k, replace=False)]
        yield nearest_labels(kernel.distances_from(np.array([*dict.fromkeys(rows)][:k])))


class _Model:
    """Messages have shape (k, 2, m): one for each cluster, from each end of each link."""

    def __init__(self, pairs: Array, is_must: Array, n: int) -> None:
        self.senders, self.is_must = pairs.T, is_must
        self.kinds = np.array([is_must, ~is_must], dtype=float)
        receivers, count = pairs.T[::-1].ravel(), pairs.size
        self.to_receivers = scipy.sparse.csr_array(
            (np.ones(count), receivers, np.arange(count + 1)), shape=(count, n)
        )

    def fit(self, partition: Partition, heats: Array, *, trust_first: bool = False) -> _Fit:
        """Propagate, and move the centres. With `trust_first`, begin by believing the links."""
        kernel, k, level = partition.kernel, partition.k, 1
        messages, received = np.zeros((k, *self.senders.shape)), np.zeros((k, kernel.n))
        for step in range(-_STEPS if trust_first else 0, _STEPS):
            costs = partition.distances() * (kernel.weights / kernel.weights.mean())
            together = float(np.sum((partition.sizes / kernel.n) ** 2))  # for a random pair
            from_others = received.take(self.senders, axis=1) - messages[:, ::-1]
            own, unit = costs.take(self.senders, axis=1), _gaussian_temperature(partition)
            mean_cost = max(partition.inertia / kernel.weights.sum(), unit / 2)
            if step < 0:
                temperature, chances = mean_cost, np.full(2, _TRUSTED)
                beliefs = softmax(from_others - own / temperature, axis=0)
            else:
                trials = []
                for i in range(max(level - 1, 0), min(level + 2, len(heats))):
                    beliefs = softmax(from_others - own / (heats[i] * unit), axis=0)
                    score, chances = self._judge(beliefs, together)
                    trials.append((score - np.log(heats[i]), i, beliefs, chances))
                score, level, beliefs, chances = max(trials)
                temperature = heats[level] * unit
            chance = chances @ self.kinds
            sent = np.log(chance + (1 - chance) * self._odds(beliefs, together))
            messages += (1 - _DAMPING) * (sent - messages)
            received = messages.reshape(k, -1) @ self.to_receivers
            partition = partition.relabelled(nearest_labels(costs / temperature - received))
            partition.work.spent += 100 * messages.size
        # Bethe's estimate of the likelihood. The links' own scores would count a loop's echo of
        # a link as evidence for it.
        prior = log_softmax(-costs / temperature, axis=0)
        at_points = logsumexp(prior + sent.reshape(k, -1) @ self.to_receivers, axis=0).sum()
        at_links = np.log(chance + (1 - chance) * self._odds(_same(beliefs), together)).sum()
        trust = (1 - chances) / chances
        penalties = temperature * np.log1p(trust / [together, 1 - together])
        penalties = kernel.weights.mean() * (penalties + _HARDENING * trust * mean_cost)
        return _Fit(partition, penalties, score - 2 * at_links + at_points)

    def _odds(self, same: Array, together: float) -> Array:
        """How much likelier a link is if true than if random, given the chance of one cluster."""
        return np.where(self.is_must, same / together, (1 - same) / (1 - together))

    def _judge(self, beliefs: Array, together: float) -> tuple[float, Array]:
        """How well the links are predicted, and each kind's likeliest chance of being random."""
        odds = self._odds(_same(beliefs), together)
        scores = self.kinds @ np.log(_CHANCES + np.outer(odds, 1 - _CHANCES)) + _LOG_PRIOR
        return float(scores.max(axis=1).sum()), _CHANCES[scores.argmax(axis=1)]


def _same(beliefs: Array) -> Array:
    """The chance that the two ends of each link are in one cluster."""
    return np.einsum("ij,ij->j", beliefs[:, 0], beliefs[:, 1])


def _gaussian_temperature(partition: Partition) -> float:
    """Twice the variance within the clusters, along the directions that part their centres."""
    w, labels = partition.kernel.weights, partition.labels
    shares, along = partition.masses / w.sum(), partition.sums / partition.masses[:, None]
    along -= shares @ along  # each point's product with each centre less the overall mean
    means = np.array([np.bincount(labels, w * row) for row in along]) / partition.masses
    between = abs(shares @ means.diagonal()) + EPS * np.abs(partition.kernel.diagonal).max() + TINY
    residuals = (along - means[:, labels]) / between
    return float(2 * between * (shares @ residuals**2 @ w / w.sum() + EPS))
