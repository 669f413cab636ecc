"""The benchmarks. Each yields lines of figures. Our times include building the problem."""

import compileall
import subprocess
import sys
import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import scipy.linalg
from scipy import sparse
from scipy.optimize import linprog
from scipy.sparse.linalg import aslinearoperator
from scipy.stats import gmean
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.neighbors import NeighborhoodComponentsAnalysis
from sklearn.preprocessing import scale

import ratioopt
from benchmarks.speed.measure import (
    cpu_timed,
    hand_written_loop,
    peak_bytes,
    pymanopt_seconds,
    seconds_to,
    timed,
)
from ratioopt import solve
from ratioopt.datasets import load
from ratioopt.domains import Stiefel
from ratioopt.estimators import RobustMetricLearner, TraceRatioLDA
from ratioopt.links import clustering_accuracy, sample_links
from ratioopt.problems import L1Metric, L21Metric, RayleighQuotient, SparseRecovery, TraceRatio

SMALL_SETS = ("iris", "wine", "breast_cancer", "ionosphere", "digits", "seeds", "sonar", "banknote")


def linked(name, folder, count):
    X, y = load(name, folder)
    return X.astype(float), *sample_links(y, count, count)


def learn(X, must, cannot, rank, **options):
    return solve(L21Metric.from_links(X, must, cannot, rank), **options)


def differences(X, *links):
    return [X[pairs[:, 0]] - X[pairs[:, 1]] for pairs in links]


def small_problems(folder):
    for name in SMALL_SETS:
        X, must, cannot = linked(name, folder, 300)
        yield f"{name}, raw", X, must, cannot
        yield f"{name}, standardised", scale(X), must, cannot


def usps(folder):
    """10,000 + 10,000 links, rank 10, ten random starts. CPU time, with one BLAS thread."""
    data, runs = linked("usps", folder, 10_000), []
    A, B = differences(*data)
    for seed in range(10):
        start = Stiefel(256, 10).random(np.random.default_rng(seed))
        result, ours = cpu_timed(partial(learn, *data, 10, x0=start), 3)
        target = result.ratio * (1 + 1e-4)
        (_, reached), peer = cpu_timed(partial(pymanopt_seconds, A, B, start, target, 60))
        loop = cpu_timed(partial(hand_written_loop, A, B, start, target))[1]
        runs.append((ours, peer / ours, loop / ours))
        yield (
            f"start {seed}: ratio {result.ratio:.7f} in {ours:.2f} s; to within 1e-4, "
            f"pymanopt {'' if reached else 'over '}{peer:.1f} s ({peer / ours:.1f}x), "
            f"a plain loop {loop:.2f} s ({loop / ours:.1f}x)"
        )
    labels = "whole solve, in seconds", "pymanopt, times as long", "a plain loop, times as long"
    for label, column in zip(labels, np.transpose(runs), strict=True):
        yield f"{label}: median {np.median(column):.3g}, {column.min():.3g} to {column.max():.3g}"
    yield f"peak {peak_bytes(partial(learn, *data, 10, x0=start)) / 1e6:.0f} MB"


def mnist(folder):
    """100,000 + 100,000 links, rank 20, default starts."""
    X, *links = linked("mnist", folder, 100_000)
    unit = timed(lambda: X.T @ X, 5)[1]
    cpu = time.process_time()
    result, seconds = timed(partial(learn, X, *links, 20), 3)
    cores = (time.process_time() - cpu) / (3 * seconds)
    best = learn(X, *links, 20, x0=result.x, tol=1e-10).ratio
    yield f"{seconds:.2f} s = {seconds / unit:.1f} x X.T @ X ({unit:.2f} s), on {cores:.1f} cores"
    yield f"ratio {result.ratio:.7f}, {result.ratio / best - 1:.0e} above that at tol=1e-10"
    rough, seconds = timed(partial(learn, X, *links, 20, tol=1e-4), 3)
    yield f"with tol=1e-4: {seconds / unit:.1f} x X.T @ X, {rough.ratio / best - 1:.0e} above"
    yield f"peak {peak_bytes(partial(learn, X, *links, 20)) / X.nbytes:.2f} of X"
    single, seconds = timed(partial(learn, X.astype(np.float32), *links, 20))
    error = np.abs(single.x.T @ single.x - np.eye(20)).max()
    yield f"float32: {seconds:.2f} s, off by {single.ratio / best - 1:.0e}, |W'W - I| {error:.0e}"


def admm(folder):
    """Eight small sets, 300 + 300 links, rank 3, from three random starts, to within 1e-4."""
    runs = []
    for name, X, *links in small_problems(folder):
        times = np.array([race(X, links, seed) for seed in range(3)])
        if np.isnan(times).any():
            yield f"{name:<28} left out: the ratio is 0, which pymanopt can only approach"
            continue
        runs.extend(times)
        ours, whole, peer = gmean(times[:, :3])
        yield (
            f"{name:<28} ADMM {ours:.3f} s (whole solve {whole:.3f} s), "
            f"pymanopt {peer:.3f} s, and it gets there from {times[:, 3].sum():.0f} of 3"
        )
    runs = np.array(runs)
    for label, rows in (("all", runs), ("where pymanopt gets there", runs[runs[:, 3] > 0])):
        ours, whole, peer = gmean(rows[:, :3])
        yield (
            f"geometric mean, {label} ({len(rows)} runs): {peer / ours:.1f}x as fast, "
            f"or {peer / whole:.1f}x for the whole solve"
        )


def race(X, links, seed):
    """ADMM's time to the target and to its end, pymanopt's time, and whether it got there."""
    start = Stiefel(X.shape[1], 3).random(np.random.default_rng(seed))
    result, whole = timed(partial(learn, X, *links, 3, x0=start, inner="admm"))
    target = result.ratio * (1 + 1e-4)
    ours = whole - result.seconds + seconds_to(result, target) if target else np.nan
    return ours, whole, *pymanopt_seconds(*differences(X, *links), start, target, 3)


def kinks(folder):
    """`L1Metric` by default, on standardised satimage at rank 3, with ten times the links."""
    X, y = load("satimage", folder)
    X, costs = scale(X.astype(float)), []
    for count in (300, 3000, 30_000):
        links = sample_links(y, count, count)
        result, seconds = timed(lambda: solve(L1Metric.from_links(X, *links, 3)))  # noqa: B023
        growth = f", {seconds / costs[-1]:.1f}x the time" if costs else ""
        costs.append(seconds)
        yield f"{count:,} + {count:,} links: {seconds:.1f} s, {result.status.name}{growth}"


def optima(folder):
    """The same sets by default, against 30 random starts or the certificate."""
    worst = np.zeros((2, 3))
    for _, X, *links in small_problems(folder):
        for row, kind in zip(worst, (L21Metric, TraceRatio), strict=True):
            problem = kind.from_links(X, *links, 3)
            results = [solve(problem, inner=inner) for inner in ("auto", "admm", "manifold")]
            ratios = np.array([result.ratio for result in results])
            best = (
                results[0].bound
                if kind is TraceRatio
                else min(*ratios, solve(problem, restarts=30, rng=1).ratio)
            )
            row[:] = np.maximum(row, (ratios - best) / (best or 1.0))
    for name, row in zip(("L21Metric", "TraceRatio"), worst, strict=True):
        yield (
            f"{name}: worst relative excess {row[0]:.0e} (default), {row[1]:.0e} (ADMM), "
            f"{row[2]:.0e} (Manifold)"
        )


def learner(folder):
    """Fit on 750 standardised rows (links among them, or their labels), and cluster 750 others."""
    from metric_learn import ITML, LMNN

    for name, count in product(("digits", "usps"), (300, 1000)):
        X, y = load(name, folder)
        rows = np.random.default_rng(0).permutation(len(y))[:1500]
        (train, test), (known, unknown) = (
            np.split(scale(X[rows].astype(float)), 2),
            np.split(y[rows], 2),
        )
        must, cannot = sample_links(known, count, count)
        fits = {
            "ratioopt": partial(
                RobustMetricLearner().fit, train, must_link=must, cannot_link=cannot
            ),
            "ITML": partial(ITML().fit, train[np.r_[must, cannot]], np.repeat([1, -1], count)),
        }
        if count == 300:  # these two learn from the labels, so once is enough
            fits["LMNN"] = partial(LMNN(random_state=0).fit, train, known)
            fits["NCA"] = partial(NeighborhoodComponentsAnalysis(random_state=0).fit, train, known)
        seconds = {}
        for method, fit in fits.items():
            model, seconds[method] = timed(fit, 5 if method == "ratioopt" else 1)
            labels = KMeans(10, n_init=10, random_state=0).fit_predict(model.transform(test))
            yield (
                f"{name}, {count} + {count} links, {method}: {seconds[method]:.3f} s "
                f"({seconds[method] / seconds['ratioopt']:.0f}x), "
                f"accuracy {clustering_accuracy(unknown, labels):.1%}"
            )


def orl(folder):
    """400 faces of 10,304 pixels, 1,000 + 1,000 links, rank 80."""
    X, must, cannot = linked("orl", folder, 1000)
    unit = timed(partial(np.linalg.svd, X, full_matrices=False), 3)[1]
    fit = partial(RobustMetricLearner(80).fit, X, must_link=must, cannot_link=cannot)
    for name, job in (
        ("L21Metric", partial(learn, X, must, cannot, 80)),
        ("RobustMetricLearner", fit),
    ):
        seconds = timed(job, 3)[1]
        yield (
            f"{name}: {seconds:.2f} s = {seconds / unit:.1f} thin SVDs ({unit:.2f} s), "
            f"peak {peak_bytes(job) / 1e6:.0f} MB"
        )


def tdt2(folder):
    """Sparse tf-idf with 36,771 features, 10,000 + 10,000 links, rank 29."""
    counts, y = load("tdt2", folder)
    X, (must, cannot) = TfidfTransformer().fit_transform(counts), sample_links(y, 10_000, 10_000)
    fit = partial(RobustMetricLearner(29).fit, X, must_link=must, cannot_link=cannot)
    for name, job in (
        ("RobustMetricLearner", fit),
        ("L21Metric", partial(learn, X, must, cannot, 29)),
    ):
        peak, seconds = timed(partial(peak_bytes, job))
        yield f"{name}: {seconds:.1f} s, peak {peak / 1e6:.0f} MB"


def matrix_free(folder):
    """The trace ratio of two random graph Laplacians, at rank 5."""

    def laplacian(n, seed):
        rng = np.random.default_rng(seed)
        edges = sparse.coo_array(
            (rng.random(6 * n), rng.integers(n, size=(2, 6 * n))), shape=(n, n)
        )
        return sparse.diags_array((edges + edges.T).sum(axis=1)) - edges - edges.T

    def run(n, form):
        return solve(TraceRatio(form(laplacian(n, 0)), form(laplacian(n, 1)), 5))

    (free, fast), (dense, slow) = (
        timed(partial(run, 3100, form)) for form in (aslinearoperator, lambda M: M.toarray())
    )
    yield (
        f"p = 3,100: {fast:.2f} s against {slow:.0f} s dense; "
        f"the ratios differ by {abs(free.ratio / dense.ratio - 1):.0e}"
    )
    job = partial(run, 20_000, aslinearoperator)
    yield f"p = 20,000: {timed(job)[1]:.1f} s, peak {peak_bytes(job) / 1e6:.0f} MB"


def scaling(folder):
    """MNIST at rank 20, with ten times the links or the rows."""
    X, y = load("mnist", folder)
    X, costs = X.astype(float), {}
    for n, m in ((70_000, 10_000), (70_000, 100_000), (70_000, 1_000_000), (7000, 100_000)):
        job = partial(learn, X[:n], *sample_links(y[:n], m, m), 20)
        costs[n, m] = np.array([timed(job)[1], peak_bytes(job) / 1e6])
        yield f"{n:,} rows, {m:,} + {m:,} links: {costs[n, m][0]:.1f} s, {costs[n, m][1]:.0f} MB"
    for small, large in (
        ((70_000, 10_000), (70_000, 100_000)),
        ((70_000, 100_000), (70_000, 1_000_000)),
        ((7000, 100_000), (70_000, 100_000)),
    ):
        seconds, memory = costs[large] / costs[small]
        yield f"{small} to {large}: {seconds:.1f}x the time, {memory:.1f}x the memory"


def rayleigh(folder):
    """Two dense Wishart matrices, n = 1,000, against one generalised `eigh`."""
    A, B = (M @ M.T for M in np.random.default_rng(0).normal(size=(2, 1000, 2000)))
    (values, _), unit = timed(partial(scipy.linalg.eigh, A, B), 5)
    for sense, value in (("min", values[0]), ("max", values[-1])):
        result, seconds = timed(lambda s=sense: solve(RayleighQuotient(A, B, sense=s)), 5)
        yield (
            f"{sense}: {seconds:.2f} s = {seconds / unit:.1f} x eigh ({unit:.2f} s), off by "
            f"{abs(result.ratio / value - 1):.0e}, {'' if result.certified else 'not '}certified"
        )


def sparse_recovery(folder):
    """Gaussian equations, a tenth as many spikes, and ten times the entries in A."""

    def recover(A, b):
        return solve(SparseRecovery(A, b)).x

    for shapes in (((158, 790), (500, 2500)), ((100, 250), (100, 2500))):
        seconds = []
        for m, n in shapes:
            rng = np.random.default_rng(0)
            A, x = rng.normal(size=(m, n)), np.r_[rng.normal(size=m // 10), np.zeros(n - m // 10)]
            found, ours = timed(partial(recover, A, A @ x), 3)
            equations = {"A_eq": np.c_[A, -A], "b_eq": A @ x}
            peer = timed(partial(linprog, np.ones(2 * n), **equations))[1]
            seconds.append(ours)
            yield (
                f"{m} x {n:,}: {ours:.2f} s, off by {np.abs(found - x).max():.0e}; basis pursuit "
                f"alone, by linprog, {peer:.2f} s ({peer / ours:.1f}x)"
            )
        yield f"ten times the entries: {seconds[1] / seconds[0]:.1f}x the time"


def sparse_lda(folder):
    """`TraceRatioLDA` on wide sparse rows, with ten times as many."""
    rng, (n, p, words) = np.random.default_rng(0), (10_000, 20_000, 40)
    topics = rng.integers(5, size=n)
    own = 50 * topics[:, None] + rng.integers(50, size=(n, words))
    columns = np.where(rng.random((n, words)) < 0.3, own, p * rng.random((n, words)) ** 2)
    cells = np.arange(n).repeat(words), columns.astype(int).ravel()
    counts, y = load("tdt2", folder)
    rows = rng.permutation(len(y))
    for name, X, labels in (
        ("generated", sparse.csr_array((rng.random(n * words), cells), shape=(n, p)), topics),
        ("TDT2", TfidfTransformer().fit_transform(counts)[rows], y[rows]),
    ):
        sizes = len(labels) // 10, len(labels)
        small, large = (timed(partial(TraceRatioLDA().fit, X[:n], labels[:n]))[1] for n in sizes)
        yield f"{name}, {sizes[1]:,} rows: {large:.1f} s, {large / small:.1f}x the time"


def importing(folder):
    """A fresh interpreter, less its own start-up."""
    compileall.compile_dir(Path(ratioopt.__file__).parent, quiet=1)  # as an installer does
    empty, peer, ours = (
        timed(partial(subprocess.run, [sys.executable, "-c", code], check=True), 11)[1]
        for code in ("", "import scipy.linalg, scipy.sparse", "import ratioopt")
    )
    yield f"{ours - empty:.3f} s = {(ours - empty) / (peer - empty):.2f} x SciPy's linalg, sparse"


JOBS = {
    job.__name__: job
    for job in (
        usps,
        mnist,
        admm,
        kinks,
        optima,
        learner,
        orl,
        tdt2,
        matrix_free,
        scaling,
        rayleigh,
        sparse_recovery,
        sparse_lda,
        importing,
    )
}
