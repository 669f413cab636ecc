"""Kernel k-means as an optimisation over orthonormal, nonnegative matrices."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ratioopt._core.alignment import Labels
from ratioopt._core.arrays import Array, inner
from ratioopt._core.clock import out_of_time
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import as_choice, as_count, as_matrix, as_weights, check_memory
from ratioopt.admm import Splitting
from ratioopt.forms import Smooth, Subproblem
from ratioopt.problems._builtin import gradient_of_own, relies_on, traceable
from ratioopt.problems._partitions.base import PartitionProblem
from ratioopt.problems._partitions.domain import Partitions
from ratioopt.problems._partitions.exchange import descend
from ratioopt.problems._partitions.kernels import GramKernel, Kernel, as_gram, linear_kernel
from ratioopt.problems._partitions.links import Links
from ratioopt.problems._partitions.partition import Partition
from ratioopt.problems._partitions.relaxations import Relaxation
from ratioopt.problems._partitions.search import EFFORTS, Effort, search
from ratioopt.problems._partitions.seeding import kmeans_plus_plus
from ratioopt.problems._partitions.spectral import Spectrum, round_embedding, spectrum
from ratioopt.registry import problems

_SPECTRAL_CLUSTERS = 32  # with more, the eigenvectors cost more than the search that they start


@problems.register("kernel_kmeans")
class KernelKMeans(PartitionProblem):
    r"""Kernel k-means, as a trace maximised over orthonormal, nonnegative matrices.

    $$\max_G\ \operatorname{tr}(G^\top K G) \quad \text{subject to} \quad
    G^\top G = I, \quad G \ge 0, \quad G G^\top 1 = 1$$

    The feasible $G$, of shape (n, k), are exactly the partitions: $G_{ic} = 1 / \sqrt{|C_c|}$
    where point $i$ is in cluster $C_c$, and 0 elsewhere. The inertia is
    $\operatorname{tr} K$ minus the objective. The denominator is 1.

    Parameters
    ----------
    K : array_like, shape (n, n)
        A symmetric kernel matrix. It need not be positive semidefinite.
    n_clusters : int
        How many clusters to find.
    sample_weight : array_like, shape (n,), optional
        Positive weights $w$. Then $\sqrt{w_i w_j} K_{ij}$ takes the place of $K_{ij}$, and
        $\sqrt w$ that of the vector 1.
    effort : {"low", "medium", "high"}
        How long the default solver searches. Low is a fiftieth of medium, and high eight times it.

    Examples
    --------
    >>> import numpy as np
    >>> from ratioopt import solve
    >>> from ratioopt.problems import KernelKMeans
    >>> X = np.array([[0.0], [1.0], [5.0], [6.0]])
    >>> problem = KernelKMeans(X @ X.T, 2)
    >>> G = solve(problem).x
    >>> problem.labels(G).tolist(), problem.inertia(G)
    ([0, 0, 1, 1], 1.0)
    """

    sense = "max"
    _links: Links | None = None  # their cost is taken off the objective; only `refine` weighs them

    def __init__(
        self,
        K: ArrayLike,
        n_clusters: int,
        *,
        sample_weight: ArrayLike | None = None,
        effort: Effort = "medium",
    ) -> None:
        points = Labels()
        hint = "For features X, pass X @ X.T or use KernelKMeans.from_features."
        gram = as_gram(points.align(K, "K", 0, 1), "K", hint)
        weights = _positive_weights(points, sample_weight, len(gram))
        self._set_up(GramKernel(gram, weights), n_clusters, effort)

    @classmethod
    def from_features(
        cls,
        X: Any,
        n_clusters: int,
        *,
        sample_weight: ArrayLike | None = None,
        effort: Effort = "medium",
    ) -> Self:
        r"""The problem for $K = X X^\top$, in memory that is linear in n.

        A dense X is centred first. That keeps every inertia, and shifts the objective by a constant
        that could otherwise swamp it.

        Parameters
        ----------
        X : array_like or sparse matrix, shape (n, p)
            The data, one sample a row.
        n_clusters : int
            How many clusters to find.
        sample_weight : array_like, shape (n,), optional
            A nonnegative weight for each row.
        effort : {"low", "medium", "high"}
            How long the search goes on, as for `KernelKMeans`.
        """
        points = Labels()
        X = as_matrix(points.align(X, "X", 0), "X")
        if isinstance(X, np.ndarray):
            X = X - X.mean(axis=0, dtype=float)
        weights = _positive_weights(points, sample_weight, X.shape[0])
        return cls._of(linear_kernel(X, weights), n_clusters, effort)

    @classmethod
    def _of(cls, kernel: Kernel, n_clusters: int, effort: Effort) -> Self:
        problem = cls.__new__(cls)
        problem._set_up(kernel, n_clusters, effort)
        return problem

    def _set_up(self, kernel: Kernel, n_clusters: int, effort: Effort) -> None:
        k = as_count(n_clusters, "n_clusters")
        if k > kernel.n:
            raise InputError(f"n_clusters={k} is above the {kernel.n} points. Lower n_clusters.")
        self._kernel, self._effort = kernel, EFFORTS[as_choice(effort, "effort", EFFORTS)]
        self._spectra: dict[int, Spectrum] = {}
        self._declare(domain=Partitions(kernel.weights, k))

    def projector(self, partition: ArrayLike) -> Array:
        """Return F = GG', of shape (n, n), for a partition given as labels, G or F."""
        check_memory(8.0 * self._kernel.n**2, "F", "Use labels or G.")
        G = self.indicator(partition)
        return G @ G.T

    def inertia(self, partition: ArrayLike) -> float:
        """Return the weighted sum of squared distances to the cluster means, in feature space."""
        return Partition.of(self._kernel, self.labels(partition)).inertia

    def numerator(self, G: Array) -> float:
        return traceable(self._objective, lambda G: 2 * self._kernel.times(G), G)

    @gradient_of_own
    def numerator_gradient(self, G: Array) -> Array:
        return 2 * self._kernel.times(G)

    @relies_on()
    def starts(self, rng: np.random.Generator) -> Iterator[Array]:
        """Yield the leading eigenvectors rounded by pivoted QR; above 32 clusters, k-means++."""
        if (k := self.domain.shape[1]) > _SPECTRAL_CLUSTERS:
            yield self._point(kmeans_plus_plus(self._kernel, k, rng))
        else:
            yield self._point(round_embedding(self._spectrum(k).embedding))

    @relies_on()
    def refine(self, x: Array) -> Array:
        """Move single points until no move pays (Hartigan's rule)."""
        partition = Partition.of(self._kernel, x.argmax(axis=1))
        return self._point(descend(partition, self._links).labels)

    @relies_on()
    def search(self, x: Array, rng: np.random.Generator) -> Array:
        """Return the best partition found by relocating whole clusters."""
        return self._last(x, search(self._kernel, x.argmax(axis=1), self._effort, rng))

    @relies_on()
    def bound(self, x: Array) -> float | None:
        """Return the spectral bound: the maximum without the constraint G >= 0."""
        return None if out_of_time() else self._spectrum(self.domain.shape[1]).bound

    @relies_on()
    def split_form(self, subproblem: Subproblem) -> Splitting:
        return self._relaxation().splitting(subproblem.x, self.domain)

    @relies_on()
    def smooth_form(self, subproblem: Subproblem, smoothing: float) -> Smooth:
        return self._relaxation().penalised(subproblem.x, smoothing)

    def _objective(self, G: Array) -> float:
        trace = inner(G, self._kernel.times(G))
        return trace - self._links.cost(G.argmax(axis=1)) if self._links else trace

    def _relaxation(self) -> Relaxation:
        k = min(self.domain.shape[1], _SPECTRAL_CLUSTERS)
        return Relaxation(self._kernel.times, self._kernel.weights, self._spectrum(k).radius)

    def _spectrum(self, k: int) -> Spectrum:
        found = self._spectra.get(k) or spectrum(self._kernel, k)
        if not out_of_time():  # or it may have been cut short
            self._spectra[k] = found
        return found


def _positive_weights(points: Labels, sample_weight: ArrayLike | None, n: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = as_weights(points.align(sample_weight, "sample_weight", 0), "sample_weight", n)
    if not weights.all():
        raise InputError(f"sample_weight is 0 at position {weights.argmin()}. Drop such points.")
    return weights.copy()
