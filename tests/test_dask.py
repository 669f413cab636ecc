"""Data beyond memory: Dask arrays, on the local scheduler and on a cluster, and memory maps."""

import pickle
import subprocess
import sys
from functools import partial
from importlib import import_module
from importlib.metadata import version
from uuid import uuid4

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from packaging.version import Version
from scipy import sparse
from support import equation_6, peak_bytes

from ratioopt import ConvergenceWarning, InputError, SolverMismatchError, explain, solve
from ratioopt._rows import as_points
from ratioopt.estimators import RobustMetricLearner
from ratioopt.problems import L21Metric, TraceRatio
from ratioopt.terms import Residual

da = pytest.importorskip("dask.array")
dask, distributed, psutil = map(pytest.importorskip, ["dask", "distributed", "psutil"])
DaskPoints = pytest.importorskip("ratioopt._rows.dask").DaskPoints
Graph = pytest.importorskip("ratioopt._rows.dask_graph").Graph

BOTH = pytest.mark.parametrize("kind", [L21Metric, TraceRatio])
CHUNKS = {
    "one": -1,
    "rows": (250, -1),
    "columns": (-1, 3),
    "tiles": (333, 5),
    "uneven, some empty": ((0, 1, 700, 0, 299), (6, 0, 2)),
}


def linked_data(n=1000, p=8, m=7000):
    """Four classes, of which row i is in class i % 4, and m links of each kind."""
    rng = np.random.default_rng(0)
    X = 2 * rng.standard_normal((4, p))[np.arange(n) % 4] + rng.standard_normal((n, p))
    first, step = rng.integers(n, size=(2, m)), 4 * rng.integers(1, n // 4, size=(2, m))
    step[1] += rng.integers(1, 4, size=m)
    must, cannot = np.stack([first, (first + step) % n], axis=-1)
    return X, must, cannot


X, MUST, CANNOT = linked_data()
A, B = (X[links[:, 0]] - X[links[:, 1]] for links in (MUST, CANNOT))


def ratio(kind, data, **options):
    result = solve(kind.from_links(data, MUST, CANNOT, 2), **options)
    assert result.converged
    return result.ratio


def close_to(expected, rel=1e-8):
    return pytest.approx(expected, rel=rel, abs=0)


def check_storage(data, dense, index):
    """Compare each operation of the storage with its formula."""
    rng, points = np.random.default_rng(1), as_points(data)
    W, Z = rng.standard_normal((dense.shape[1], 3)), rng.standard_normal((len(dense), 3))
    weights = rng.integers(-2, 3, size=len(index)).astype(float)
    D = dense[index[:, 0]] - (dense[index[:, 1]] if index.shape[1] == 2 else 0)
    assert_allclose(points.times(W), dense @ W, atol=1e-9)
    assert_allclose(points.adjoint(Z), dense.T @ Z, atol=1e-9)
    assert_array_equal(points.gather(index), D)
    assert_allclose(points.squared_norms(index), (D**2).sum(axis=1))
    assert_allclose(points.gram(index, weights, float), D.T @ (weights[:, None] * D), atol=1e-8)


def check_estimator(chunked, data, **options):
    """Compare a fit and a transform of a Dask array with those of the array in memory."""
    y = np.arange(len(data)) % 4
    expected = RobustMetricLearner(2, **options).fit(data, y)
    found = RobustMetricLearner(2, **options).fit(chunked, y)
    assert found.result_.ratio == close_to(expected.result_.ratio)
    assert_array_equal(found.outliers_, expected.outliers_)
    lazy, Z = found.transform(chunked), expected.transform(data)
    assert isinstance(lazy, da.Array)
    assert (lazy.shape, lazy.dtype) == (Z.shape, Z.dtype)
    assert_allclose(lazy.compute(), Z, atol=1e-5 * np.abs(Z).max())


class TestLocalScheduler:
    @pytest.mark.parametrize("chunks", CHUNKS.values(), ids=CHUNKS)
    @pytest.mark.parametrize("ends", [1, 2])
    def test_storage_matches_its_formulas(self, chunks, ends):
        check_storage(da.from_array(X, chunks), X, MUST[:, :ends])

    def test_chunks_wider_than_their_declared_dtype_are_not_rounded(self):
        data = da.from_array(X, (250, -1)).map_blocks(np.copy, dtype=int)
        check_storage(data, X, MUST[:300])

    def test_a_shuffle_in_many_rounds(self, monkeypatch):
        monkeypatch.setattr("ratioopt._rows.dask._BATCH_BYTES", 1)
        monkeypatch.setattr("ratioopt._rows.dask_graph.CPU_COUNT", 2)
        check_storage(da.from_array(X, (90, -1)), X, MUST[:1000])

    @BOTH
    @pytest.mark.parametrize("chunks", CHUNKS.values(), ids=CHUNKS)
    def test_any_chunks(self, kind, chunks):
        assert ratio(kind, da.from_array(X, chunks)) == close_to(ratio(kind, X))

    @pytest.mark.parametrize("second", [B, da.from_array(B, (3000, 4))], ids=["mixed", "both"])
    def test_differences(self, second):
        result = solve(L21Metric(da.from_array(A, (2000, -1)), second, 2))
        assert result.ratio == close_to(solve(L21Metric(A, B, 2)).ratio)

    @BOTH
    @pytest.mark.parametrize(
        "data",
        [(20 * X + 128).clip(0, 255).astype(np.uint8), X > 0, X.astype(np.float32), X + 1e8],
        ids=["uint8", "bool", "float32", "offset"],
    )
    def test_any_real_dtype(self, kind, data):
        clean = data.astype(float) - data[0]
        assert ratio(kind, da.from_array(data, (250, -1))) == close_to(ratio(kind, clean))

    def test_large_float32_data_stay_float32(self):
        data, *links = linked_data(n=70_000, p=64, m=40_000)
        chunked = da.from_array((data + 100).astype(np.float32), (20_000, -1))
        assert as_points(chunked).times(np.eye(64, 2)).dtype == np.float32
        single, double = (solve(L21Metric.from_links(x, *links, 2)).ratio for x in (chunked, data))
        assert single == close_to(double, 1e-4)

    @BOTH
    def test_weights_and_redundant_columns(self, kind):
        data = np.column_stack([X, np.full(len(X), 7.0), X[:, 0] - X[:, 1]])
        weights = np.arange(len(MUST)) % 3
        chunked, whole = (
            kind.from_links(x, MUST, CANNOT, 2, must_weights=weights)
            for x in (da.from_array(data, (250, -1)), data)
        )
        assert chunked.span_dimension == 8
        assert solve(chunked).ratio == close_to(solve(whole).ratio)

    @BOTH
    def test_few_linked_rows(self, kind):
        chunked, whole = (
            solve(kind.from_links(x, MUST[:60], CANNOT[:60], 2), x0=np.eye(8, 2)).ratio
            for x in (da.from_array(X, (250, -1)), X)
        )
        assert chunked == close_to(whole)

    def test_manifold_solver(self):
        chunked = ratio(L21Metric, da.from_array(X, (500, -1)), inner="manifold")
        assert chunked == close_to(ratio(L21Metric, X), 1e-7)

    @pytest.mark.parametrize("chunks", CHUNKS.values(), ids=CHUNKS)
    def test_estimator(self, chunks):
        data = X.copy()
        data[[3, 500]] *= 100
        check_estimator(da.from_array(data, chunks), data)

    @pytest.mark.parametrize("dtype", [np.uint8, np.float32])
    def test_estimator_dtypes(self, dtype):
        data = (20 * X + 128).clip(0, 255).astype(dtype)
        check_estimator(da.from_array(data, (500, -1)), data)

    def test_estimator_without_stages(self):
        check_estimator(da.from_array(X, (500, -1)), X, stages=(), n_links=7000)

    def test_the_callers_chunks_are_unchanged(self):
        chunked = da.from_array(X + 1e3, (250, -1)).persist()
        ratio(L21Metric, chunked)
        assert_array_equal(chunked.compute(), X + 1e3)

    def test_only_a_sample_is_gathered(self, monkeypatch):
        sizes, gather = [], DaskPoints.gather
        monkeypatch.setattr(
            DaskPoints, "gather", lambda self, at: sizes.append(len(at)) or gather(self, at)
        )
        problem = L21Metric(*(da.from_array(D, (2000, -1)) for D in (A, B)), 2)
        solve(problem, x0=np.eye(8, 2))
        assert sum(sizes) == 2  # the largest row of each, for the input check
        solve(problem)
        assert max(sizes) < len(A) / 2

    def test_memory_does_not_grow_with_the_data(self, monkeypatch):
        monkeypatch.setattr("ratioopt._rows.dask_graph.CPU_COUNT", 1)
        data = da.ones((200_000, 100), chunks=(10_000, -1))
        links = np.random.default_rng(0).integers(len(data), size=(100_000, 2))
        with dask.config.set(scheduler="synchronous"):
            points = as_points(data, centre=True)
            _, peak = peak_bytes(lambda: points.gram(links, np.ones(len(links)), float))
        assert peak < data.nbytes / 2


class TestStopping:
    """On a clock that ticks once for each computation, as if each took a second."""

    @pytest.fixture
    def passes(self, monkeypatch):
        calls, compute = [], Graph.compute
        monkeypatch.setattr(Graph, "compute", lambda *both: calls.append(0) or compute(*both))
        monkeypatch.setattr("time.perf_counter", calls.__len__)
        with dask.config.set(scheduler="synchronous"):
            yield calls

    @pytest.mark.parametrize("links", [2000, len(MUST)], ids=["few", "sampled"])
    @pytest.mark.parametrize("limit", [0.5, 9.5])
    def test_max_time(self, passes, links, limit):
        problem = L21Metric.from_links(da.from_array(X, 500), MUST[:links], CANNOT[:links], 2)
        passes.clear()
        with pytest.warns(ConvergenceWarning, match="MAX_TIME"):
            result = solve(problem, max_time=limit)
        assert len(passes) < limit + 12
        assert result.ratio == close_to(equation_6(A[:links], B[:links], result.x))

    def test_an_interrupt_within_a_pass(self, passes, monkeypatch):
        problem, compute = (
            L21Metric.from_links(da.from_array(X, 500), MUST, CANNOT, 2),
            Graph.compute,
        )
        passes.clear()

        def interrupted(*both):
            results = compute(*both)
            if len(passes) == 8:
                raise KeyboardInterrupt
            return results

        monkeypatch.setattr(Graph, "compute", interrupted)
        with pytest.raises(KeyboardInterrupt) as caught:
            solve(problem)
        best = caught.value.result
        assert best.ratio == close_to(equation_6(A, B, best.x))
        assert solve(problem, x0=best.x).ratio == close_to(ratio(L21Metric, X))


@pytest.mark.skipif(Version(version("dask")) < Version("2025.2"), reason="not in Dask itself")
def test_query_planning():
    """Dask reads this setting on import, and its arrays then lack many attributes."""
    code = """
import dask, numpy as np
dask.config.set({"array.query-planning": True})
import dask.array as da
from ratioopt import estimators, links, problems, solve
X, y = np.random.default_rng(0).normal(size=(300, 4)), np.arange(300) % 2
X[:, 0] += 4 * y
few, results = links.sample_links(y, 30, 30, rng=0), []
for data in X, (2 * da.from_array(X, (100, 3)))[:, :4] / 2:
    ratio = solve(problems.TraceRatio.from_links(data, *few, 1)).ratio
    (Z,) = dask.compute(estimators.RobustMetricLearner(1).fit_transform(data, y))
    results.append([ratio, *Z[:, 0]])
np.testing.assert_allclose(*results, atol=1e-6)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


class TestRefusals:
    @pytest.mark.parametrize("chunks", CHUNKS.values(), ids=CHUNKS)
    @pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
    def test_the_first_bad_entry_is_located(self, chunks, value, word):
        data = X.copy()
        data[777, 7] = data[778, 0] = value
        with pytest.raises(InputError, match=f"X contains {word} at row 777, column 7"):
            L21Metric.from_links(da.from_array(data, chunks), MUST, CANNOT, 2)

    def test_magnitudes_are_judged_on_the_whole_array(self):
        with pytest.raises(InputError, match="Rescale"):
            L21Metric(da.from_array(1e-80 * A, (2000, -1)), B, 2)
        L21Metric(da.from_array(np.vstack([1e-80 * A, A]), (2000, -1)), B, 2)

    def test_unknown_chunk_sizes(self):
        data = da.from_array(A, (2000, -1))
        with pytest.raises(InputError, match="compute_chunk_sizes"):
            L21Metric(data[data[:, 0] > 0], B, 2)

    @pytest.mark.parametrize("convert", [sparse.csr_array, np.ma.masked_invalid])
    def test_foreign_chunks(self, convert):
        with pytest.raises(InputError, match="plain NumPy arrays"):
            L21Metric(da.from_array(A, (2000, -1)).map_blocks(convert), B, 2)

    @pytest.mark.parametrize("links", [100, len(MUST)])
    def test_admm_refuses_before_it_starts(self, links):
        problem = L21Metric.from_links(da.from_array(X, 500), MUST[:links], CANNOT[:links], 2)
        calls = []
        with pytest.raises(SolverMismatchError, match=r"would gather.*fit:.*reweighted"):
            solve(problem, inner="admm", callback=calls.append)
        assert not calls
        assert "admm" not in explain(problem).fitting

    def test_scatter_matrices_are_computed_unless_they_are_large(self):
        lazy = TraceRatio(da.from_array(A.T @ A), da.from_array(B.T @ B), 2)
        assert solve(lazy).ratio == solve(TraceRatio(A.T @ A, B.T @ B, 2)).ratio
        with pytest.raises(InputError, match=r"Pass A.compute\(\)"):
            TraceRatio(da.eye(5000), da.eye(5000), 2)

    def test_places_are_the_callers_when_few_rows_are_linked(self):
        data = X.copy()
        data[777, 7] = np.nan
        with pytest.raises(InputError, match="X contains NaN at row 777, column 7"):
            L21Metric.from_links(da.from_array(data, 250), [[0, 777]], [[0, 1]], 1)

    def test_the_bad_argument_is_named(self):
        with pytest.raises(InputError, match=r"^B contains NaN"):
            L21Metric(A, da.from_array(B) * np.nan, 2)

    def test_unknown_chunk_sizes_with_links(self):
        data = da.from_array(X, (250, -1))
        with pytest.raises(InputError, match=r"X\.compute_chunk_sizes"):
            L21Metric.from_links(data[data[:, 0] > -99], MUST, CANNOT, 2)

    def test_no_map_gathers_the_array(self):
        with pytest.raises(InputError, match="would gather"):
            Residual(da.from_array(X))(np.eye(8, 2))

    def test_a_large_gather(self):
        points = as_points(da.ones((10**6, 10), chunks=(10**5, -1)))
        with pytest.raises(InputError, match="would gather 1,000,000 rows"):
            points.gather(np.arange(10**6)[:, None])


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    # A worker that takes over another's task must load its chunks anew, which one test counts.
    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            memory_limit="2GB",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its health port: any free one
            local_directory=str(tmp_path_factory.mktemp("workers")),
        ) as cluster,
    ):
        yield cluster


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster, timeout=120) as client:
        client.wait_for_workers(2, timeout=120)
        yield client


def on_a_worker(chunk):
    distributed.get_worker()  # raises anywhere else
    return chunk


def spread_out(data, chunks):
    """A Dask array whose chunks only a worker can compute."""
    return da.from_array(data, chunks).map_blocks(on_a_worker, meta=data[:0, :0])


class TestCluster:
    @BOTH
    def test_links(self, client, kind):
        assert ratio(kind, spread_out(X, (250, -1))) == close_to(ratio(kind, X))

    def test_estimator(self, client):
        check_estimator(spread_out(X, (500, -1)), X)

    def test_persisted_differences(self, client):
        problem = L21Metric(*(spread_out(D, (3500, -1)).persist() for D in (A, B)), 2)
        assert solve(problem).ratio == close_to(solve(L21Metric(A, B, 2)).ratio)

    def test_an_array_derived_from_a_persisted_one_and_too_large_to_keep(self, client, monkeypatch):
        monkeypatch.setattr("ratioopt._rows.dask_graph._RESIDENT_SHARE", 0)
        check_storage(2 * spread_out(X, (500, 5)).persist(), 2 * X, MUST)

    @pytest.mark.parametrize("disks", [True, False])
    def test_chunks_too_large_to_keep_are_read_from_the_workers_disks(
        self, client, monkeypatch, tmp_path, disks
    ):
        monkeypatch.setattr("ratioopt._rows.dask_graph._RESIDENT_SHARE", 0)
        client.run(lambda: setattr(import_module("ratioopt._rows.dask_store"), "_LEFT_FREE", 0))
        X.tofile(path := tmp_path / "X.bin")
        read = partial(np.fromfile, path, float, 125 * 8, "")
        tasks = {
            ("X", i, 0): (np.reshape, (partial(read, offset=8000 * i),), (125, 8)) for i in range(8)
        }
        chunked = da.Array(tasks, "X", ((125,) * 8, (8,)), dtype=float)
        with dask.config.set({"distributed.worker.memory.spill": disks and 0.7}):
            points = as_points(chunked)
            assert_allclose(points.times(np.eye(8)), X)
            (0 * X).tofile(path)
            assert_allclose(points.times(np.eye(8)), disks * X)
            assert_allclose(points.gather(MUST), disks * A)

    def test_a_shuffle_loads_each_stored_chunk_once(self, client, monkeypatch, tmp_path):
        monkeypatch.setattr("ratioopt._rows.dask_graph._RESIDENT_SHARE", 0)
        monkeypatch.setattr("ratioopt._rows.dask._BATCH_SHARE", 0)
        monkeypatch.setattr("ratioopt._rows.dask._BATCH_BYTES", 1)
        client.run(lambda: setattr(import_module("ratioopt._rows.dask_store"), "_LEFT_FREE", 0))

        def load(chunk):
            (tmp_path / uuid4().hex).touch()
            return chunk

        tasks = {("Y", i, 0): (partial(load, chunk),) for i, chunk in enumerate(np.split(X, 8))}
        points = as_points(da.Array(tasks, "Y", ((125,) * 8, (8,)), dtype=float))
        for links in np.split(np.arange(360), 3):
            assert_array_equal(points.gather(MUST[links]), A[links])
        assert len(list(tmp_path.iterdir())) == 8

    def test_large_factors_travel_without_a_warning(self, client):
        Z = np.random.default_rng(0).standard_normal((400_000, 4))
        points = as_points(da.ones((len(Z), 2), chunks=(350_000, -1)))
        assert_allclose(points.adjoint(Z), [Z.sum(axis=0)] * 2)

    def test_a_problem_outlives_its_client(self, cluster):
        with distributed.Client(cluster, timeout=120):
            problem = L21Metric.from_links(da.from_array(X, (250, -1)), MUST, CANNOT, 2)
            copy = pickle.loads(pickle.dumps(problem))
        assert solve(problem).ratio == solve(copy).ratio == close_to(ratio(L21Metric, X))

    def test_a_worker_is_killed_in_mid_solve(self, cluster, client):
        data, start = spread_out(X, (250, -1)).persist(), np.eye(8, 2)
        distributed.wait(data)
        held = client.has_what()
        victim = max(held, key=lambda address: len(held[address]))
        (nanny,) = (n for n in cluster.workers.values() if n.worker_address == victim)
        process, iterations = psutil.Process(nanny.pid), []

        def kill_once(result):
            iterations.append(result.ratio)
            if len(iterations) == 1:
                process.kill()

        # With x0 no sample is drawn, so every iteration reads the lost chunks.
        found = ratio(L21Metric, data, x0=start, callback=kill_once)
        assert victim not in client.nthreads()
        assert found < iterations[0]
        assert found == close_to(ratio(L21Metric, X, x0=start))
        client.wait_for_workers(2, timeout=120)  # let the restart end before the cluster closes


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    """A read-only memory map of 256 MB, and links that reach most of its rows."""
    path = tmp_path_factory.mktemp("mapped") / "X.npy"
    data, *links = linked_data(n=320_000, p=100, m=100_000)
    np.save(path, data)
    yield np.load(path, mmap_mode="r"), *links
    path.unlink()


@BOTH
def test_a_memory_map_is_read_in_blocks(kind, mapped):
    results = []
    _, peak = peak_bytes(lambda: results.append(solve(kind.from_links(*mapped, 2))))
    assert results[0].converged
    assert peak < mapped[0].nbytes / 4
