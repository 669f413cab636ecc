"""Problems with hand-written splittings. Each splits f - share * λg, so only 1 is right."""

import autograd.numpy as anp
import numpy as np

from ratioopt import RatioProblem, admm
from ratioopt.domains import Affine, Box, Simplex, Sphere, Stiefel
from ratioopt.operators import procrustes, prox_l1, prox_l21
from ratioopt.terms import L1, L2, L21, Dot, Linear, Quadratic

COPY = {"copy": admm.Constraint(lambda x: x["x"], lambda x: x["z"])}


class Split(RatioProblem):
    """The block x minimises f - λg, and its copy z lies on the domain."""

    def __init__(self, seed=0, share=1.0, unit=1.0):
        self.share = share
        self.draw(np.random.default_rng(seed), unit)

    def split_form(self, subproblem):
        step = self.x_step(self.share * subproblem.ratio, subproblem.x)
        return admm.Splitting(
            blocks={
                "x": lambda x, u, mu: step(x["z"] - u["copy"], mu),
                "z": lambda x, u, mu: self.domain.project(x["x"] + u["copy"]),
            },
            constraints=COPY,
            start={"x": subproblem.x, "z": subproblem.x},
            answer="z",
        )


class Risk(Split):
    """Smooth and convex."""

    def draw(self, rng, unit):
        self.risks, self.returns = unit * rng.uniform(1, 9, 8), rng.uniform(1, 3, 8)
        self.domain = Simplex(8)

    def numerator(self, x):
        return self.risks @ x**2

    def denominator(self, x):
        return self.returns @ x

    def x_step(self, ratio, at):
        return lambda v, mu: (ratio * self.returns + mu * v) / (2 * self.risks + mu)


class Yield(Split):
    """Linear and maximised, so that every fixed point is a vertex."""

    sense = "max"

    def draw(self, rng, unit):
        self.gains, self.costs = unit * rng.uniform(1, 9, 12), rng.uniform(1, 9, 12)
        self.numerator, self.denominator = Dot(self.gains), Dot(self.costs) + 20
        self.domain = Box(0, 1, shape=12)

    def x_step(self, ratio, at):
        return lambda v, mu: v + (self.gains - ratio * self.costs) / mu


class Trace(Split):
    """Neither the function nor the set is convex, so a small mu fails."""

    def draw(self, rng, unit):
        A, B = (np.cov(rng.normal(size=(6, 20))) for _ in "AB")
        self.A, self.B, self.domain = unit * A / 10, B, Stiefel(6, 2)

    def numerator(self, x):
        return anp.sum(x * (self.A @ x))

    def denominator(self, x):
        return anp.sum(x * (self.B @ x))

    def x_step(self, ratio, at):
        return lambda v, mu: np.linalg.solve(2 * (self.A - ratio * self.B) / mu + np.eye(6), v)


class Spikes(Split):
    """Kinked, on an open set, with g replaced by its tangent at the current point."""

    def draw(self, rng, unit):
        self.signal, A = np.r_[rng.uniform(1, 2, 3), np.zeros(17)], rng.normal(size=(12, 20))
        self.numerator, self.denominator, self.unit = unit * L1(), L2(), unit
        self.domain = Affine(A, A @ self.signal)

    def x_step(self, ratio, at):
        return lambda v, mu: prox_l1(v + ratio * at / np.linalg.norm(at) / mu, self.unit / mu)


class Loadings(Split):
    """Kinked, on a sphere, with the tangent to g too."""

    def draw(self, rng, unit):
        self.B, self.unit = np.cov(rng.normal(size=(6, 3)) @ rng.normal(size=(3, 30))), unit
        self.numerator, self.denominator = unit * (L1() + 4), Quadratic(self.B)
        self.domain = Sphere(6)

    def x_step(self, ratio, at):
        return lambda v, mu: prox_l1(v + 2 * ratio * self.B @ at / mu, self.unit / mu)


class Robust(Split):
    """Three blocks, on the Stiefel manifold. The answer block is off the domain until the end."""

    def draw(self, rng, unit):
        self.A, self.B = unit * rng.normal(size=(15, 4)) / 4, np.cov(rng.normal(size=(4, 9)))
        self.numerator, self.denominator = L21(Linear(self.A)), Quadratic(self.B)
        self.domain = Stiefel(4, 2)

    def split_form(self, subproblem):
        A, W, pull = self.A, subproblem.x, 2 * self.share * subproblem.ratio * self.B
        inverse = np.linalg.inv(A.T @ A + np.eye(4))

        def step(x, u, mu):
            return inverse @ (A.T @ (x["F"] + u["F"]) + x["H"] + u["H"] + pull @ x["W"] / mu)

        return admm.Splitting(
            blocks={
                "F": lambda x, u, mu: prox_l21(A @ x["W"] - u["F"], 1 / mu),
                "H": lambda x, u, mu: procrustes(x["W"] - u["H"]),
                "W": step,
            },
            constraints={
                "F": admm.Constraint(lambda x: x["F"], lambda x: A @ x["W"]),
                "H": admm.Constraint(lambda x: x["H"], lambda x: x["W"]),
            },
            start={"F": A @ W, "H": W, "W": W},
            answer="W",
        )


KINDS = Risk, Yield, Trace, Spikes, Loadings, Robust
