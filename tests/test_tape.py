"""A tape is the function that it recorded: in value, gradient and affine form, alone or batched."""

import math
import pickle

import autograd.numpy as anp
import numpy as np
import pandas as pd
import pytest
from scipy import linalg, sparse, special

from ratioopt._tape import AffineForms, Tape, affine, record, stacked_constants

rng = np.random.default_rng(0)
A, S = rng.normal(size=(5, 6)), sparse.random_array((4, 6), density=0.5, rng=rng)
H, T = rng.normal(size=(3, 3, 2)) @ [1, 1j], rng.normal(size=(4, 2, 3))


def Z(x):
    return x[:3] + 1j * x[3:]


def M(x):
    return x.reshape(2, 3)


def gram(x):
    return np.eye(3) + np.outer(H @ Z(x), (H @ Z(x)).conj()) + np.diag(x[:3] ** 2)


def written_into(x):
    y = A @ x
    y += 1
    y[1:3] = x[0]
    return y


FRAME, SERIES = pd.DataFrame(rng.normal(size=(400, 6))), pd.Series(A[0], list("abcdef"))


class Bar:
    """Assembled as in a course on finite elements."""

    def element(self, area):
        return math.exp(area) * np.array([[1, -1], [-1, 1]])

    def compliance(self, x):
        K = np.eye(7)
        for e in range(6):
            K[e : e + 2, e : e + 2] += self.element(x[e])
        return linalg.solve(K, np.ones(7) + np.arange(7))[-1]


def filled(x):
    y = np.zeros(4)
    y[:2] = x[:2]
    tail = y[2:]
    for t in range(2):
        tail[t] = y[t + 1] * x[t] + math.log(2 + x[5] ** 2, 3)
    return y


AFFINE = [
    lambda x: A @ x - 1e9,
    lambda x: S @ x + (x @ S.T) / 2,
    lambda x: sparse.csr_matrix(S) * x,
    lambda x: (M(x).T @ A[:2] - x).mean(0),
    lambda x: A[:, :2] @ M(x),
    lambda x: np.cumsum(M(x), axis=0)[::-1, [0, 0, 2]],
    lambda x: np.concatenate([x[:2], [1.0], -x, np.diff(x)]),
    lambda x: np.einsum("aij,ij->a", T, M(x)),
    lambda x: (T @ M(x).T).sum(1),
    lambda x: np.linalg.solve(H, Z(x).conj()).imag,
    lambda x: np.kron(M(x), A[:2, :2]) + np.trace(M(x)),
    lambda x: np.where(A[0] > 0, x, 2.0),
    lambda x: np.triu(M(x)).ravel("F"),
    lambda x: np.array([x[0], 2 * x[1] + 1, 3.0]) @ A[:3],
    lambda x: [x.sum(), np.average(x, weights=A[0] ** 2)],
    lambda x: np.fft.ifft(np.fft.fft(Z(x), 4) * A[0, :4]).imag + np.fft.rfft(x).real,
    lambda x: np.convolve(x, A[0, :2], "same") + np.convolve(A[1], x)[:6] + np.polyval(x, A[2]),
    lambda x: np.ones(2),
    written_into,
]
CURVED = [
    lambda x: np.sum(np.log2(1 + (A @ x) ** 2)) / np.sqrt(x @ x),
    lambda x: anp.max(anp.array([x[0] * x[1], anp.exp(x[2]), anp.linalg.norm(x)])),
    lambda x: anp.stack([x, x**3]).std(axis=1, ddof=1) + anp.hstack([x[0], x[1]]),
    lambda x: np.linalg.slogdet(gram(x))[1] + np.linalg.det(gram(x)).real,
    lambda x: np.trace(np.linalg.inv(gram(x))),
    lambda x: np.vdot(Z(x), np.linalg.solve(gram(x), Z(x))),
    lambda x: np.linalg.eigvalsh(gram(x) + np.tril(H, -1)),
    lambda x: np.linalg.norm(M(x), "nuc") * np.linalg.norm(M(x), 2) + np.linalg.norm(x, 3),
    lambda x: np.einsum("ij,aik,lk->al", M(x), T, M(x)),
    lambda x: np.einsum("...ii", T @ M(x).T) * np.tensordot(T, M(x) ** 2),
    lambda x: abs(H @ Z(x)) ** 2 / (1 + abs(Z(x) ** 3)) + (Z(x) * Z(x).conj()).real,
    lambda x: np.sort(abs(x))[-2:].sum() + np.prod(M(x), axis=0) + M(x).min(0),
    lambda x: np.clip(x, 0.3, 0.6) * np.tanh(x) + np.logaddexp(x, 1) + 2**x + np.cos(x),
    lambda x: np.sqrt(np.sum(M(x) ** 2, axis=1)) + (x[:2] ** 2) ** np.array([1.5, 0.7]),
    lambda x: np.median(M(x), axis=1) + np.quantile(x**3, 0.3) + np.percentile(M(x), 100, -1),
    lambda x: np.maximum.accumulate(A @ x)[2:] - np.minimum.accumulate(M(x), axis=1),
    lambda x: np.exp(1j * x).sum().imag + np.hypot(x[0], x[1:]),
    Bar().compliance,
    filled,
    lambda x: np.polyval([2, 0, -1, 3], x),
    lambda x: max(x) + min(0.2, x[0]) + max(v * v for v in x) + max([1, 2], key=abs),
    lambda x: np.linalg.det(np.array([[x[0], 1], [x[1], x[2]]])) + np.max([x[3], x[4]]),
    lambda x: special.logsumexp(M(x), axis=1) + special.softmax(1e3 + x[:5])[:2],
    lambda x: special.entr(x * x) + special.rel_entr(x * x, A[0] ** 2) + special.xlogy(0, x),
    lambda x: special.ndtr(x) + special.erf(x) + special.logit(special.expit(x) / 2),
    lambda x: (FRAME @ x).std() + FRAME.dot(x).values.var() + (FRAME @ x).clip(upper=0).mean(),
    lambda x: (FRAME * x).abs().sum().max() + (x @ FRAME.T).quantile(0.2),
    lambda x: (SERIES * np.log1p(x / 4)).var(),
]


def differences(function, x, h=1e-6):
    pairs = [np.real([function(x + e), function(x - e)]) for e in h * np.eye(x.size)]
    return np.array([(up - down).ravel() / (2 * h) for up, down in pairs]).T


@pytest.mark.parametrize("function", AFFINE[1:] + CURVED)
def test_a_tape_has_the_values_and_slopes_of_its_function(function):
    tape, X = record(function, (6,)), np.random.default_rng(1).normal(size=(2, 3, 6))
    assert isinstance(tape, Tape), tape
    tape = pickle.loads(pickle.dumps(tape))
    weights = np.random.default_rng(2).normal(size=tape.shape)
    values, pull_back = tape.vjp(X)
    for x, value, gradient in zip(X[1], values[1], pull_back(weights)[1], strict=True):
        assert np.allclose([value, tape(x)], np.real(function(x)))
        slopes = differences(function, x)
        assert np.allclose(tape.jacobian(x), slopes, atol=1e-5)
        assert np.allclose([gradient, tape.vjp(x)[1](weights)], weights.ravel() @ slopes, atol=1e-5)


@pytest.mark.parametrize("dense", [0, 10**6])
@pytest.mark.parametrize("function", AFFINE)
def test_affine_forms(function, dense, monkeypatch):
    monkeypatch.setattr(affine, "_DENSE", dense)
    matrix, offset = AffineForms(record(function, (6,)))[-1]
    x = np.random.default_rng(1).normal(size=6)
    assert np.allclose(matrix @ x + offset, np.ravel(function(x)), rtol=1e-13)


def test_curved_steps_have_no_affine_form():
    assert all(AffineForms(record(function, (6,)))[-1] is None for function in CURVED)


def test_instances_of_one_shape_replay_together():
    def rate(G, noise):
        return lambda p: np.log(np.append(1 + np.diag(G) * p / (G @ p + noise), noise)).sum()

    functions = [rate(rng.uniform(size=(3, 3)), noise) for noise in (1.0, 0.5, 2.0)]
    tapes, X = [record(f, (3,)) for f in functions], rng.uniform(size=(3, 2, 3))
    assert len({tape.key for tape in tapes}) == 1
    values, pull_back = tapes[0].vjp(X, [c[:, None] for c in stacked_constants(tapes)])
    for f, x, value, slope in zip(
        functions, X[:, 1], values[:, 1], pull_back(1)[:, 1], strict=True
    ):
        assert np.allclose([value, *slope], [f(x), *differences(f, x)[0]])


def catches(x):
    try:
        return x[0] if x[0] > 5 else x[1]
    except Exception:
        return x[1]


def writes_to_a_view(x):
    y = 2 * x
    part = y[:2]
    part += 1
    return y.max()


def writes_behind_a_view(x):
    y = np.zeros(2)
    column = np.reshape(y, (2, 1))
    y[1] = max(x[1] - 1e9, 0)
    return x[0] - np.sum(column)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (catches, "branches"),
        (lambda x: sorted(x)[0], "branches"),
        (lambda x: np.maximum(SERIES * x - (1e9 * abs(SERIES))[::-1], 0).sum(), "orders"),
        (lambda x: (SERIES.where(SERIES > 0) * x).sum(), "missing"),
        (lambda x: np.maximum((SERIES * x)[1:] - (SERIES * x)[:-1] - 99, 0).sum(), "differ"),
        (lambda x: np.where(x > 5, 0, x).sum(), "branches"),
        (lambda x: np.sign(x).sum(), "sign"),
        (lambda x: float(x[0]), "plain number"),
        (lambda x: np.sum(x, where=A[0] > 0), "where"),
        (lambda x: x.sum() + rng.normal(), "differ"),
        (lambda x: Z(x).sum(), "not real"),
        (writes_to_a_view, "share"),
        (writes_behind_a_view, "read-only"),
    ],
)
def test_what_cannot_be_recorded_is_named(function, reason):
    assert reason in record(function, (6,)).reason


def test_state_is_noticed_and_no_symbol_stays_behind():
    class Keeper:
        def __init__(self):
            self.calls, self.seen = 0, []

        def value(self, x):
            self.calls += 1
            self.seen.append(x)
            return x.sum()

    keeper = Keeper()
    assert "state" in record(keeper.value, (2,)).reason
    assert vars(keeper) == {"calls": 0, "seen": []}


def test_no_substitute_stays_behind():
    cache = {}
    record(lambda x: math.exp(x[0]) * cache.setdefault("ones", np.ones(2)), (2,))
    assert not cache


def test_data_are_copied():
    c = np.ones(2)
    tape = record(lambda x: c @ x, (2,))
    c[:] = 5
    assert tape(np.ones(2)) == 2
