"""Seeded random programs over the recorded operations, most of them nearly convex or concave."""

import numpy as np
from scipy.optimize import LinearConstraint

from ratioopt.domains import Ball, Box, Constrained, Product, Simplex, Sphere, Stiefel

DOMAINS = [
    lambda: Box(0.1, 2, shape=3),
    lambda: Box(-1, [1, 2, 0.5]),
    lambda: Simplex(3),
    lambda: Ball(3, 0.7, centre=[1, 0, 1]),
    lambda: Constrained(
        Box(0, 2, shape=3), LinearConstraint([[1, 2, 1], [1, -1, 0]], ub=[3, -0.1])
    ),
    lambda: Ball((3, 2)),
    lambda: Ball(3, dtype=complex),
    lambda: Product(Box(0, 1, shape=2), Ball(1)),
    lambda: Ball((3, 2), axis=1),
    lambda: Stiefel(3, 2),
    lambda: Sphere(3, dtype=complex),
]


def _unary(rng):
    """A function that keeps the shape of a real array."""
    c, p = rng.uniform(-1, 2), rng.choice([-1, -0.5, 0.3, 0.5, 1.5, 2, 3, 4])
    return rng.choice(
        [
            np.abs,
            np.square,
            np.negative,
            lambda z: np.exp(z / 3),
            lambda z: np.expm1(z / 3),
            lambda z: np.log(z + c + 1),
            lambda z: np.log1p(z),
            lambda z: np.log2(1 + 0.01 * z),
            lambda z: np.log(c + 1 + np.exp(z)),
            lambda z: z**p,
            lambda z: abs(z) ** abs(p),
            lambda z: (z + 3) ** p,
            lambda z: c / (z + 2),
            lambda z: np.sqrt(z**2 + c + 1),
            lambda z: (z + 1) * np.log(z + 1),
            lambda z: np.maximum(z, c),
            lambda z: np.minimum(z, c),
            lambda z: np.maximum(z, 0) ** 2,
            lambda z: np.logaddexp(z, c),
            lambda z: c * z + p,
            lambda z: np.cumsum(z, axis=0),
            np.sin,
        ]
    )


def _binary(rng):
    return rng.choice(
        [np.add, np.subtract, np.multiply, np.maximum, np.minimum, lambda a, b: a**2 / (b + 3)]
    )


def _is_finite(z):
    """LAPACK raises an error at NaN. A symbol counts as finite."""
    return not isinstance(z, np.ndarray) or np.isfinite(z).all()


def _reduction(rng):
    w, k, M = rng.uniform(-0.2, 1, 3), rng.integers(1, 3), rng.normal(size=(3, 3))
    S = M @ M.T - rng.choice([0, 0, 1]) * np.eye(3)
    return rng.choice(
        [
            np.sum,
            np.max,
            np.min,
            np.std,
            np.var,
            np.linalg.norm,
            lambda z: np.sum(w @ z),
            lambda z: np.linalg.norm(z.ravel(), 3),
            lambda z: np.linalg.norm(z.ravel(), np.inf),
            lambda z: np.sqrt(np.mean(z**2)),
            lambda z: np.log(np.sum(np.exp(z))),
            lambda z: np.sort(z.ravel())[-k:].sum(),
            lambda z: np.sort(abs(z).ravel())[-k:].sum(),
            lambda z: np.sort(z.ravel())[:k].mean(),
            lambda z: np.sum(z * (S @ z)),
            lambda z: np.sqrt(np.trace(np.atleast_2d(z.T @ S @ z)) + k - 1),
            lambda z: w @ np.linalg.norm(z.reshape(3, -1), axis=1),
            lambda z: np.linalg.norm(z.reshape(3, -1).T, axis=1).sum(),
            lambda z: np.minimum(np.linalg.norm(z.reshape(3, -1), axis=1), k).sum(),
            lambda z: np.linalg.norm(z.reshape(3, -1), "nuc") if _is_finite(z) else np.nan,
            lambda z: np.linalg.slogdet(np.eye(3) + M @ np.diag(z.ravel()[:3]) @ M.T)[1],
        ]
    )


def _array(rng, depth):
    """A function of an array with three rows, with the same shape."""
    if not depth:
        A, b = rng.normal(size=(3, 3)), rng.normal(size=3) * rng.integers(2)
        A, turn = abs(A) if rng.random() < 0.5 else A, np.exp(1j * b)
        real = rng.choice([np.real, np.imag, np.abs, lambda z: abs(z * turn) ** 2])
        image = rng.choice(
            [lambda x: x, lambda x: ((A @ x).T + b).T, lambda x: (x.T @ A * (b + 1)).T]
        )
        return lambda x: real(image(x)) if np.iscomplexobj(x) else image(x)
    first = _array(rng, depth - 1)
    if rng.random() < 0.75:
        outer = _unary(rng)
        return lambda x: outer(first(x))
    second, outer = _array(rng, rng.integers(depth)), _binary(rng)
    return lambda x: outer(first(x), second(x))


def program(seed):
    """A domain, and a real function on it that may be undefined in places."""
    rng = np.random.default_rng(seed)
    parts = [
        (rng.normal(), _reduction(rng), _array(rng, rng.choice([0, 0, 1, 1, 2])))
        for _ in range(rng.choice([1, 1, 2]))
    ]

    def function(x):
        x = np.concatenate(x) if isinstance(x, tuple) else x
        return sum(weight * reduce(array(x)) for weight, reduce, array in parts)

    return DOMAINS[seed % len(DOMAINS)](), function
