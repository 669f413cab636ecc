"""The connected components of a graph that is given by its edges."""

import numpy as np
from scipy import sparse

from ratioopt._core.arrays import Array


def components(n: int, pairs: Array) -> Array:
    """A number for each of n nodes, shared by those that a chain of the (m, 2) `pairs` joins."""
    graph = sparse.coo_array((np.ones(len(pairs)), pairs.T.astype(np.int32)), shape=(n, n))
    return sparse.csgraph.connected_components(graph, directed=False)[1]
