"""The normalised cut of a graph, over the same partitions as kernel k-means."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ratioopt._core.alignment import Labels
from ratioopt._core.arrays import Array
from ratioopt._core.clock import out_of_time
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import as_count, as_matrix, require_in_memory
from ratioopt.admm import Splitting
from ratioopt.forms import Smooth, Subproblem
from ratioopt.problems._builtin import relies_on
from ratioopt.problems._graphs.graph import Graph
from ratioopt.problems._graphs.moves import descend
from ratioopt.problems._graphs.search import search
from ratioopt.problems._graphs.spectral import Spectrum, spectrum
from ratioopt.problems._partitions.base import PartitionProblem
from ratioopt.problems._partitions.domain import Partitions
from ratioopt.problems._partitions.partition import in_order_of_appearance
from ratioopt.problems._partitions.relaxations import Relaxation
from ratioopt.problems._partitions.spectral import round_embedding
from ratioopt.registry import problems


@problems.register("normalised_cut")
class NormalisedCut(PartitionProblem):
    r"""Part a graph's nodes into clusters that few edges leave (Shi and Malik).

    $$\min_{C_1, \dots, C_k}\ \sum_c \frac{\operatorname{cut}(C_c)}{\operatorname{vol}(C_c)}$$

    The cut is the weight of the edges that leave a cluster, and the volume is the sum of its
    nodes' degrees $d_i = \sum_j A_{ij}$. The variable $G$, of shape (n, k), is that of
    `KernelKMeans` with the degrees as weights, and `labels` reads it. The sum is the numerator,
    and the denominator is 1.

    Parameters
    ----------
    graph : array_like or sparse matrix, shape (n, n)
        Nonnegative edge weights $A$, larger for nodes that are more alike. An unsymmetric matrix
        stands for $(A + A^\top) / 2$. A self-loop adds to the volume and is never cut. A node
        without edges changes no term: it gets the label 0, and is never a cluster of its own.
    n_clusters : int
        How many clusters to find.

    Examples
    --------
    >>> from ratioopt import solve
    >>> from ratioopt.problems import NormalisedCut
    >>> problem = NormalisedCut([[0, 4, 0, 0], [4, 0, 2, 0], [0, 2, 0, 4], [0, 0, 4, 0]], 2)
    >>> result = solve(problem)
    >>> problem.labels(result.x).tolist(), round(result.ratio, 6)
    ([0, 0, 1, 1], 0.4)
    """

    def __init__(self, graph: ArrayLike | sparse.sparray, n_clusters: int) -> None:
        k, A = as_count(n_clusters, "n_clusters"), _as_adjacency(graph)
        degrees = A.sum(axis=1)
        self._nodes = np.flatnonzero(degrees)
        if k > len(self._nodes):
            raise InputError(
                f"n_clusters={k} is above the {len(self._nodes)} nodes that have an edge. "
                "Lower n_clusters."
            )
        self._declare(domain=Partitions(degrees, k))
        A = sparse.coo_array(A[self._nodes][:, self._nodes] / degrees.max())
        self._graph = Graph(A.row, A.col, A.data, degrees[self._nodes] / degrees.max())
        self._components = sparse.csgraph.connected_components(self._graph.edges, directed=False)[1]
        self._cached: Spectrum | None = None

    def numerator(self, G: Array) -> float:
        return self._graph.normalised_cut(self._read(G))

    @relies_on()
    def starts(self, rng: np.random.Generator) -> Iterator[Array]:
        """Yield whole components if there are enough, else the rounded least eigenvectors."""
        if self._is_cut_free():
            volumes = np.bincount(self._components, self._graph.volumes)
            ranks = np.argsort(np.argsort(-volumes, kind="stable"))
            yield self._point((ranks % self.domain.shape[1])[self._components])
        else:
            yield self._point(round_embedding(self._spectrum().vectors[:, : self.domain.shape[1]]))

    @relies_on()
    def refine(self, x: Array) -> Array:
        """Move single nodes on the clusters' borders until no such move pays."""
        return self._point(descend(self._graph, self._read(x)))

    @relies_on()
    def search(self, x: Array, rng: np.random.Generator) -> Array:
        """Return the best partition found by moving groups of nodes, from several roundings."""
        if self._is_cut_free():
            return next(self.starts(rng))
        return self._last(x, search(self._graph, self._read(x), self._spectrum().vectors, rng))

    @relies_on()
    def bound(self, x: Array) -> float:
        """Return the sum of the Laplacian's k least eigenvalues; above 500 nodes, 0."""
        return 0.0 if self._is_cut_free() or out_of_time() else self._spectrum().bound

    @relies_on()
    def split_form(self, subproblem: Subproblem) -> Splitting:
        return self._relaxation().splitting(subproblem.x, self.domain)

    @relies_on()
    def smooth_form(self, subproblem: Subproblem, smoothing: float) -> Smooth:
        return self._relaxation().penalised(subproblem.x, smoothing)

    def _is_cut_free(self) -> bool:
        return bool(self._components.max() + 1 >= self.domain.shape[1])

    def _relaxation(self) -> Relaxation:
        laplacian, nodes = self._graph.laplacian(), self._nodes

        def times(G: Array) -> Array:
            product = np.zeros_like(G)
            product[nodes] = G[nodes] - laplacian @ G[nodes]
            return product

        return Relaxation(times, self.domain.weights, 1.0)

    def _spectrum(self) -> Spectrum:
        found = self._cached or spectrum(self._graph, self.domain.shape[1])
        if not out_of_time():  # or it may have been cut short
            self._cached = found
        return found

    def _read(self, G: Array) -> Array:
        return G.argmax(axis=1)[self._nodes]

    def _point(self, labels: Array) -> Array:
        everywhere = np.zeros(self.domain.shape[0], dtype=np.intp)
        everywhere[self._nodes] = in_order_of_appearance(labels)
        return self.domain.indicator(everywhere)


def _as_adjacency(graph: ArrayLike | sparse.sparray) -> sparse.csr_array:
    require_in_memory(graph, "graph")
    if hasattr(graph, "adjacency"):
        raise InputError("graph must be a matrix. Pass networkx.to_scipy_sparse_array(graph).")
    A = as_matrix(Labels().align(graph, "graph", 0, 1), "graph")
    if A.shape[0] != A.shape[1]:
        raise InputError(
            f"graph must be a square matrix of edge weights, but has shape {A.shape}. For "
            "features X, pass sklearn.neighbors.kneighbors_graph(X, 10)."
        )
    A = sparse.csr_array(A.astype(float))
    if A.min() < 0:
        row, column = divmod(int(A.argmin()), A.shape[0])
        raise InputError(
            f"graph has the negative weight {A.min():g} at row {row}, column {column}. Pass "
            "similarities, and not a Laplacian or signed correlations."
        )
    return (A + A.T) / 2
