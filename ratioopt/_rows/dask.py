"""Points held in a Dask array. The tiles stay where they are, and each pass is one small graph.

A *tile* is one chunk, and a *band* is the tiles that share rows. Nothing is rechunked.
"""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import chain, pairwise

import numpy as np
from numpy.typing import DTypeLike

from ratioopt._core.arrays import Array
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import Matrix, check_finite
from ratioopt._rows.dask_graph import Call, Graph, Key, Task, Tiles
from ratioopt._rows.kernels import CACHED, Gather, blocks, gram_of, squared_norms_of
from ratioopt._rows.points import SURVEYED_ROWS, Points, rounding_of, working_form

Batch = tuple[Array, Key]  # positions in an index, and the task that serves them

_BATCH_BYTES = 2**24  # the least that a task collects from other bands
_BATCH_SHARE = 1 / 6  # of a thread's memory, which also holds pieces of other batches
_ROUNDS = 8  # batches for each thread in one graph, since workers idle while a graph is sent
# On a worker's one thread, BLAS multiplies blocks this small by a thin matrix at twice the speed.
_THIN_ENTRIES, _THIN_ROWS = 2**16, 256
_GRAM_ROWS = 2048  # few enough to stay in the cache between gathering and multiplying
_SAMPLE_ENTRIES = 2**22  # the most that `gather` returns ...
_SAMPLE_ROWS_PER_FEATURE = 8  # ... unless that is too few to estimate a scatter matrix


class DaskPoints(Points):
    """A Dask array in any chunks, computed by whichever scheduler is current.

    `reused` says that enough passes will follow to repay keeping the tiles on the workers' disks.
    """

    local = False
    offset: Array

    def __init__(
        self, X: Matrix, *, centre: bool = False, name: str = "X", reused: bool = True
    ) -> None:
        self.X, self.shape, self.dtype, self.rounding = X, X.shape, float, rounding_of(X)
        self._columns = _extents(X.chunks[1])
        self._edges, self._tiles = np.cumsum([0, *X.chunks[0]]), Tiles(X, reused=reused)
        self._check(name)
        self.offset, self.spread = self._survey(centre)
        self.dtype, self._centre = working_form(X, self.offset, self.spread)

    def times(self, W: Array) -> Array:
        graph, W = self._tiles.graph(), W.astype(self.dtype, copy=False)
        factors = {j: graph.send(W[part]) for j, part in self._columns.items()}
        centres = self._centres(graph)

        def product(run: list[int], j: int) -> Key:
            parts = [(_times, graph.tile(i, j), centres[j], factors[j]) for i in run]
            return graph.add(np.concatenate, parts, band=run[0])

        sums = [graph.sum([product(run, j) for j in factors]) for run in graph.runs]
        return np.concatenate(graph.compute(sums))

    def adjoint(self, Z: Array) -> Array:
        graph, Z = self._tiles.graph(), Z.astype(self.dtype, copy=False)
        centres = self._centres(graph)
        columns: dict[int, list[Key]] = {j: [] for j in centres}
        for run in graph.runs:
            edges = self._edges[run[0] : run[-1] + 2]
            factor = graph.shared(Z[edges[0] : edges[-1]], run)
            for j, centre in centres.items():
                starts = {i: self._edges[i] - edges[0] for i in run}
                parts = [(_adjoint, graph.tile(i, j), centre, factor, starts[i]) for i in run]
                columns[j].append(graph.add(sum, parts, band=run[0]))
        return np.concatenate(graph.compute([graph.sum(keys) for keys in columns.values()]))

    def gather(self, index: Array) -> Array:
        m, p = len(index), self.shape[1]
        if m > max(_SAMPLE_ENTRIES // p, _SAMPLE_ROWS_PER_FEATURE * p):
            raise InputError(
                f"This would gather {m:,} rows of a Dask array in one process. Use penalties on "
                "row norms, such as L21, or call compute() on the array first."
            )
        gather = partial(_gather, dtype=self.dtype)
        return self._per_row(gather, index, np.empty((m, p), self.dtype))

    def squared_norms(self, index: Array) -> Array:
        return self._per_row(_squared_norms, _low_first(index), np.empty(len(index)))

    def gram(self, index: Array, weights: Array, dtype: DTypeLike) -> Array:
        total, gram = np.zeros((self.shape[1],) * 2), partial(_gram, dtype=dtype)
        index, weights = _low_first(index[weights != 0]), weights[weights != 0]
        for graph, batches in self._batches(gram, index, weights, rounded=dtype == np.float32):
            total += graph.compute([graph.sum([key for _, key in batches])])[0]
        return total

    def _per_row(self, function: Callable[..., Array], index: Array, out: Array) -> Array:
        for graph, batches in self._batches(function, index):
            places, keys = zip(*batches, strict=True)
            for at, part in zip(places, graph.compute([*keys]), strict=True):
                out[at] = part
        return out

    def _batches(
        self, function: Callable[..., Array], index: Array, *per_link: Array, rounded: bool = False
    ) -> Iterator[tuple[Graph, list[Batch]]]:
        """Graphs that bring the ends of links together for ``function(pieces, index, *per_link)``.

        Links within a tile are served in place, unless batches must read the tiles anyway. Each
        thread has one batch at a time, so that they fit in memory however many links there are.
        The pieces may be `rounded` to float32.
        """

        def serve(at: Array, *rows: Task, band: int = -1) -> Batch:
            rest = (graph.send(each[at]) for each in per_link)
            return at, graph.add(function, *rows, *rest, band=band)

        bands = np.searchsorted(self._edges, index, side="right") - 1
        graph, batches = self._tiles.graph(), []
        in_place = (bands[:, 0] == bands[:, -1]) & (len(self._columns) == 1)
        in_place &= in_place.mean() > 1 / 2 if in_place.size else False
        (j, *_), within = self._columns, np.flatnonzero(in_place)
        for i, members in _groups(bands[within, 0]):
            at = within[members]
            rows = graph.send(index[at] - self._edges[i])
            batches.append(serve(at, [graph.tile(i, j)], rows, band=i))

        across = np.flatnonzero(~in_place)
        if across.size:
            across = across[np.argsort(_z_order(bands[across]), kind="stable")]
            rounded &= self.X.dtype == np.float64
            link_bytes = 2 * self.shape[1] * (4 if rounded else self.X.dtype.itemsize)
            room = max(_BATCH_BYTES, self._tiles.largest, int(_BATCH_SHARE * graph.memory))
            count = -(-len(across) * link_bytes // room)
            count += -count % graph.threads if count > graph.threads else 0  # no thread sits out
            for number, at in enumerate(np.array_split(across, min(count, len(across)))):
                if number and number % (_ROUNDS * graph.threads) == 0:
                    yield graph, batches
                    graph, batches = self._tiles.graph(), []
                after = batches[-graph.threads][1] if len(batches) >= graph.threads else None
                batches.append(serve(at, *self._collect(graph, index[at], rounded, after)))
        if batches:
            yield graph, batches

    def _collect(
        self, graph: Graph, index: Array, rounded: bool = False, after: Key | None = None
    ) -> tuple[Task, Task]:
        """A task's arguments: the rows that `index` names in pieces, and the index into those.

        The pieces are not picked until the task `after` has ended.
        """
        rows, positions = np.unique(index, return_inverse=True)
        starts, positions = np.searchsorted(rows, self._edges).tolist(), positions.astype(np.int32)
        chosen = {
            i: graph.send(rows[start:stop] - self._edges[i])
            for i, (start, stop) in enumerate(pairwise(starts))
            if start < stop
        }

        def piece(run: list[int], j: int) -> Key:
            # The tiles fill one array in turn. Fresh memory for each costs more than the copying.
            first, part = starts[run[0]], self._columns[j]
            shape = starts[run[-1] + 1] - first, part.stop - part.start
            origin, dtype = (self.offset[part], np.float32) if rounded else (None, self.X.dtype)
            task: Call = partial(_empty, shape, dtype), after
            for i in run:
                task = _pick, task, starts[i] - first, graph.tile(i, j), chosen[i], origin
            return graph.add(*task, band=run[0])

        runs = ([i for i in run if i in chosen] for run in graph.runs)
        pieces = [[piece(run, j) for j in self._columns] for run in runs if run]
        joined = [(np.hstack, parts) if len(parts) > 1 else parts[0] for parts in pieces]
        return joined, graph.send(positions.reshape(index.shape))

    def _check(self, name: str) -> None:
        """Find the worst row on the workers, and let the input layer judge that one."""
        graph = self._tiles.graph()
        groups = [[(i, j) for i in run] for run in graph.runs for j in self._columns]
        tasks = [
            graph.add(list, [(_peak, graph.tile(*at)) for at in group], band=group[0][0])
            for group in groups
        ]
        tiles, peaks = chain(*groups), [*chain(*graph.compute(tasks))]
        if None in peaks:
            raise InputError(
                f"The chunks of {name} must be plain NumPy arrays, not sparse or masked ones. "
                "Convert them with map_blocks."
            )
        _, row = min(
            (-size, self._edges[i] + row) for (i, _), (size, row) in zip(tiles, peaks, strict=True)
        )
        check_finite(self.gather(np.array([[row]])), name, first_row=row)

    def _survey(self, centre: bool) -> tuple[Array, float]:
        """The middle of a few rows, or the origin, and their largest deviation from it."""
        (n, p), graph = self.shape, self._tiles.graph()
        count = np.clip(_BATCH_BYTES // (8 * p), 3, SURVEYED_ROWS + 1)
        rows, _ = self._collect(graph, np.linspace(0, n - 1, count, dtype=int))
        return graph.compute([graph.add(_middle_and_spread, (np.vstack, rows), centre)])[0]

    def _centres(self, graph: Graph) -> dict[int, Task]:
        centre = self._centre
        return {
            j: None if centre is None else graph.send(centre[part])
            for j, part in self._columns.items()
        }


def rows_of(X: Matrix, rows: Array) -> Matrix:
    """``X[rows]`` for ascending rows. Dask's own indexing fails under its query planning."""
    edges = np.cumsum([0, *X.chunks[0]])
    parts = np.split(rows, np.searchsorted(rows, edges[1:-1]))
    pick = partial(_pick_in_band, [part - edge for part, edge in zip(parts, edges, strict=False)])
    chunks = tuple(map(len, parts)), X.chunks[1]
    return X.map_blocks(pick, chunks=chunks, meta=np.empty((0, 0), X.dtype))


def _extents(sizes: tuple[int, ...]) -> dict[int, slice]:
    """The range of each chunk along one axis. Filtering leaves empty ones, which are dropped."""
    edges = pairwise(np.cumsum([0, *sizes]).tolist())
    return {i: slice(start, stop) for i, (start, stop) in enumerate(edges) if start < stop}


def _groups(labels: Array) -> Iterator[tuple[int, Array]]:
    """Each label that occurs, with its positions."""
    order = np.argsort(labels, kind="stable")
    values, starts = np.unique(labels[order], return_index=True)
    return zip(values.tolist(), np.split(order, starts)[1:], strict=True)


def _low_first(index: Array) -> Array:
    """The links with the lower end first, so that a block of them takes each end from one piece."""
    return index if index.shape[1] == 1 else np.c_[np.minimum(*index.T), np.maximum(*index.T)]


def _z_order(bands: Array) -> Array:
    """Interleave the bits of each pair, so that links close in this order share few bands."""
    low, high = bands.min(axis=1), bands.max(axis=1)
    code = np.zeros_like(low)
    for bit in range(int(high.max()).bit_length()):
        code |= ((low >> bit & 1) << 1 | high >> bit & 1) << 2 * bit
    return code


# The tasks. They convert a few rows at a time, so that none needs a second copy of its tile.


def _peak(tile: object) -> tuple[float, int] | None:
    """The largest magnitude, with NaN as infinite, and its first row. None for a foreign tile."""
    if not isinstance(tile, np.ndarray) or np.ma.isMaskedArray(tile):
        return None
    sizes = np.maximum(tile.max(axis=1).astype(float), -tile.min(axis=1).astype(float))
    sizes[np.isnan(sizes)] = np.inf
    return float(sizes.max()), int(sizes.argmax())


def _middle_and_spread(rows: Array, centre: bool) -> tuple[Array, float]:
    middle = np.median(rows.astype(float), axis=0) if centre else np.zeros(rows.shape[1])
    return middle, np.abs(rows - middle).max()


def _centred(tile: Array, centre: Array | None, dtype: DTypeLike) -> Iterator[tuple[slice, Array]]:
    n, p = tile.shape
    for part in blocks(n, p, max(_THIN_ENTRIES, _THIN_ROWS * p)):
        block = tile[part].astype(dtype, copy=False)
        yield part, block if centre is None else block - centre


def _times(tile: Array, centre: Array | None, W: Array) -> Array:
    return np.concatenate([block @ W for _, block in _centred(tile, centre, W.dtype)])


def _adjoint(tile: Array, centre: Array | None, Z: Array, start: int) -> Array:
    total, Z = np.zeros((Z.shape[1], tile.shape[1])), Z[start : start + len(tile)]
    for part, block in _centred(tile, centre, Z.dtype):
        total += Z[part].T @ block
    return total.T


def _empty(shape: tuple[int, int], dtype: DTypeLike, _waited_for: object) -> Array:
    return np.empty(shape, dtype)


def _pick(out: Array, start: int, tile: Array, rows: Array, origin: Array | None) -> Array:
    """`out`, with the rows, less any origin, written from `start` on."""
    if origin is None:  # a tile may be of a wider dtype than its array declares
        out = out.astype(np.result_type(out, tile), copy=False)
    place = out[start : start + len(rows)]
    if origin is not None:
        np.subtract(tile[rows], origin, out=place)
    else:
        _copy_rows(tile, rows, place)
    return out


def _copy_rows(X: Array, rows: Array, out: Array) -> None:
    if X.flags.c_contiguous and X.dtype == out.dtype:
        X.take(rows, axis=0, out=out, mode="clip")  # the default mode goes through a copy
    else:
        out[:] = X[rows]


def _pick_in_band(rows: list[Array], tile: Array, block_id: tuple[int, int] = (0, 0)) -> Array:
    return tile[rows[block_id[0]]]


def _reader(pieces: list[Array], most: int, dtype: DTypeLike = float) -> Gather:
    """`gather_from` on ``np.vstack(pieces)``, for `most` links at a time. Each call overwrites.

    Dask makes its workers hand freed memory back at once, so that new arrays cost page faults.
    """
    starts, ends = np.cumsum([0, *map(len, pieces)]), np.empty((2, most, pieces[0].shape[1]), dtype)

    def gather(index: Array) -> Array:
        for rows, out in zip(index.T, ends, strict=False):
            owners = np.searchsorted(starts, rows, side="right") - 1
            if (owners == (k := owners[0])).all():
                _copy_rows(pieces[k], rows - starts[k], out[: len(rows)])
                continue
            for k, at in _groups(owners):
                out[at] = pieces[k][rows[at] - starts[k]]
        first, second = ends[:, : len(index)]
        return np.subtract(first, second, out=first) if index.shape[1] == 2 else first

    return gather


def _gather(pieces: list[Array], index: Array, dtype: DTypeLike) -> Array:
    return _reader(pieces, len(index), dtype)(index).copy()


def _squared_norms(pieces: list[Array], index: Array) -> Array:
    width = pieces[0].shape[1]
    return squared_norms_of(_reader(pieces, max(1, CACHED // width)), width, index)


def _gram(pieces: list[Array], index: Array, weights: Array, dtype: DTypeLike) -> Array:
    width = pieces[0].shape[1]
    most = min(len(index), max(_THIN_ENTRIES // width, _GRAM_ROWS))
    gather, parts = _reader(pieces, most), blocks(len(index), 1, most)
    return reduce(np.add, (gram_of(gather, width, index[at], weights[at], dtype) for at in parts))
