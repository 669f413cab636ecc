"""Timers and the peers that ratioopt is timed against."""

import time
import tracemalloc

import autograd.numpy as anp
import numpy as np
import pymanopt
from threadpoolctl import threadpool_limits


def timed(function, repeats=1, clock=time.perf_counter):
    """The last return value, and the median time."""
    seconds = []
    for _ in range(repeats):
        began = clock()
        value = function()
        seconds.append(clock() - began)
    return value, float(np.median(seconds))


def cpu_timed(function, repeats=1):
    """The same in CPU time with one BLAS thread, which other programs disturb the least."""
    with threadpool_limits(1):
        return timed(function, repeats, time.process_time)


def peak_bytes(function):
    """The most memory that NumPy and Python held at once, beyond what they held before."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def seconds_to(result, target):
    return next((step.seconds for step in result.history if step.ratio <= target), np.inf)


class _Reached(Exception):
    pass


def pymanopt_seconds(A, B, start, target, limit):
    """The time of conjugate gradient with autograd on Eq. 6, and whether it reached `target`."""
    manifold, squares = pymanopt.manifolds.Stiefel(*start.shape), np.sum(B**2, axis=1)
    total, began = np.sqrt(squares).sum(), time.perf_counter()

    @pymanopt.function.autograd(manifold)
    def cost(W):
        # The cheap form of the residual, which a careful author would use.
        residuals = anp.sqrt(anp.abs(squares - anp.sum((B @ W) ** 2, axis=1)) + 1e-24)
        ratio = anp.sum(anp.sqrt(anp.sum((A @ W) ** 2, axis=1) + 1e-24)) / (
            total - anp.sum(residuals)
        )
        if isinstance(W, np.ndarray) and ratio <= target:
            raise _Reached
        return ratio

    optimiser = pymanopt.optimizers.ConjugateGradient(
        verbosity=0, max_time=limit, max_iterations=10**9, min_gradient_norm=0, min_step_size=1e-14
    )
    try:
        optimiser.run(pymanopt.Problem(manifold, cost), initial_point=start)
    except _Reached:
        return time.perf_counter() - began, True
    return time.perf_counter() - began, False


def hand_written_loop(A, B, W, target, max_steps=500):
    """Plain reweighting on stored differences, until Eq. 6 is at `target`."""
    lengths = np.linalg.norm(B, axis=1)
    for _ in range(max_steps):
        projected = np.maximum(np.linalg.norm(A @ W, axis=1), 1e-12)
        residuals = np.sqrt(np.maximum(lengths**2 - np.sum((B @ W) ** 2, axis=1), 1e-24))
        ratio = projected.sum() / (lengths - residuals).sum()
        if ratio <= target:
            break
        W = np.linalg.eigh(A.T / projected @ A - ratio * B.T / residuals @ B)[1][:, : W.shape[1]]
    return ratio
