"""`solve_many` against closed forms, grids and linear programmes."""

import gc
import itertools
import pickle
import weakref

import joblib
import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import LinearConstraint, linprog

from benchmarks.many import Beams, Mimo, Powers, fading, network, until_level, wmmse_mimo
from ratioopt import (
    ConvergenceWarning,
    InputError,
    ProblemError,
    RatioProblem,
    Status,
    SumOfRatios,
    solve,
    solve_many,
)
from ratioopt._batch.family import Family, Member
from ratioopt._check.together import examine_all
from ratioopt._conic import engines
from ratioopt._conic.engines import Answer, WarmCone
from ratioopt._driver import batches
from ratioopt._model import compile_problem
from ratioopt.domains import Ball, Box, Constrained, Euclidean, Product, Simplex, Sphere
from ratioopt.problems import LinearFractional, SharpeRatio
from ratioopt.terms import Linear


def ratio(f, g, domain, sense="max", base=RatioProblem):
    parts = {"numerator": staticmethod(f), "denominator": staticmethod(g)}
    return type("Plain", (base,), {**parts, "domain": domain, "sense": sense})()


def peak(c, domain=None):
    """x / (c² + x²) is greatest at c, where it is 1 / 2c."""
    domain = domain or Box(0, 10, shape=1)
    return ratio(lambda x: x, lambda x: c**2 + x**2, domain, base=SumOfRatios)


def vertex(c):
    return LinearFractional([c, 30], [1, 1], Simplex(2))


def ratios(results):
    return [result.ratio for result in results]


def test_power_control_reaches_the_best_point_of_a_grid():
    rng = np.random.default_rng(0)
    problems = [Powers(rng.exponential(size=(3, 3)), 0.1, np.ones(3)) for _ in range(12)]
    grid = np.array(list(itertools.product(np.linspace(0, 1, 21), repeat=3)))
    for problem, result in zip(problems, solve_many(problems), strict=True):
        rates = np.log2(1 + problem.direct * grid / (0.1 + grid @ problem.cross.T)).sum(axis=1)
        sinr = problem.numerator(result.x) / problem.denominator(result.x)
        assert (result.solver, result.converged, result.certified) == ("batch", True, False)
        assert result.ratio == problem.combine(sinr) >= rates.max() - 1e-12
        assert result.ratios == pytest.approx(sinr)
        assert result.history[0].ratio <= result.history[-1].ratio == result.ratio


def test_beams_for_orthogonal_channels_fill_water():
    rng, powers = np.random.default_rng(1), [0.5, 2.0, 50.0]
    H = np.array([[2.0], [1.0]]) * np.linalg.qr(fading(rng, 2, 2))[0]
    best = [np.log2(3), *(np.log2((power + 1.25) ** 2) for power in powers[1:])]
    assert ratios(solve_many(Beams(H, power) for power in powers)) == pytest.approx(best, 1e-9)


def test_a_limit_on_each_antenna_gives_equal_gains():
    h, radii = fading(np.random.default_rng(1), 1, 3), np.array([1, 2, 0.5])
    problem = Beams(h, 1)
    problem.domain = Ball((3, 1), radii, axis=1, dtype=complex)
    (result,) = solve_many([problem])
    assert result.solver == "batch"
    assert result.ratio == pytest.approx(np.log2(1 + (abs(h[0]) @ radii) ** 2), 1e-10)


def test_ratios_of_determinants_keep_up_with_wmmse():
    channels = fading(np.random.default_rng(2), 4, 2, 2, 4)
    results = solve_many([Mimo(H, 100) for H in channels])
    assert sum(ratios(results)) >= sum(until_level(wmmse_mimo(H, 100)) for H in channels)


def test_no_stream_is_switched_off_at_a_high_snr():
    channels, power = fading(np.random.default_rng(2), 2, 3, 2, 6), 1e5
    for H, result in zip(channels, solve_many(Mimo(H, power) for H in channels), strict=True):
        forcing = np.linalg.inv(H.reshape(6, 6))  # each stream gets a sixth of the power
        assert result.ratio >= np.log2(1 + power / 6 / np.sum(abs(forcing) ** 2, axis=0)).sum()


@pytest.mark.parametrize(
    "domain", [Sphere(3), Ball(3, 2), Euclidean(3), Simplex(3), Sphere(3, dtype=complex)], ids=str
)
def test_a_quotient_of_squares_reaches_its_eigenvalue_on_each_domain(domain):
    matrices = [M @ M.T for M in np.random.default_rng(3).uniform(size=(3, 3, 3))]
    size = lambda x: np.real(np.conj(x) @ x)  # noqa: E731
    problems = [ratio(lambda x, A=A: np.real(np.conj(x) @ A @ x), size, domain) for A in matrices]
    results = solve_many(problems)
    assert {result.solver for result in results} == {"batch"}
    assert ratios(results) == pytest.approx([np.linalg.eigvalsh(A)[-1] for A in matrices], 1e-9)


def test_a_product_reaches_a_singular_value():
    A, both = np.random.default_rng(4).normal(size=(3, 2)), Product(Sphere(3), Ball(2, 2))
    (result,) = solve_many([ratio(lambda x: x[0] @ A @ x[1], lambda x: 1 + x[1] @ x[1], both)])
    assert (result.solver, result.ratio) == ("batch", pytest.approx(np.linalg.norm(A, 2) / 2))


def test_the_units_of_the_variables_do_not_matter():
    peaks = np.array([1e-6, 1.0, 1e4])
    for domain in Box(0, 10 * peaks), Box(0, 1e5, shape=3), Box(0, np.inf, shape=3):
        problem = ratio(lambda x: peaks * x, lambda x: peaks**2 + x**2, domain, base=SumOfRatios)
        (result,) = solve_many([problem], x0=2 * peaks)
        assert result.converged
        assert result.x == pytest.approx(peaks, 1e-4)


def test_affine_terms_descend_together_too():
    class Shares(SumOfRatios):
        sense, domain = "max", Simplex(2)
        numerator, denominator = Linear(np.eye(2)), Linear(np.eye(2), offset=1)

    (result,) = solve_many([Shares()])
    assert (result.solver, result.ratio) == ("batch", pytest.approx(2 / 3))


def test_a_result_does_not_depend_on_the_other_instances():
    problems = [Powers(*network(np.random.default_rng(seed), 6)) for seed in range(5)]
    assert solve_many(problems)[3].x == pytest.approx(solve_many(problems[3:4])[0].x, abs=1e-6)


def test_solve_races_its_own_starts_in_a_batch_unless_a_solver_is_named():
    problem = ratio(lambda x: x[0] * x[1], lambda x: 1 + x @ x, Ball(2))
    assert solve(problem).n_starts > 30 > solve(problem, inner="projected_gradient").n_starts


@pytest.mark.parametrize(
    ("f", "domain", "x"),
    [
        (lambda x: 2 + x[0] ** 2 - x[1] ** 2, Box(-1, 1, shape=2), [0, 0]),  # a saddle
        (lambda x: 2 + x[0] ** 3 + x[1] ** 2, Box(-1, 1, shape=2), [0, 0]),  # an inflection
        (lambda x: 2 + x[0] ** 2 + np.sin(1e-9 * x[1]), Box([-1, -1e9], [1, 1e9]), [0, 0]),
        (lambda x: 2 + x[0] ** 2 + 1 / x[1], Box([-1, 1], [1, np.inf]), [0, 1e9]),  # no minimum
        (lambda x: 2 - np.exp(-x @ x), Box(-99, 99, shape=2), [60, 60]),  # a plateau
        (lambda x: 2 + np.sin(x) @ np.sin(x), Box(-1, 1, shape=2), [0, 1e-3]),  # nearly there
    ],
)
def test_the_examination_passes_no_false_optimum(f, domain, x):
    family = Family.of([Member.of(compile_problem(ratio(f, lambda x: 1.0, domain, "min")))])
    with np.errstate(all="ignore"):
        X = np.array([x], dtype=float)
        assert not examine_all(family, X, X, 1e-10).optimal.any()


def test_the_side_of_a_narrow_valley_is_no_optimum():
    def valley(x):
        return 1 + 1e8 * (x[1:] - x[:-1] ** 2) ** 2 + (0.7 - x[:-1]) ** 2

    (result,) = solve_many([ratio(valley, lambda x: 1.0, Box(-2, 2, shape=2), "min", SumOfRatios)])
    assert result.converged
    assert result.ratio == pytest.approx(1, 1e-6)


def test_a_start_on_a_saddle_is_left():
    problem = ratio(lambda x: 2 + x[0] ** 2 - x[1] ** 2, lambda x: 1.0, Box(-1, 1, shape=2), "min")
    assert solve_many([problem], x0=[0, 0])[0].ratio == pytest.approx(1)


def test_ratios_without_an_optimum_end_as_in_solve_with_one_warning():
    limit = ratio(lambda x: x @ x, lambda x: 1 + x @ x, Box(0, np.inf, shape=1))
    pole = ratio(lambda x: 1 + x**2, lambda x: x**2, Box(0, 1, shape=1), base=SumOfRatios)
    with pytest.warns(ConvergenceWarning, match="2 of 3 problems did not converge: 0, 2") as caught:
        results = solve_many([limit, peak(2), pole], x0=[0.5])
    assert len(caught) == 1
    assert [r.status for r in results] == [Status.STALLED, Status.CONVERGED, Status.UNBOUNDED]


def test_a_mixed_list_comes_back_in_order():
    branching = ratio(lambda x: 7 - x[0] if x[0] > 0 else 7.0, lambda x: 1.0, Box(1, 2, shape=1))
    sharpe = SharpeRatio([0.3, 0.4], np.eye(2))
    problems = [peak(1), vertex(3), branching, peak(2, Box(0, 9, shape=2)), sharpe, peak(5)]
    assert ratios(solve_many(problems)) == pytest.approx([0.5, 3, 6, 0.5, 0.5, 0.1])
    assert solve_many([]) == []


def test_envelopment_is_certified_with_the_multipliers_of_its_programme():
    rng = np.random.default_rng(5)
    used, made = rng.uniform(1, 9, (12, 2)) * [1, 1e6], rng.uniform(1, 9, (12, 2))
    rows, zeros = np.hstack([made, -used]), np.zeros(2)
    weights = Constrained(Box(0, np.inf, shape=4), LinearConstraint(rows, ub=0))
    pairs = [(np.r_[c, zeros], np.r_[zeros, d]) for c, d in zip(made, used, strict=True)]
    results = solve_many(LinearFractional(c, d, weights, sense="max") for c, d in pairs)
    for (c, d), result in zip(pairs, results, strict=True):
        truth = linprog(-c, rows, np.zeros(12), [d], [1])
        assert (result.certified, result.n_iter) == (True, 0)
        assert result.bound >= result.ratio == pytest.approx(-truth.fun, 1e-9)
        prices = result.multipliers[0] * result.denominator
        assert prices == pytest.approx(-truth.ineqlin.marginals, abs=1e-8)


def test_a_cone_for_each_unit_is_built_without_a_solver(monkeypatch):
    monkeypatch.setattr(engines, "run", None)
    rows = np.array([[1.0, -2.0], [3.0, -4.0]])
    cones = [Constrained(Box(0, np.inf, shape=2), LinearConstraint(rows, ub=0)) for _ in rows]
    units = zip(rows, cones, strict=True)
    results = solve_many(LinearFractional([y, 0], [0, -x], c, sense="max") for (y, x), c in units)
    assert ratios(results) == pytest.approx([2 / 3, 1])
    monkeypatch.undo()
    assert (rows @ cones[0]._centre < 0).all()


def test_capped_sharpe_ratios_meet_their_closed_form():
    def capped(cap):
        rows = LinearConstraint([[1, 1], [1, 0]], [1, -np.inf], [1, cap])
        return SharpeRatio([3, 1], np.eye(2), domain=Constrained(Box(0, 1, shape=2), rows))

    def sharpe(w):
        return (1 + 2 * w) / np.hypot(w, 1 - w)

    caps = [0.2, 0.6, 0.9]
    for cap, result in zip(caps, solve_many(map(capped, caps)), strict=True):
        w = min(cap, 0.75)
        assert (result.certified, result.n_iter) == (True, 0)
        assert result.ratio == pytest.approx(sharpe(w), 1e-12)
        slope = (sharpe(w + 1e-6) - sharpe(w - 1e-6)) / 2e-6
        assert result.multipliers[0][1] == pytest.approx(slope, abs=1e-6)


def test_rows_that_would_fill_a_factor_in_are_kept_from_clarabel(monkeypatch):
    rng = np.random.default_rng(0)
    A = sparse.random_array((800, 1600), density=4 / 800, rng=rng, format="csr")
    b = A @ rng.random(1600)
    monkeypatch.setattr(engines, "_clarabel", None)
    domain = Constrained(Box(0, 1, shape=1600), LinearConstraint(A, b, b))
    assert A @ domain._centre == pytest.approx(b, abs=1e-10)


def test_an_engine_is_not_believed(monkeypatch):
    honest = WarmCone.minimise

    def worst(self, c, level):
        answer = honest(self, -c, level)
        return Answer("solved", answer.v, -answer.z)

    monkeypatch.setattr(WarmCone, "minimise", worst)
    assert ratios(solve_many([vertex(3), vertex(4)])) == [3, 4]


def test_a_denominator_that_changes_sign_gets_no_certificate():
    domain = Constrained(Box(0, 4, shape=2), LinearConstraint([1, 1], ub=6))
    with pytest.raises(ProblemError, match=r"problems\[0\].*negative"):
        solve_many([LinearFractional([1, 1], [-1, 0], domain, c0=1, d0=3)])


def test_x0_is_one_point_or_one_for_each():
    wells = ratio(
        lambda x: 1 + (x[0] ** 2 - 1) ** 2, lambda x: 3 + x[0], Box(-2, 2, shape=1), "min"
    )
    for x0, signs in ([-0.9], [-1, -1]), ([[-0.9], [0.9]], [-1, 1]), ([None, [-0.9]], [1, -1]):
        assert [np.sign(result.x[0]) for result in solve_many([wells, wells], x0)] == signs
    for x0 in [[0.9]] * 3, iter([[0.9]]):
        with pytest.raises(InputError, match="one for each problem"):
            solve_many([wells, wells], x0)


def test_the_options_of_solve_apply_to_each_instance():
    (named,) = solve_many([peak(2)], inner="projected_gradient")
    assert (named.solver, named.ratio) == ("projected_gradient", pytest.approx(0.25))
    assert solve_many([peak(2)], callback=lambda result: True)[0].status is Status.STOPPED
    for option, status in ("max_iter", Status.MAX_ITER), ("max_time", Status.MAX_TIME):
        with pytest.warns(ConvergenceWarning):
            assert solve_many([peak(2)], **{option: 0})[0].status is status


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"problems": vertex(1)}, InputError, "a list or a generator"),
        ({"n_jobs": 0}, InputError, "n_jobs"),
        ({"tol": -1}, InputError, "tol"),
        ({"inner": "simplex"}, InputError, "simplex"),
        ({"tolerance": 1}, TypeError, "no option 'tolerance'"),
    ],
)
def test_bad_arguments_are_refused(options, error, words):
    with pytest.raises(error, match=words):
        solve_many(**{"problems": [vertex(1)], **options})


@pytest.mark.parametrize("n_jobs", [None, 2])
@pytest.mark.parametrize("bad", [peak(np.nan), "text"], ids=["nan", "text"])
def test_a_bad_instance_is_named_and_the_results_before_it_are_kept(bad, n_jobs):
    with (
        joblib.parallel_config("threading"),
        pytest.raises(ProblemError, match=r"^problems\[2\]") as caught,
    ):
        solve_many([peak(1), vertex(3), bad, peak(2), vertex(4)], n_jobs=n_jobs)
    assert caught.value.index == 2
    assert ratios(caught.value.results) == pytest.approx([0.5, 3])


@pytest.mark.parametrize("kind", [KeyboardInterrupt, OSError])
def test_an_interrupt_or_a_failing_generator_keeps_the_finished_results(kind):
    def problems():
        yield from (vertex(3), peak(1), vertex(4))
        raise kind

    with pytest.raises(kind) as caught:
        solve_many(problems())
    waiting = None if kind is KeyboardInterrupt else pytest.approx(0.5)
    assert [result and result.ratio for result in caught.value.results] == [3, waiting, 4]


def test_a_generator_that_refills_one_problem_is_refused():
    def refilled(problem):
        for problem.noise in (1.0, 2.0):
            yield problem

    with pytest.raises(ProblemError, match=r"problems\[0\].*changed while it waited"):
        solve_many(refilled(Powers(np.eye(2) + 1, 0.1, np.ones(2))))


def test_a_generator_is_not_held_in_memory(monkeypatch, capsys):
    monkeypatch.setattr(batches, "MOST_INSTANCES", 4)
    alive, most = weakref.WeakSet(), []

    def problems():
        for noise in range(1, 25):
            alive.add(problem := Powers(np.eye(1), noise, np.ones(1)))
            yield problem
        gc.collect()
        most.append(len(alive))

    results = solve_many(problems(), progress=True)
    assert ratios(results) == pytest.approx(np.log2(1 + 1 / np.arange(1, 25)))
    assert most[0] <= 8
    assert "24 problems" in capsys.readouterr().err
    assert pickle.loads(pickle.dumps(results[0])).ratio == 1


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
def test_a_dask_cluster_does_the_work():
    distributed = pytest.importorskip("distributed")
    settings = {"processes": False, "n_workers": 2, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(**settings, protocol="inproc", dashboard_address=None) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config("dask"),
        distributed.get_task_stream(client) as stream,
    ):
        results = solve_many([peak(c) for c in (1, 2, 4, 5)] + [vertex(3)])
    assert ratios(results) == pytest.approx([0.5, 0.25, 0.125, 0.1, 3])
    assert stream.data
