"""A ratio of two quadratic forms on orthonormal columns: a small eigenproblem for each support."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ratioopt._core.arrays import TINY, Array, as_columns, inner
from ratioopt._core.errors import ProblemError
from ratioopt._core.tolerances import DENSE_LIMIT, PROBE_SEED
from ratioopt.domains import Sparse
from ratioopt.terms import Term
from ratioopt.terms._quotient import Quotient

_PROBES, _AGREES = 4, 1e-10  # points at which a form must give its term's value, to this share
_RIDGE = 1e-12  # on a unit diagonal: above rounding, so that repeated features still factorise
_NEWTON_STEPS, _CONVERGED = 30, 1e-6  # the step after one this short gains nothing that counts


@dataclass(frozen=True)
class Pencil:
    """The loss tr(W'AW) / tr(W'BW), for W with `rank` columns."""

    A: Array
    B: Array
    rank: int

    @classmethod
    def of(cls, objective: Term, domain: Sparse) -> "Pencil | None":
        """Read off the gradients, so that it does not matter how the problem was written."""
        fits = domain._projection and domain.orthonormal and domain.shape[0] <= DENSE_LIMIT
        if not fits or not isinstance(objective, Quotient) or not objective.differentiable:
            return None
        rng = np.random.default_rng(PROBE_SEED)
        whole = domain._piece(np.arange(domain._count)) or domain
        probes = [each.random(rng) for each in (domain, whole) * _PROBES]
        with suppress(ProblemError):
            A, B = (_form(part, probes) for part in (objective.numerator, objective.denominator))
            if A is not None and B is not None:
                return cls(A, B, as_columns(probes[0]).shape[1])
        return None

    def solved(self, rows: Array) -> tuple[Array, Array]:
        """The least loss on each support, and its nonzero rows. Too few rows lower the rank."""
        A, B = (M[rows[:, :, None], rows[:, None, :]] for M in (self.A, self.B))
        if self.rank == 1:
            with suppress(np.linalg.LinAlgError):  # the denominator is negative somewhere
                return _by_whitening(A, B)
        return _by_newton(A, B, min(self.rank, rows.shape[1]))


def _form(term: Term, probes: list[Array]) -> Array | None:
    """M for which the term is tr(W'MW) on the domain, if there is one."""
    p, rank = as_columns(probes[0]).shape
    M, found = np.empty((p, p)), []
    for first in range(0, p, rank):
        columns = np.arange(first, first + rank) % p
        (axes := np.zeros((p, rank)))[columns, np.arange(rank)] = 1.0
        value = term.value_at(x := axes.reshape(probes[0].shape))
        M[:, columns] = as_columns(term.gradient_at(x)) / 2
        size = np.abs(diagonal := M[columns, columns]).sum()
        found.append((size, value - diagonal.sum()))
    # The rest is a constant, which shows best where the form is smallest.
    sizes, rests = np.transpose(found)
    rest = rests[sizes.argmin()]
    if not (np.abs(rests - rest) <= _AGREES * (sizes + abs(rest))).all():
        return None
    M = (M + M.T) / 2 + rest / rank * np.eye(p)
    for x in probes:
        allowed = _AGREES * (inner(abs(x), abs(M) @ abs(x)) + abs(rest))
        if not abs(inner(x, M @ x) - term.value_at(x)) <= allowed:
            return None
    return M


def _by_whitening(A: Array, B: Array) -> tuple[Array, Array]:
    units = np.sqrt(np.abs(np.einsum("nii->ni", B)))[:, :, None]
    units[units == 0] = 1.0
    scaled = B / (units * units.swapaxes(1, 2)) + _RIDGE * np.eye(B.shape[1])
    T = np.linalg.inv(np.linalg.cholesky(scaled)).swapaxes(1, 2) / units
    W = T @ np.linalg.eigh(T.swapaxes(1, 2) @ A @ T)[1][:, :, :1]
    W /= np.linalg.norm(W, axis=1, keepdims=True)
    return _losses(A, B, W), W


def _by_newton(A: Array, B: Array, rank: int) -> tuple[Array, Array]:
    """Dinkelbach's iteration on all the supports at once."""
    levels = np.einsum("nii->n", A) / (np.einsum("nii->n", B) + TINY)
    losses, W, live = np.full(len(A), np.inf), np.zeros((*A.shape[:2], rank)), np.arange(len(A))
    for _ in range(_NEWTON_STEPS):
        lowest = np.linalg.eigh(A - levels[:, None, None] * B)[1][:, :, :rank]
        levels, before = _losses(A, B, lowest), losses[live]
        better = levels < before
        losses[live[better]], W[live[better]] = levels[better], lowest[better]
        if not (going := levels < before - _CONVERGED * np.abs(levels)).any():
            break
        A, B, levels, live = A[going], B[going], levels[going], live[going]
    return losses, W


def _losses(A: Array, B: Array, W: Array) -> Array:
    above, below = (np.einsum("nij,nij->n", W, M @ W) for M in (A, B))
    rounding = _RIDGE * np.einsum("nii,nij->n", np.abs(B), W * W)
    # A denominator that is lost in rounding gives a pole, unless the numerator is lost too.
    vanished = np.abs(above) <= _RIDGE * np.einsum("nii,nij->n", np.abs(A), W * W)
    return np.where((below <= rounding) & vanished, np.inf, above / np.maximum(below, rounding))
