"""What users stored opens whole. Run this file with a new name to add a fixture."""

import pickle
import pickletools
import sys
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import LinearConstraint
from sklearn.base import clone
from support import blobs

from ratioopt import Comparison, InputError, Result, Step, admm, compare, solve
from ratioopt.domains import Box, Constrained
from ratioopt.estimators import (
    KernelMetricLearner,
    OrthogonalKernelKMeans,
    PairClassifier,
    RobustMetricLearner,
    TraceRatioLDA,
)
from ratioopt.problems import LinearFractional, RayleighQuotient, TraceRatio
from ratioopt.solvers import (
    ADMM,
    Convex,
    LocalSearch,
    Manifold,
    ProjectedGradient,
    Reweighted,
    SciPy,
    Solver,
    Swaps,
)

FOLDER = Path(__file__).parent / "fixtures"
FIXTURES = sorted(
    {"format-1", "format-1-solvers", *(path.stem for path in FOLDER.glob("*.pickle"))}
)


def fresh():
    """Pairs of an object, and the values of its fields and methods as plain data."""
    X, must, cannot = blobs()
    problem, y = TraceRatio.from_links(X, must, cannot, 2), np.arange(len(X)) % 3
    polygon = Constrained(Box(0, [np.inf, 6]), LinearConstraint([[-1, 1], [2, 1]], ub=[4, 14]))
    models = [
        RobustMetricLearner(),
        TraceRatioLDA(),
        TraceRatioLDA(shrinkage=0.5),
        TraceRatioLDA(shrinkage="auto"),
        RobustMetricLearner(task="neighbours"),
        KernelMetricLearner(n_landmarks=20),
        OrthogonalKernelKMeans(3),
        OrthogonalKernelKMeans(3, kernel="linear"),
        OrthogonalKernelKMeans(3, n_landmarks=10),
        OrthogonalKernelKMeans(3, inner=LocalSearch()),
        RobustMetricLearner(inner=ADMM(mu=2.0)),
        RobustMetricLearner(inner=ADMM(schedule=admm.Fixed())),
        RobustMetricLearner(inner=ADMM(schedule=admm.Geometric(rho=1.001))),
        RobustMetricLearner(inner=ADMM(schedule=admm.ResidualBalancing(every=7))),
        RobustMetricLearner(2, stages=(), inner=Manifold(method="trust_regions")),
        TraceRatioLDA(inner=ProjectedGradient(max_steps=40)),
        TraceRatioLDA(inner=Reweighted(max_steps=3)),
    ]
    stored = [
        solve(problem),
        compare(problem, ["admm", "manifold"]),
        *(model.fit(X, y) for model in models),
        models[0].get_metric(),
        solve(RayleighQuotient([[2, 1j], [-1j, 3]], np.eye(2))),
        OrthogonalKernelKMeans(3, effort="low").fit(X, must_link=must, cannot_link=cannot),
        PairClassifier().fit(X[np.r_[must, cannot]], np.repeat([1, -1], [len(must), len(cannot)])),
        Convex(engine="highs"),
        SciPy(method="SLSQP"),
        Swaps(),
        ADMM(mu="auto"),
        compare(problem, [ADMM(mu=1), ADMM(mu=2)], seeds=range(2)),
        solve(LinearFractional([-2, 1], [1, 3], polygon, c0=2, d0=4)),
        solve(LinearFractional([-2, 1], [1, 3], Box(0, [7, 6], integrality=True), d0=4), gap=1e-4),
    ]
    return {"X": X, "pairs": [(item, observe(item, X)) for item in stored]}


def observe(item, X):
    if isinstance(item, Result):
        history = [
            (step.ratio, step.numerator, step.denominator, step.seconds, step.inner)
            for step in item.history
        ]
        steps = {number: dict(vars(step)) for number, step in enumerate(item.history)}
        derived = {"status": item.status.value, "history": history, "steps": steps, "gap": item.gap}
        return vars(item) | derived
    if isinstance(item, Solver) or type(item).__name__ in admm.__all__:
        return {"kind": type(item).__name__} | {
            name: observe(value, X) for name, value in vars(item).items()
        }
    if isinstance(item, Comparison):
        return {
            "results": {name: observe(result, X) for name, result in item.results.items()},
            "runs": {key: observe(result, X) for key, result in item.runs.items()},
            "cpu_times": item.cpu_times,
            "angles": item.angles,
            "agree": item.agree,
        }
    if isinstance(item, PairClassifier):
        return item.decision_function(X[:10].reshape(5, 2, -1))
    if callable(item):
        return np.array([item(X[0], X[1]), item(X[2], X[3], squared=True)])
    if not hasattr(item, "transform"):
        return item
    fitted = {
        name: value for name, value in vars(item).items() if name[-1] == "_" and name[0] != "_"
    }
    return fitted | {
        "result_": observe(item.result_, X),
        "parameters": {name: observe(value, X) for name, value in item.get_params().items()},
        "transform": item.transform(X),
    }


def assert_contains(found, expected):
    if isinstance(expected, dict):
        for name in expected:
            assert_contains(found[name], expected[name])
    elif isinstance(expected, np.ndarray) and expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9)
    else:
        np.testing.assert_equal(found, expected)


@pytest.mark.parametrize("name", FIXTURES)
def test_a_stored_fixture_opens_whole(name):
    stored = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    for item, expected in stored["pairs"]:
        assert_contains(observe(item, stored["X"]), expected)


@pytest.mark.parametrize("name", FIXTURES)
def test_a_stored_estimator_can_be_cloned_and_refitted(name):
    stored = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    X = stored["X"]
    for item, _ in stored["pairs"]:
        if hasattr(item, "transform"):
            assert clone(item).fit(X, np.arange(len(X)) % 3).result_.converged


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_an_older_step_has_no_bound_and_no_residuals(name):
    result = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())["pairs"][0][0]
    for step in result.history:
        assert vars(step) == vars(Step(*astuple(step)[:5]))


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_an_older_comparison_has_a_table_without_seeds_or_cpu_times(name):
    report = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())["pairs"][1][0]
    frame = report.to_frame()
    assert dict(zip(frame.solver, frame.ratio, strict=True)) == {
        solver: result.ratio for solver, result in report.results.items()
    }
    assert frame[["seed", "cpu_time"]].isna().all(axis=None)
    assert "The solvers agree" in str(report)


def test_pickles_name_only_public_classes_and_numpy():
    words = {
        word for _, word, _ in pickletools.genops(pickle.dumps(fresh())) if isinstance(word, str)
    }
    modules = {word for word in words if word.split(".")[0] in ("ratioopt", "sklearn", "scipy")}
    assert modules == {"ratioopt", "ratioopt.admm", "ratioopt.estimators", "ratioopt.solvers"}


def test_a_later_format_asks_for_an_upgrade():
    state = fresh()["pairs"][0][0].__getstate__() | {"format_version": 99}
    with pytest.raises(InputError, match=r"format 99.*Upgrade ratioopt"):
        Result.__new__(Result).__setstate__(state)


if __name__ == "__main__":
    with (FOLDER / f"{sys.argv[1]}.pickle").open("xb") as file:
        pickle.dump(fresh(), file, protocol=4)
