"""Solve link problems on a file that is larger than the combined memory limit of two workers.

The same problems are then solved from a memory map of the file, as a check.

    python benchmarks/beyond_memory.py [--rows N] [--links M] [--worker-mb MB] [--folder DIR]
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

from ratioopt import solve
from ratioopt.problems import L21Metric, TraceRatio

FEATURES, CLASSES, RANK, CHUNK_ROWS = 256, 10, 5, 8_000
RUNS = {L21Metric: 1, TraceRatio: 5}  # a run of a few seconds varies too much to count alone


def write_data(path, n_rows, rng):
    """Gaussian classes in features of unequal spread. Row i is in class i % CLASSES."""
    means = rng.standard_normal((CLASSES, FEATURES))
    spreads = rng.uniform(0.5, 3, FEATURES)
    with path.open("wb") as file:
        for start in range(0, n_rows, CHUNK_ROWS):
            classes = np.arange(start, min(start + CHUNK_ROWS, n_rows)) % CLASSES
            (means[classes] + spreads * rng.standard_normal((len(classes), FEATURES))).tofile(file)


def draw_links(n_rows, n_links, rng):
    """Must-links and cannot-links whose ends lie anywhere, so that nearly all cross chunks."""
    first, second = CLASSES * rng.integers(n_rows // CLASSES, size=(2, 2, n_links))
    own = rng.integers(CLASSES, size=(2, n_links))
    other = (own[1] + rng.integers(1, CLASSES, size=n_links)) % CLASSES
    return (
        np.column_stack([first[0] + own[0], second[0] + own[0]]),
        np.column_stack([first[1] + own[1], second[1] + other]),
    )


def read_chunk(path, start):
    flat = np.fromfile(path, count=CHUNK_ROWS * FEATURES, offset=8 * start * FEATURES)
    return flat.reshape(-1, FEATURES)


def open_lazily(path, n_rows):
    starts = range(0, n_rows, CHUNK_ROWS)
    tasks = {("X", i, 0): (partial(read_chunk, path), start) for i, start in enumerate(starts)}
    heights = tuple(min(CHUNK_ROWS, n_rows - start) for start in starts)
    return da.Array(tasks, "X", (heights, (FEATURES,)), dtype=float)


def peak_bytes(dask_worker):
    return max(dask_worker.monitor.quantities["memory"])


def report(storage, X, links):
    """Print a line for each run, and return the median seconds of each problem."""
    times = {kind.__name__: [] for kind in RUNS}
    for kind, count in RUNS.items():
        for _ in range(count):
            began = time.perf_counter()
            result = solve(kind.from_links(X, *links, RANK))
            times[kind.__name__].append(seconds := time.perf_counter() - began)
            print(
                f"{kind.__name__:<12}{storage:<12}ratio {result.ratio:.12f}  "
                f"{result.status.name:<11}{seconds:7.1f} s",
                flush=True,
            )
    return {name: np.median(seconds) for name, seconds in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--links", type=int, default=100_000, help="of each kind")
    parser.add_argument("--worker-mb", type=int, default=400, help="each worker's memory limit")
    parser.add_argument("--folder", help="where the temporary files go")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    n_rows, links = options.rows, draw_links(options.rows, options.links, rng)

    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        path = Path(folder) / "X.bin"
        write_data(path, n_rows, rng)
        print(
            f"X: {n_rows:,} x {FEATURES}, {path.stat().st_size / 1e6:,.0f} MB. "
            f"Links: 2 x {options.links:,}. Rank: {RANK}. Workers: 2 x {options.worker_mb} MB."
        )
        cluster = LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit=f"{options.worker_mb}MB",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its health port: any free one
            local_directory=folder,
        )
        with cluster, Client(cluster) as client:
            workers = set(client.nthreads())
            on_dask = report("Dask", open_lazily(path, n_rows), links)
            peaks = client.run(peak_bytes)
            print(
                f"Highest sampled worker memory: {max(peaks.values()) / 1e6:.0f} MB. "
                f"Workers lost: {len(workers - set(peaks))}."
            )
        mapped = report("memory map", np.memmap(path, float, "r", shape=(n_rows, FEATURES)), links)
        for name, seconds in on_dask.items():
            print(f"{name} takes {seconds / mapped[name]:.1f} times as long on Dask.")


if __name__ == "__main__":
    main()
