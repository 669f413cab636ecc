"""Labels, links and triplets, as one weighted set of must-links and one of cannot-links."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ratioopt._core.arrays import Array, select
from ratioopt._core.device import to_host, wrapped
from ratioopt._core.errors import InputError, warn
from ratioopt._core.inputs import Matrix, as_array, as_count, as_links, as_weights
from ratioopt._core.labels import UNLABELLED, as_classes
from ratioopt._numerics.components import components
from ratioopt._rows import Rows, link_rows
from ratioopt.links import sample_links
from ratioopt.problems._subspace.differences import warn_of_contradictions

ENOUGH_LINKS = 100  # from here on, the links alone gave the better metric in the ablation
_LINKS_PER_ROW = 5  # more would mostly repeat what the same rows have said
_LINK_RANGE = 1000, 100_000  # a small set gives all its pairs, and a large one stays quick
_UNEVEN = 2  # below this ratio of class sizes, a uniform draw is fair, and it repeats no link
SPLIT_ROWS = "Links cannot follow a split of the rows: cross-validate them by PairClassifier."
_TURN_OFF = "If -1 is a class, pass unlabelled=None."
_BIN = "Cut a continuous target into bins, as by pandas.qcut(y, 5, labels=False)."
_AT_ODDS = 0.1  # the share of links that contradict y, beyond which they are not just noisy
_FEW_VALUES = 20  # up to so many, fractional labels such as half stars are taken as classes


@dataclass(frozen=True)
class Links:
    """Links of one kind.

    Attributes
    ----------
    pairs : ndarray, shape (m, 2)
    weights : ndarray, shape (m,)
    source : ndarray, shape (m,)
        Each link's position among those that the caller gave.
    n_given : int
        How many the caller gave, which is 0 for links that were drawn.
    """

    pairs: Array
    weights: Array
    source: Array
    n_given: int = 0

    @classmethod
    def drawn(cls, pairs: Array, weights: Array | None = None) -> Self:
        weights = np.ones(len(pairs)) if weights is None else weights
        return cls(pairs, weights, np.arange(len(pairs)))

    def __len__(self) -> int:
        return len(self.pairs)

    @property
    def shares(self) -> Array:
        return self.weights / self.weights.sum()

    @property
    def factors(self) -> Array | None:
        """The weights, scaled to a mean of 1, or None where they are all the same."""
        return len(self) * self.shares if np.ptp(self.weights) else None

    @property
    def effective_count(self) -> float:
        """How many links of equal weight would give as precise a mean (Kish)."""
        return 1 / float(self.shares @ self.shares)

    def take(self, chosen: Array | slice) -> "Links":
        if isinstance(chosen, np.ndarray) and chosen.dtype == bool and chosen.all():
            return self
        pairs, weights, source = (
            select(a, chosen) for a in (self.pairs, self.weights, self.source)
        )
        return Links(pairs, weights, source, self.n_given)

    def touching(self, rows: Array) -> Array:
        """A mask of the links with an end in the mask `rows`."""
        return rows.take(self.pairs[:, 0]) | rows.take(self.pairs[:, 1])

    def times(self, factors: Array) -> "Links":
        return replace(self, weights=self.weights * factors)

    def mixed(self, other: "Links", share: float) -> "Links":
        """Both sets, with `share` of the total weight on the other."""
        weights = np.r_[(1 - share) * self.shares, share * other.shares]
        return Links.drawn(np.r_[self.pairs, other.pairs], weights)

    def as_given(self, values: Array) -> Array | None:
        """One value a link, in the caller's order, with 0 for the links that were left out."""
        return np.bincount(self.source, values, self.n_given) if self.n_given else None


@dataclass(frozen=True)
class Supervision:
    """Both kinds of link, and the class of each row where links were drawn from labels."""

    must: Links
    cannot: Links
    classes: Array | None = None

    @property
    def fewest(self) -> int:
        return min(len(self.must), len(self.cannot))

    @property
    def shortfall(self) -> float:
        """How much the data must stand in for links: from 1 with none to 0 with enough."""
        return max(0.0, 1 - round(self.must.effective_count, 6) / ENOUGH_LINKS) ** 2

    def warn_of_contradictions(self, n_rows: int) -> None:
        if self.must.n_given or self.cannot.n_given:
            warn_of_contradictions(self.must.pairs, self.cannot.pairs, n_rows)

    def linked(self, n_rows: int) -> Array:
        linked = np.zeros(n_rows, dtype=bool)
        linked[self.must.pairs] = linked[self.cannot.pairs] = True
        return linked

    def without(self, dropped: Array) -> "Supervision":
        """Less the links that touch a row of the mask `dropped`."""
        must, cannot = (k.take(~k.touching(dropped)) for k in (self.must, self.cannot))
        return Supervision(must, cannot, self.classes)

    def touching(self, rows: Array) -> "Supervision":
        """The links that `without` leaves out."""
        must, cannot = (k.take(k.touching(rows)) for k in (self.must, self.cannot))
        return Supervision(must, cannot, self.classes)

    def among(self, kept: Array) -> "Supervision":
        """The same links, into ``X[kept]``."""
        if kept.all():
            return self
        position = np.cumsum(kept) - 1
        must, cannot = (replace(k, pairs=position[k.pairs]) for k in (self.must, self.cannot))
        return Supervision(must, cannot, None if self.classes is None else self.classes[kept])

    def differences(self, X: Matrix, *, weighted: bool = False) -> list[Rows]:
        """Of each kind, and if `weighted` each times its factor."""
        rows = link_rows(X, self.must.pairs, self.cannot.pairs)
        return [
            D.scaled(kind.factors) if weighted and kind.factors is not None else D
            for D, kind in zip(rows, (self.must, self.cannot), strict=True)
        ]


def given_links(
    kind: str, pairs: ArrayLike | None, weights: ArrayLike | None, more: Array | None, n_rows: int
) -> Links | None:
    """The caller's links of one kind, checked, and then `more`; or None where there are none."""
    if pairs is None and weights is not None:
        raise InputError(f"{kind}_weights has one weight a link, so it needs {kind}_link too.")
    parts = [] if pairs is None else [as_pairs(pairs, f"{kind}_link", n_rows)]
    if not (parts := parts + ([] if more is None else [more])):
        return None
    links = np.vstack(parts)
    factors = np.ones(len(links))
    if weights is not None:
        factors[: len(parts[0])] = as_weights(weights, f"{kind}_weights", len(parts[0]))
    given = Links(links, factors / factors.max(), np.arange(len(links)), len(links))
    given = given.take(given.weights > 0)
    proper = given.pairs[:, 0] != given.pairs[:, 1]
    return given.take(proper) if proper.any() else given


def as_pairs(pairs: ArrayLike, name: str, n_rows: int) -> Array:
    try:
        return as_links(pairs, name, n_rows)
    except InputError as error:
        if "out of range" in str(error):
            raise InputError(f"{error} {SPLIT_ROWS}") from None
        raise


def warn_if_at_odds(y: ArrayLike, must: Array, cannot: Array, n_rows: int) -> None:
    """Cross-validation splits X and y but not the links, which then contradict y.

    Links of a finer or a coarser grouping than y contradict it in one kind only.
    """
    if not len(must) or not len(cannot):
        return
    try:
        classes = as_classes(y, "y")
    except InputError:  # y is not used, so it may be any target
        return
    if len(classes) != n_rows:
        return
    ends = [classes[pairs] for pairs in (must, cannot)]
    alike = [np.equal(*kind[(kind != UNLABELLED).all(axis=1)].T) for kind in ends]
    if all(map(len, alike)) and min(1 - alike[0].mean(), alike[1].mean()) > _AT_ODDS:
        warn(
            f"The links contradict y: {1 - alike[0].mean():.0%} of the must-links join different "
            f"labels, and {alike[1].mean():.0%} of the cannot-links join equal ones. The fit "
            f"follows the links. Check that they are positions in this X. {SPLIT_ROWS}"
        )


def as_triplets(triplets: ArrayLike, n_rows: int) -> list[Array]:
    """The must-links and the cannot-links that they hold."""
    rows = as_array(to_host(wrapped(triplets, "triplets")), "triplets")
    if rows.ndim != 2 or rows.shape[1] != 3:
        raise InputError(
            f"triplets must be row positions (anchor, near, far), of shape (t, 3), not "
            f"{rows.shape}."
        )
    return [as_links(rows[:, [0, other]], "triplets", n_rows) for other in (1, 2)]


def as_labels(y: ArrayLike, n_rows: int, unlabelled: Hashable) -> Array:
    """The classes of y. By default -1 is unlabelled, with a warning where it looks like a class."""
    classes = as_classes(y, "y", UNLABELLED if unlabelled == "auto" else unlabelled)
    if len(classes) != n_rows:
        raise InputError(f"y has {len(classes)} labels, but X has {n_rows} rows. Give one a row.")
    _check_not_continuous(y, classes)
    n_left_out = np.count_nonzero(classes == UNLABELLED)
    could_be_signs = unlabelled == "auto" and classes.max() == 1 and 0 < n_left_out < n_rows / 2
    if could_be_signs and set(np.ravel(y).tolist()) == {-1, 0, 1}:
        warn(
            f"y holds -1, 0 and 1, and its {n_left_out} rows of -1 are taken as unlabelled. "
            f"{_TURN_OFF} If not, unlabelled=-1 silences this warning."
        )
    return classes


def _check_not_continuous(y: ArrayLike, classes: Array) -> None:
    """A rounded measurement has ties, which would pass for classes that are all equally unlike."""
    labelled = np.flatnonzero(classes != UNLABELLED)
    firsts = labelled[np.unique(classes[labelled], return_index=True)[1]]
    if len(firsts) <= _FEW_VALUES:
        return
    values = np.ravel(to_host(wrapped(y, "y")))[firsts].tolist()
    if any(isinstance(value, float | np.floating) and value % 1 for value in values):
        raise InputError(
            f"y holds {len(values)} different real numbers, but class labels are needed. {_BIN} "
            "If they do name classes, pass them as text."
        )


def supervise(
    n_rows: int,
    must: Links | None,
    cannot: Links | None,
    classes: Array | None,
    n_links: int | None,
    rng: np.random.Generator,
    *,
    balance: bool,
) -> Supervision:
    """Draw each kind of link that is None: from the classes, or else cannot-links at random."""
    if classes is None:
        assert must is not None
        return Supervision(must, cannot or random_links(n_rows, must, rng))
    sizes = np.bincount(classes[classes != UNLABELLED])
    count = int(np.clip(_LINKS_PER_ROW * sizes.sum(), *_LINK_RANGE))
    count = count if n_links is None else as_count(n_links, "n_links")
    n_must = count
    if balance := balance and len(sizes) > 1 and sizes.max() > _UNEVEN * sizes.min():
        # The fit takes the number of must-links as its sample size, so they should seldom repeat.
        n_must = min(count, max(int(sizes @ (sizes - 1)) // 2, len(sizes)))
    same, different = sample_links(classes, n_must, count, balanced=balance, rng=rng)
    if cannot is None and not len(different):
        left_out = f" Rows labelled -1 are unlabelled. {_TURN_OFF}" * (UNLABELLED in classes)
        raise InputError(
            f"y has {len(sizes)} class(es), so it gives no cannot-links. Label rows of at least "
            f"two classes, or pass cannot_link.{left_out}"
        )
    if must is None and not len(same):
        raise InputError(
            f"No two rows of y share a label, so it gives no must-links. {_BIN} Or pass must_link."
        )
    return Supervision(must or Links.drawn(same), cannot or Links.drawn(different), classes)


def random_links(n_rows: int, must: Links, rng: np.random.Generator) -> Links:
    """Random pairs that no chain of must-links joins. Most of them are of different classes."""
    pairs = rng.integers(n_rows, size=(max(len(must), _LINK_RANGE[0]), 2))
    groups = components(n_rows, must.pairs)[pairs]
    apart = groups[:, 0] != groups[:, 1]
    return Links.drawn(np.sort(pairs[apart] if apart.any() else pairs, axis=1))
