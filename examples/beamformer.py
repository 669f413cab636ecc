"""A complex variable: the weights with which an antenna array best hears one source of three."""

import numpy as np

from ratioopt import RatioProblem, compare
from ratioopt.domains import Sphere


class Beamformer(RatioProblem):
    sense = "max"

    def __init__(self, source, interference):
        self.source, self.interference = source, interference
        self.domain = Sphere(len(source), dtype=complex)

    def numerator(self, w):
        return np.abs(w.conj() @ self.source) ** 2

    def denominator(self, w):
        return np.real(w.conj() @ self.interference @ w)


angles = np.radians([10, -25, 40])
source, *others = np.exp(1j * np.pi * np.outer(np.sin(angles), np.arange(6)))
interference = sum(np.outer(a, a.conj()) for a in others) + 0.5 * np.eye(6)

report = compare(Beamformer(source, interference), ["projected_gradient", "manifold", "admm"])
print(report)

# Capon's beamformer gives the best signal to interference and noise ratio in closed form.
capon = np.real(source.conj() @ np.linalg.solve(interference, source))
assert all(np.isclose(result.ratio, capon, rtol=1e-7) for result in report.results.values())
