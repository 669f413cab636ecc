"""Tiles kept on a worker's disk. Mapping one costs far less than loading or computing it again."""

import shutil
import tempfile
import threading
import weakref
from functools import cached_property
from typing import IO

import dask
import numpy as np
from distributed import get_worker

from ratioopt._core.arrays import Array

_LEFT_FREE = 0.2  # of the disk, for Dask's own spilling and for others


class TileStore:
    """Some tiles, each from a graph of its own. A store that Dask moves arrives empty."""

    def __init__(self, graphs: dict[object, dict[object, object]]) -> None:
        self._graphs, self._lock = graphs, threading.Lock()
        self._places: dict[object, tuple[np.dtype, int, tuple[int, ...]]] = {}

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return TileStore, (self._graphs,)

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(dir=get_worker().local_directory)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def tile(self, number: int) -> Array:
        key = list(self._graphs)[number]
        with self._lock:
            if place := self._places.get(key):
                return np.asarray(np.memmap(self._file, place[0], "r", *place[1:]))
            tile, disk = (
                dask.get(self._graphs[key], key),
                shutil.disk_usage(get_worker().local_directory),
            )
            # A memory map is on a disk already, and any other kind of tile is about to be refused.
            if type(tile) is np.ndarray and disk.free - tile.nbytes > _LEFT_FREE * disk.total:
                offset = self._file.seek(0, 2)
                tile.tofile(self._file)
                self._places[key] = tile.dtype, offset, tile.shape
            return tile
