"""Methods written with PyTorch and JAX, and tensors as data."""

import gc
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from support import blobs, declare, spd

from ratioopt import InputError, ProblemError, RatioProblem, SumOfRatios, compare, solve
from ratioopt.domains import Affine, Ball, Box, Euclidean, Product, Simplex, Sphere, Stiefel
from ratioopt.estimators import (
    KernelMetricLearner,
    OrthogonalKernelKMeans,
    PairClassifier,
    RobustMetricLearner,
    TraceRatioLDA,
)
from ratioopt.problems import (
    L21Metric,
    LinearFractional,
    NormalisedCut,
    SharpeRatio,
    SparseRecovery,
    TraceRatio,
)
from ratioopt.terms import L21, Dot, Linear, Quadratic, SquaredL2
from ratioopt.testing import check_problem

RNG = np.random.default_rng(0)
A, B = spd(RNG, 4), spd(RNG, 4)
HERMITIAN = A + 1j * (np.triu(B) - np.triu(B).T)


def test_an_unknown_or_missing_library_is_named():
    with pytest.raises(ProblemError, match='"torch" or "jax"'):
        solve(declare(Sphere(4), sum, 1, autodiff="pytorch"))
    if not find_spec("torch"):
        with pytest.raises(ProblemError, match="pip install torch"):
            solve(declare(Sphere(4), sum, 1, autodiff="torch"))


@pytest.fixture(params=["torch", "jax"])
def library(request):
    """Its name, its array functions, and how it holds data. Its settings must not change."""
    module = import_module(request.param)
    if request.param == "torch":
        yield "torch", module, module.tensor
        assert module.get_default_dtype() is module.float32
    else:
        yield "jax", import_module("jax.numpy"), np.asarray
        assert not module.config.jax_enable_x64


@pytest.mark.frameworks
@pytest.mark.parametrize("M", [A, HERMITIAN], ids=["real", "complex"])
def test_a_quotient_in_double_precision(library, M):
    name, xp, data = library
    above, below = data(M), data(B.astype(M.dtype))
    problem = declare(
        Stiefel(4, 1, dtype=M.dtype),
        lambda x: xp.sum(x.conj() * (above @ x)),
        lambda x: xp.sum(x.conj() * (below @ x)).real,
        "max",
        autodiff=name,
    )
    result = solve(problem)
    assert isinstance(result.x, np.ndarray)
    assert result.ratio == pytest.approx(scipy.linalg.eigvalsh(M, B)[-1], rel=1e-10)
    assert compare(problem, ["manifold", "projected_gradient"]).agree
    check_problem(problem)


@pytest.mark.frameworks
def test_tuples_unused_factors_branches_and_gradients_by_hand(library):
    name, xp, data = library
    C = data(A)

    def numerator(x):
        value = x[0] @ (C @ x[1])
        return value if value > 0 else 2 * value

    problem = declare(
        Product(Sphere(4), Sphere(4), Sphere(2)),
        numerator,
        lambda x: xp.sum(x[0] ** 2),
        "max",
        autodiff=name,
        denominator_gradient=lambda self, x: (2 * x[0], xp.zeros_like(x[1]), xp.zeros_like(x[2])),
    )
    result = solve(problem, x0=problem.domain.random(np.random.default_rng(1)))
    assert result.ratio == pytest.approx(np.linalg.norm(A, 2), rel=1e-9)


@pytest.mark.frameworks
@pytest.mark.parametrize("style", ["functions", "operators", "conversion"])
@pytest.mark.filterwarnings("ignore:.*(not writable|float64 requested|__array_wrap__)")
def test_a_forgotten_attribute_is_asked_for(library, style):
    name, xp, _ = library
    M = xp.asarray(A)
    numerator = {
        "functions": lambda x: xp.sum(xp.exp(x)),
        "operators": lambda x: x @ (M @ x),
        "conversion": lambda x: float(xp.asarray(x).sum()),
    }[style]
    with pytest.raises(ProblemError, match=f'autodiff = "{name}"'):
        solve(declare(Sphere(4), numerator, 1))


@pytest.mark.frameworks
def test_a_cut_trace_is_refused(library):
    problem = declare(Euclidean(2), lambda x: 1 + (x**2).sum().item(), 1, autodiff=library[0])
    with pytest.raises(ProblemError, match=r"cannot differentiate|gradient of"):
        solve(problem)


@pytest.mark.frameworks
def test_several_ratios_and_their_combination(library):
    name, xp, _ = library

    class Saturating(SumOfRatios):
        sense, autodiff, domain = "max", name, Euclidean(2, dtype=complex)

        def numerator(self, x):
            return [x[0].real, 3 * x[1].imag]

        def denominator(self, x):
            return 1 + (x.conj() * x).real

        def combine(self, ratios):
            return xp.sum(xp.exp(ratios))

    result = solve(Saturating(), x0=np.array([0.5, 0.5j]))
    assert result.ratio == pytest.approx(np.exp([0.5, 1.5]).sum(), rel=1e-10)


class Rate:
    """log(1 + x) / (c + x), whose maximum is 1 / e at c = 1, and W(1 / e) at c = 2."""

    sense, domain = "max", Box(0, 10, shape=1)

    def __init__(self, name, xp, c):
        self.autodiff, self.xp, self.c = name, xp, c

    def numerator(self, x):
        return self.xp.log(1 + x[0])

    def denominator(self, x):
        return (self.c + x)[0]


class Derived(Rate, RatioProblem):
    pass


class ByHand(Derived):
    def numerator(self, x):
        return self.xp.log(1 + x[0]) * self.c[0]

    def numerator_gradient(self, x):
        return self.c / (1 + x)

    def denominator(self, x):
        return (self.c + x)[0] * self.c[0]


class Combined(Rate, SumOfRatios):
    def combine(self, ratios):
        return (self.c * ratios).sum()


@pytest.mark.frameworks
@pytest.mark.parametrize("kind", [Derived, ByHand, Combined])
@pytest.mark.parametrize("in_place", [False, True], ids=["assigned", "in place"])
def test_each_solve_reads_the_data_afresh(library, kind, in_place, request):
    gc.disable()  # a collection would empty JAX's caches by chance
    request.addfinalizer(gc.enable)
    name, xp, data = library
    problem = kind(name, xp, data(np.ones(1)))
    assert solve(problem).ratio == pytest.approx(1 / np.e)
    if in_place:
        problem.c[0] = 2
    else:
        problem.c = 2 * problem.c
    best = scipy.special.lambertw(1 / np.e).real
    assert solve(problem).ratio == pytest.approx(2 * best if kind is Combined else best)


@pytest.mark.frameworks
@pytest.mark.parametrize("container", [list, tuple])
@pytest.mark.parametrize("constant", [0.1, np.float64(0.1), 2])
def test_a_plain_number_among_the_entries(library, container, constant):
    class Mixed(SumOfRatios):
        sense, autodiff, domain = "max", library[0], Box(0, 10, shape=1)

        def numerator(self, x):
            return container([x[0], constant])

        def denominator(self, x):
            return container([1 + x[0] ** 2, 1.0])

    assert solve(Mixed()).ratio == pytest.approx(0.5 + constant, rel=1e-10)


def best(domain, numerator, denominator=1, **options):
    return solve(declare(domain, numerator, denominator, "max"), **options).ratio


C, Z = np.array([1.0, 2.0, 3.0, 4.0]), np.array([1, 2j, 3 - 1j, 4])
X, MUST, CANNOT = blobs(n=20, p=3, count=15)
Y = np.arange(20.0) % 2
COMPLEX = Sphere(4, dtype=complex)
USES = {
    "Dot": lambda t: best(Sphere(4), Dot(t(C))),
    "complex Dot": lambda t: best(COMPLEX, Dot(t(Z))),
    "Quadratic": lambda t: best(Sphere(4), Quadratic(t(A))),
    "complex Quadratic": lambda t: best(COMPLEX, Quadratic(t(HERMITIAN))),
    "Linear": lambda t: best(Sphere(4), SquaredL2(Linear(t(A), offset=t(C)))),
    "complex offset": lambda t: best(COMPLEX, SquaredL2(Linear(A, offset=t(Z)))),
    "complex Linear": lambda t: best(COMPLEX, SquaredL2(Linear(t(HERMITIAN)))),
    "weights": lambda t: L21(weights=t(C))(A),
    "a term's x": lambda t: Dot(C)(t(C)),
    "Box": lambda t: best(Box(t(-C), t(C)), Dot(C)),
    "Ball": lambda t: best(Ball(4, centre=t(C)), Dot(C)),
    "complex Ball": lambda t: best(Ball(4, centre=t(Z)), Dot(Z)),
    "Affine": lambda t: Affine(t(A[:2]), t(C[:2])).project(C),
    "Stiefel": lambda t: best(Stiefel(4, 2, metric=t(HERMITIAN + 9 * np.eye(4))), Quadratic(B)),
    "x0": lambda t: best(Sphere(4), Dot(C), x0=t(C / 30**0.5)),
    "complex x0": lambda t: best(COMPLEX, Dot(Z), x0=t(Z / 31**0.5)),
    "TraceRatio": lambda t: solve(TraceRatio(t(A), t(B), 2)).ratio,
    "complex TraceRatio": lambda t: solve(TraceRatio(t(HERMITIAN), t(B), 2, sense="max")).ratio,
    "links": lambda t: solve(L21Metric.from_links(t(X), t(1.0 * MUST), CANNOT, 2)).ratio,
    "SharpeRatio": lambda t: solve(SharpeRatio(t(C), t(A))).ratio,
    "LinearFractional": lambda t: solve(LinearFractional(t(C), t(C**2), Simplex(4))).ratio,
    "SparseRecovery": lambda t: solve(SparseRecovery(t(A[:2]), t(C[:2]))).ratio,
    "NormalisedCut": lambda t: solve(NormalisedCut(t(A**2), 2)).ratio,
    "TraceRatioLDA": lambda t: TraceRatioLDA().fit(t(X), t(Y)).transform(t(X)),
    "RobustMetricLearner": lambda t: RobustMetricLearner().fit(t(X), t(Y)).transform(t(X)),
    "KernelMetricLearner": lambda t: KernelMetricLearner().fit(t(X), t(Y)).transform(t(X)),
    "k-means": lambda t: OrthogonalKernelKMeans(2).fit(t(X), sample_weight=t(Y + 1)).score(t(X)),
    "PairClassifier": lambda t: (
        PairClassifier().fit(t(X[MUST]), t(2 * Y[:15] - 1)).decision_function(t(X[CANNOT]))
    ),
}


@pytest.mark.frameworks
@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize("flag", ["requires_grad", "lazy"])
def test_a_tensor_that_numpy_cannot_view_is_data_like_any_other(use, flag):
    torch = import_module("torch")

    def tensor(array):
        if flag == "requires_grad":
            return torch.tensor(array, requires_grad=True)
        if np.iscomplexobj(array):
            return torch.tensor(array.conj()).conj()
        return torch.tensor(-1j * array).conj().imag  # which has the negative bit

    np.testing.assert_allclose(use(tensor), use(np.copy), rtol=1e-6)


@pytest.mark.frameworks
def test_half_precision_is_read_and_a_list_of_traced_tensors_is_refused():
    torch = import_module("torch")
    assert Dot(torch.tensor(C, dtype=torch.bfloat16))(C) == 30
    with pytest.raises(InputError, match=r"c cannot be read .*requires grad.*Stack it"):
        Dot(list(torch.tensor(C, requires_grad=True)))
