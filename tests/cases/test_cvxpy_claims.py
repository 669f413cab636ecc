"""The certificates of cvxpy models are true in any units, process and thread."""

import copy
import itertools
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pytest
from cases.checks import assert_certified, assert_refused_or_unproved, assert_solved

from ratioopt import solve
from ratioopt.problems import CvxpyRatio


@pytest.mark.parametrize("big", [1e7, 1e10, 1e14])
@pytest.mark.parametrize("sense", ["min", "max"])
def test_a_big_m_row_hides_no_better_point(big, sense):
    x, z = cp.Variable(), cp.Variable(boolean=True)
    parts = (1 + x, 1 + z) if sense == "max" else (1 + z, 1 + x)
    problem = CvxpyRatio(*parts, [x >= 0, x <= big * z, x <= 3], sense=sense)
    assert_certified(problem, 2 if sense == "max" else 0.5)
    assert z.value == 1


@pytest.mark.parametrize("seed", range(2))
def test_fixed_charges_equal_enumeration(seed):
    gain, cost, cap = np.random.default_rng(seed).uniform(1, 3, (3, 5))
    x, z = cp.Variable(5, nonneg=True), cp.Variable(5, boolean=True)
    problem = CvxpyRatio(1 + gain @ x, 2 + cost @ z, [x <= 1e8 * z, x <= cap], sense="max")
    Z = np.array(list(itertools.product([0, 1], repeat=5)))
    assert_certified(problem, ((1 + Z @ (gain * cap)) / (2 + Z @ cost)).max())


@pytest.mark.parametrize(
    ("unit", "inner"), [(1e9, "auto"), (1e9, "CLARABEL"), (1e14, "auto"), (1e-12, "auto")]
)
@pytest.mark.parametrize("sense", ["min", "max"])
def test_tiny_coefficients_count(unit, inner, sense):
    x = cp.Variable(2)
    parts = x[1], 1 + 0.1 / unit * x[0]
    rules = [x >= 0, x[0] <= 4 * unit, x[1] <= 1 + x[0] / unit]
    sign = 1 if sense == "max" else -1
    problem = CvxpyRatio(sign * parts[0], parts[1], rules, sense=sense)
    assert_certified(problem, sign * 25 / 7, inner=inner)


@pytest.mark.parametrize("size", [1e-9, 1e-20, 1e15])
@pytest.mark.parametrize("boolean", [False, True])
def test_the_unit_of_the_numerator_changes_nothing(size, boolean):
    x = cp.Variable(2, boolean=boolean)
    problem = CvxpyRatio(size * (3 * x[0] + x[1]), 1 + cp.sum(x), [x >= 0, x <= 1], sense="max")
    assert_certified(problem, 1.5 * size)


@pytest.mark.parametrize(
    "model",
    [
        lambda x: (x, cp.log(x), [x >= 0.1, x <= 5]),
        lambda x: (x + 3, 1 - cp.square(x), [cp.abs(x) <= 2]),
        lambda x: (x + 1, cp.sqrt(x) - 1, [x <= 25]),
        lambda x: (cp.square(x) + 1, cp.minimum(x, 4), []),
    ],
)
def test_a_denominator_that_is_negative_elsewhere_earns_no_certificate(model):
    assert_refused_or_unproved(CvxpyRatio(*model(cp.Variable())))


def kinked():
    x = cp.Variable()
    return CvxpyRatio(cp.abs(x - 1) + 1, x + 1, [x >= 0, x <= 3])


def conic():
    x = cp.Variable(2, nonneg=True)
    return CvxpyRatio([3, 4] @ x, 1 + cp.norm(x), [cp.norm(x) <= 1], sense="max")


def binary():
    z = cp.Variable(3, boolean=True)
    return CvxpyRatio([5, 4, 1] @ z, 1 + cp.sum(z), sense="max")


MODELS = {kinked: 0.5, conic: 2.5, binary: 3}

# Each copy is solved with cvxpy's counter of ids a little before the ids that it holds.
ELSEWHERE = """
import pickle, sys
from cvxpy.lin_ops.lin_utils import ID_COUNTER
from ratioopt import solve
for first, stored in pickle.load(sys.stdin.buffer):
    for lag in range(0, 12, 3):
        ID_COUNTER.count = first - lag
        print(solve(pickle.loads(stored)).ratio)
"""


def test_a_pickled_model_solves_in_a_process_whose_ids_collide_with_its_own():
    cp.hstack([cp.Variable() for _ in range(40)])
    problems = [build() for build in MODELS]
    stored = pickle.dumps([(each.variables[0].id, pickle.dumps(each)) for each in problems])
    run = subprocess.run([sys.executable, "-c", ELSEWHERE], input=stored, capture_output=True)
    assert not run.stderr
    ratios = [float(word) for word in run.stdout.split()]
    assert ratios == pytest.approx(np.repeat(list(MODELS.values()), 4))


@pytest.mark.parametrize("build", MODELS)
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_solved_model_can_be_copied(build, clone):
    problem = build()
    solve(problem)
    assert_solved(clone(problem), MODELS[build])


@pytest.mark.parametrize("build", MODELS)
def test_one_model_on_four_threads_solves_as_on_one(build):
    problem = build()
    alone, interval = solve(problem), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(solve, [problem] * (4 if build is binary else 12)))
    finally:
        sys.setswitchinterval(interval)
    assert alone.ratio == pytest.approx(MODELS[build])
    for result in results:
        assert (result.ratio, result.certified) == (alone.ratio, True)
        np.testing.assert_array_equal(result.x, alone.x)
