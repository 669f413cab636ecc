import subprocess
import sys
from dataclasses import replace

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

from ratioopt import InputError, Step, admm, compare, plot, solve
from ratioopt.problems import TraceRatio

PROBLEM = TraceRatio(np.diag([1.0, 2, 3, 4]), np.diag([4.0, 1, 2, 3]), 2)
START = np.linalg.qr(np.random.default_rng(0).normal(size=(4, 2)))[0]
POINTS = np.arange(12.0).reshape(4, 3) ** 2


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.fixture(scope="module")
def report():
    return compare(PROBLEM, ["reweighted", "admm"], x0=START)


@pytest.fixture
def drawings(report):
    result = report.results["admm"]
    return [
        (plot.projection, POINTS[:, :2]),
        (plot.outer_objective, result),
        (plot.inner_objective, result),
        (plot.residuals, result),
        (plot.bounds, result),
        (plot.gram, result.x),
        (plot.comparison, report),
    ]


def test_given_axes_are_drawn_on_and_nothing_global_changes(drawings):
    settings, figures = matplotlib.rcParams.copy(), pyplot.get_fignums()
    for draw, data in drawings:
        ax = Figure().add_subplot()
        assert draw(data, ax=ax) is ax
        assert ax.has_data()
        assert ax.figure.axes == [ax]
        ax.figure.draw_without_rendering()
    assert dict.items(matplotlib.rcParams) == dict.items(settings)
    assert pyplot.get_fignums() == figures


def test_without_axes_each_call_opens_its_own_figure(drawings):
    pyplot.switch_backend("agg")
    axes = [draw(data) for draw, data in [*drawings, (plot.projection, POINTS)]]
    pyplot.close("all")
    assert len({ax.figure for ax in axes}) == len(axes)
    assert axes[-1].name == "3d"


def test_projection_groups_rows_by_label(ax):
    plot.projection(POINTS[:, :2], ["cat", -1, "dog", "cat"], ax=ax)
    drawn = {dots.get_label(): dots.get_offsets().tolist() for dots in ax.collections}
    assert drawn == {"unlabelled": [[9, 16]], "cat": [[0, 1], [81, 100]], "dog": [[36, 49]]}


def test_a_class_looks_the_same_whatever_the_order_of_the_rows():
    def colours(labels):
        ax = plot.projection(POINTS[:, :2], labels, ax=Figure().add_subplot())
        return {dots.get_label(): dots.get_facecolor().tolist() for dots in ax.collections}

    assert colours([0, 1, 2, 0]) == colours([2, 1, 0, 0])


def test_outer_objective_is_the_history(ax, report):
    result = report.results["admm"]
    (line,) = plot.outer_objective(result, ax=ax).lines
    assert list(line.get_ydata()) == [step.ratio for step in result.history]
    assert line.get_label() == "admm"


def test_inner_objective_restarts_at_zero_for_each_lambda(ax, report):
    history = tuple(Step(1, 1, 1, 0, inner) for inner in [(), (-3, -4), (-1,)])
    result = replace(report.results["admm"], history=history)
    (line,) = plot.inner_objective(result, ax=ax, label="mine").lines
    np.testing.assert_array_equal(line.get_xdata(), [0, 1, 2, np.nan, 2, 3, np.nan])
    np.testing.assert_array_equal(line.get_ydata(), [0, -3, -4, np.nan, 0, -1, np.nan])
    assert line.get_label() == "mine"


@pytest.mark.filterwarnings("ignore::ratioopt.ConvergenceWarning")
def test_a_run_without_steps_can_be_drawn(ax):
    result = solve(PROBLEM, x0=START, max_iter=0)
    plot.inner_objective(result, ax=plot.outer_objective(result, ax=ax))
    ax.figure.draw_without_rendering()
    assert [len(line.get_xdata()) for line in ax.lines] == [1, 0]


@pytest.mark.parametrize(
    ("W", "product", "error"),
    [([[1, 1], [0, 2], [0, 0]], [[1, 1], [1, 5]], "4.0e+00"), ([0, -1], [[1]], "0.0e+00")],
)
def test_gram_shows_the_product_and_its_error(ax, W, product, error):
    plot.gram(W, ax=ax)
    assert ax.images[0].get_array().tolist() == product
    assert ax.get_title().endswith(error)


def test_comparison_measures_each_solver_from_the_best(ax, report):
    plot.comparison(report, ax=ax)
    optimum, first = (1 + 2) / (4 + 1), report.results["admm"].history[0].ratio
    for line, name in zip(ax.lines, report.results, strict=True):
        assert line.get_label().startswith(name)
        assert line.get_ydata()[0] == pytest.approx(first / optimum - 1)
        assert 0 < line.get_ydata()[-1] < 1e-5


def test_residuals_are_those_of_every_sweep(ax, report):
    steps = [
        Step(1, 1, 1, 0, primal_residuals=primal, dual_residuals=dual)
        for primal, dual in [((), ()), ((1, 0.1), (0.5, 0.2)), ((0.01,), (0,))]
    ]
    result = replace(report.results["admm"], history=steps)
    primal, dual = plot.residuals(result, ax=ax, label="mine").lines
    assert primal.get_xydata().tolist() == [[1, 1], [2, 0.1], [3, 0.01]]
    assert list(dual.get_ydata()) == [0.5, 0.2, np.finfo(float).eps]
    assert dual.get_label() == "mine dual"
    state = admm.State(x={}, y={}, mu=1, history=((3, 4), (1, 2)))
    assert list(plot.residuals(state, ax=ax).lines[-1].get_ydata()) == [4, 2]
    with pytest.raises(InputError, match="no residuals"):
        plot.residuals(report.results["reweighted"], ax=ax)


def test_bounds_are_drawn_from_where_they_are_proved(ax, report):
    steps = [Step(9 - i, 1, 1, i / 2, bound=b) for i, b in enumerate([None, -np.inf, 2, 6])]
    result = replace(report.results["admm"], history=steps, bound=6)
    ratio, bound = plot.bounds(result, ax=ax).lines
    assert ratio.get_xydata().tolist() == [[0, 9], [0.5, 8], [1, 7], [1.5, 6]]
    np.testing.assert_array_equal(bound.get_ydata(), [np.nan, np.nan, 2, 6])
    with pytest.raises(InputError, match="no bound"):
        plot.bounds(replace(result, history=steps[:2], bound=None), ax=ax)


def test_several_seeds_are_drawn_as_a_median_with_its_spread(ax, report):
    def run(*ratios):
        steps = [Step(ratio, 1, 1, 0) for ratio in ratios]
        return replace(report.results["admm"], history=steps, ratio=ratios[-1])

    runs = {("a", 0): run(9, 3, 1), ("a", 1): run(5, 4), ("a", 2): run(7, 6, 2)}
    seeded = replace(report, results={"a": runs["a", 0]}, best="a", runs=runs)
    (median,) = plot.comparison(seeded, ax=ax, against="steps").lines
    assert median.get_xydata().tolist() == [[0, 6], [1, 3], [2, 1]]
    whole, half = (band.get_paths()[0].vertices[:, 1] for band in ax.collections)
    assert (whole.max(), half.max(), half.min()) == pytest.approx((8, 7, 0.5))


@pytest.mark.parametrize(
    ("draw", "arguments", "message"),
    [
        (plot.projection, [np.ones((3, 5))], r"5 column.*points\[:, :2\]"),
        (plot.projection, [POINTS], 'projection="3d"'),
        (plot.projection, [POINTS[:, :2], [0, 1]], "2 entries for 4 points"),
        (plot.projection, [[[0, np.nan]]], "NaN"),
        (plot.gram, [np.ones((2, 2, 2))], r"shape \(p, r\)"),
        (plot.outer_objective, [START], "what solve returns"),
        (plot.inner_objective, [START], "what solve returns"),
        (plot.comparison, [{}], "what compare returns"),
    ],
)
def test_bad_input_is_named(ax, draw, arguments, message):
    with pytest.raises(InputError, match=message):
        draw(*arguments, ax=ax)


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        plot.gram(START)


def test_importing_does_not_load_matplotlib():
    code = "import sys, ratioopt.plot; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
