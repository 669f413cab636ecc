"""Task graphs on the tiles of a Dask array, by Dask's collection protocol and graph format.

A plain graph costs far less than `dask.delayed`, and lets one task load several tiles in turn.
"""

import math
from collections.abc import Callable
from copy import copy
from functools import cached_property
from itertools import cycle
from typing import Any
from uuid import uuid4

import numpy as np
from dask import config
from dask.base import get_scheduler
from dask.core import get_dependencies, istask
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.optimization import cull
from dask.system import CPU_COUNT

from ratioopt._core.arrays import Array
from ratioopt._core.inputs import Matrix
from ratioopt._rows.kernels import blocks

Key = tuple[str | int, ...]
Task = object  # a key, a value, a tuple of a function and its arguments, or a list of these
Call = tuple[Callable[..., object], *tuple[Task, ...]]
Client = Any  # distributed.Client, which need not be installed

_RESIDENT_SHARE = 0.25  # of the workers' memory, up to which an array is kept there
_MESSAGE_BYTES = 2**22  # Dask warns of graphs above 10 MB
_FAN_IN = 8  # partial sums that one task holds
_TASKS_PER_THREAD = 2  # a task costs the scheduler about as much as a product with its tile
_MOST_TILES_PER_TASK = 32  # so that an interrupted or lost task is short


class Tiles:
    """The tasks that give each tile, for whichever scheduler is current.

    Attributes
    ----------
    reused : bool
        Whether enough passes will follow to repay keeping the tiles on the workers' disks.
    """

    def __init__(self, X: Matrix, *, reused: bool) -> None:
        self._X, self.reused = X, reused
        self._source: _Source | None = None
        self.largest = X.dtype.itemsize * math.prod(map(max, X.chunks))

    def graph(self) -> "Graph":
        get = get_scheduler(collections=[self._X])
        client = getattr(get, "__self__", None)
        client = client if hasattr(client, "scheduler_info") else None
        if self._source is None or self._source.client is not client:
            self._source = _Source(self._X, client)
        return Graph(self._source, self._source.stored if self.reused else {}, get)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_source": None}


class _Source:
    """The optimised graph of X. Where there is room, its tiles are first kept on the workers.

    Attributes
    ----------
    memory : float
        The bytes that each thread may use, or 0 if unknown.
    runs : list of list of int
        The bands that share each task of a pass.
    homes : dict
        The address of the worker that serves each band, where any worker could load it.
    """

    def __init__(self, X: Matrix, client: Client | None) -> None:
        self.client, self.memory, self.threads, held = client, 0.0, CPU_COUNT, {}
        threads = []
        if client:
            from distributed import futures_of

            workers = client.scheduler_info()["workers"].values()
            limits = [(worker["memory_limit"] or 0) / worker["nthreads"] for worker in workers]
            threads = [worker for worker, count in client.nthreads().items() for _ in range(count)]
            self.memory, self.threads = min(limits, default=0), len(threads) or 1
            if X.size * X.dtype.itemsize <= _RESIDENT_SHARE * self.memory * self.threads:
                X = X.persist()  # or every pass would load X, or even send it with the graph
            held = {future.key: future for future in futures_of(X)}  # optimising drops these
        self.keys = X.__dask_keys__()
        self.tasks = {**X.__dask_optimize__(X.__dask_graph__(), self.keys), **held}
        self._loadable = not held and self._is_loadable()
        bands = np.flatnonzero(X.chunks[0]).tolist()
        length = math.ceil(len(bands) / (_TASKS_PER_THREAD * self.threads))
        length = min(length, _MOST_TILES_PER_TASK) if self._loadable else 1
        self.runs = [bands[part] for part in blocks(len(bands), 1, length)]
        homes = zip(self.runs, cycle(threads * self._loadable))
        self.homes = {band: worker for run, worker in homes for band in run}

    def _is_loadable(self) -> bool:
        """Whether each tile is one task on plain values, so that any worker may as well load it."""
        keys = [key for band in self.keys for key in band]
        needs = {need for key in keys for need in get_dependencies(self.tasks, key)}
        is_task = {key: istask(self.tasks[key]) for key in {*keys, *needs}}
        return all(is_task[key] for key in keys) and not any(is_task[key] for key in needs)

    def submit(
        self, function: Callable[[Any], object], value: object, run: list[int] | None
    ) -> Task:
        """Start ``function(value)``, if possible on the worker that serves `run`."""
        assert self.client
        home = self.homes.get(run[0]) if run else None
        return self.client.submit(
            function, value, workers=home, allow_other_workers=bool(home), pure=False
        )

    @cached_property
    def stored(self) -> dict[Key, Task]:
        """Tasks that read the tiles from a store for each run, unless workers may not use disks."""
        if not (self.client and self._loadable and config.get("distributed.worker.memory.spill")):
            return {}
        from ratioopt._rows.dask_store import TileStore

        tasks: dict[Key, Task] = {}
        for run in self.runs:
            keys = [key for i in run for key in self.keys[i]]
            store = TileStore({key: cull(self.tasks, key)[0] for key in keys})
            placed = self.submit(copy, store, run)
            tasks |= {key: (TileStore.tile, placed, number) for number, key in enumerate(keys)}
        return tasks


class Graph:
    """One computation on the tiles."""

    def __init__(self, source: _Source, stored: dict[Key, Task], get: Callable[..., Any]) -> None:
        self._source, self._get, self._homes = source, get, source.homes if stored else {}
        self._placed: dict[Key, str] = {}
        self.memory, self.threads, self.runs = source.memory, source.threads, source.runs
        self._tasks, self._token, self._bytes = source.tasks | stored, uuid4().hex, 0

    def tile(self, i: int, j: int) -> Task:
        """An argument that makes its task load the tile, which is then never held or moved."""
        return self._tasks[self._source.keys[i][j]]

    def add(self, function: Callable[..., object], *arguments: Task, band: int = -1) -> Key:
        """A new task. One that reads tiles names a `band`, and runs where that is stored."""
        label = getattr(function, "func", function).__name__.strip("_")
        key = f"ratioopt-{label}-{self._token}", len(self._tasks)
        self._tasks[key] = function, *arguments
        if band in self._homes:
            self._placed[key] = self._homes[band]
        return key

    def send(self, array: Array, run: list[int] | None = None) -> Task:
        """An argument that stands for `array`. Beyond a few megabytes, arrays travel apart."""
        self._bytes += array.nbytes
        if self._source.client is None or self._bytes <= _MESSAGE_BYTES:
            return array
        # Unlike scattered data, submitted data survive the loss of their worker.
        parts = blocks(len(array), array[:1].nbytes, _MESSAGE_BYTES)
        pieces = [self._source.submit(np.asarray, array[part], run) for part in parts]
        return pieces[0] if len(pieces) == 1 else (np.concatenate, pieces)

    def shared(self, array: Array, run: list[int]) -> Task:
        """What `send` gives, for an array that each band of `run` reads."""
        sent = self.send(array, run)
        return self.add(*sent) if isinstance(sent, tuple) else sent

    def sum(self, keys: list[Key]) -> Key:
        """Add up on the workers, in an order that does not depend on where tasks run."""
        while len(keys) > 1:
            keys = [self.add(sum, keys[part]) for part in blocks(len(keys), 1, _FAN_IN)]
        return keys[0]

    def compute(self, keys: list[Key]) -> list[Any]:
        # A client would hash all the tasks and arrays of a bare dictionary, only to name it.
        places = {"workers": self._placed.get, "allow_other_workers": True}
        layer = MaterializedLayer(cull(self._tasks, keys)[0], places if self._placed else None)
        graph = HighLevelGraph({self._token: layer}, {self._token: set()})
        return list(self._get(graph, keys))
