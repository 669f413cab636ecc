"""The exact oracle and the judge of benchmarks.generated.exact, checked without any solver."""

import itertools
from dataclasses import replace
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.generated.exact import FAMILIES, Case, family_of, judge, problem
from benchmarks.generated.exact.model import Function, Kink, Model, exact
from benchmarks.generated.exact.oracle import ENCLOSURE, least, optimum
from benchmarks.generated.exact.sensitivity import well_posed
from benchmarks.generated.exact.simplex import Empty, NoOptimum, Polyhedron, Unbounded, dot
from benchmarks.generated.exact.statements import Style
from ratioopt import InputError, Status

inf = np.inf


def affine(*numbers, kinks=()):
    """The constant comes last."""
    return Function(np.array(numbers[:-1], dtype=float), float(numbers[-1]), tuple(kinks))


def kink(penalty, weight, *rows):
    rows = np.array(rows, dtype=float)
    return Kink(penalty, weight, rows[:, :-1], rows[:, -1])


def model(sense, f, g, lower, upper, *rows, integers=0):
    """Each row is (lb, *a, ub)."""
    f, g = (tuple(part) if isinstance(part, list) else (part,) for part in (f, g))
    rows = np.array(rows, dtype=float).reshape(-1, len(lower) + 2)
    limits = np.array([lower, upper], dtype=float)
    return Model(sense, f, g, *limits, rows[:, 1:-1], rows[:, 0], rows[:, -1], integers)


POLYGON = model(
    "min", affine(-2, 1, 2), affine(1, 3, 4), [0, 0], [inf, 6], (-inf, -1, 1, 4), (-inf, 2, 1, 14)
)
BIG_M = model(
    "max",
    affine(1, 0, 1),
    affine(0, 1, 1),
    [0, 0],
    [inf, 1],
    (-inf, 1, -1e7, 0),
    (-inf, 1, 0, 3),
    integers=1,
)
WIDE = 2.0**50

BY_HAND = {
    "polygon": (POLYGON, Fraction(-12, 11), [7, 0]),
    "fixed beside loose": (
        model("max", affine(1, 0, 0), affine(0, 1, 1), [0, 0], [4, 0], (-1e20, 1, 1, 3)),
        3,
        [3, 0],
    ),
    "isolated entry": (
        model(
            "max",
            affine(1, 0, 0),
            affine(0, 0, 1),
            [0, 0],
            [inf, WIDE],
            (-inf, 1, -1 / WIDE, 1),
            (-inf, 1, -1, 1),
        ),
        2,
        [2, WIDE],
    ),
    "a ray that is worse": (
        model("max", affine(1, -1, 0), affine(0, 1, 1), [0, 0], [inf, 1e30], (-inf, 1, -1, 1)),
        1,
        [1, 0],
    ),
    "a ray that beats the first vertex": (
        model("min", affine(1, -4, 5), affine(1, 1, 1), [0, 0], [inf, 1]),
        Fraction(1, 2),
        [0, 1],
    ),
    "dependent equations": (
        model(
            "min",
            affine(1, 0, 1),
            affine(0, 1, 1),
            [0, 0],
            [inf, inf],
            (1, 1, 1, 1),
            (3, 3, 3, 3),
            (0, 0, 0, 0),
        ),
        Fraction(1, 2),
        [0, 1],
    ),
    "big M": (BIG_M, 2, [3, 1]),
    "big M that binds": (replace(BIG_M, ub=np.array([0, inf])), Fraction(10**7 + 1, 2), [1e7, 1]),
    "an integer limited by a row": (
        model("max", affine(1, 0), affine(1, 1), [0], [1e9], (-inf, 2, 7), integers=1),
        Fraction(3, 4),
        [3],
    ),
    "L1": (
        model("min", affine(0, 1, kinks=[kink("L1", 1, (1, -1))]), affine(1, 1), [0], [3]),
        Fraction(1, 2),
        [1],
    ),
    "over a hinge": (
        model("max", affine(1, 0), affine(0, 1, kinks=[kink("Hinge", 3, (1, -2))]), [-5], [inf]),
        2,
        [2],
    ),
    "over a concave function": (
        model(
            "min", affine(0, 1), affine(0, 4, kinks=[kink("Max", -1, (1, 0), (-1, 2))]), [0], [3]
        ),
        Fraction(1, 3),
        [1],
    ),
}


@pytest.mark.parametrize(("stated", "value", "x"), BY_HAND.values(), ids=BY_HAND)
def test_optima_worked_by_hand(stated, value, x):
    assert optimum(stated) == (value, x)


def test_an_irrational_worst_ratio_is_enclosed():
    """x and 2 / x cross at the root of 2."""
    f, g = [affine(1, 0), affine(0, 2)], [affine(0, 1), affine(1, 0)]
    low, high = (optimum(model(sense, f, g, [0.5], [1e9])).value for sense in ("max", "min"))
    assert low**2 < 2 < (low * (1 + ENCLOSURE)) ** 2
    assert (high * (1 - ENCLOSURE)) ** 2 < 2 < high**2


@pytest.mark.parametrize(
    ("stated", "reason"),
    [
        (model("max", affine(1, 0), affine(0, 1), [0], [inf]), "unbounded"),
        (model("max", affine(1, 0), affine(0, 1), [0], [1e20]), "unbounded"),
        (model("max", affine(1, 0), affine(1, 1), [0], [inf]), "not attained"),
        (model("max", [affine(1, 0)] * 2, [affine(0, 1)] * 2, [0], [inf]), "does not settle"),
        (model("min", affine(0, 1), affine(1, 0), [0], [1]), "not positive"),
        (model("min", affine(1, 0), affine(0, 1), [0], [1], (1 + 2e-16, 1, inf)), "empty"),
        (model("min", affine(1, 0), affine(0, 1), [0.2], [0.8], integers=1), "empty"),
    ],
)
def test_a_model_without_an_optimum_is_refused(stated, reason):
    with pytest.raises(NoOptimum, match=reason):
        optimum(stated)


def test_the_least_of_a_kinked_function():
    interval = model("min", [], [], [-1], [4])
    assert least(affine(0, 5, kinks=[kink("L1", -1, (1, -1))]), interval) == 2
    assert least(affine(0, 5, kinks=[kink("L1", 1, (1, -1))]), interval) == 5


def test_the_simplex_method_does_not_cycle_on_beales_example():
    rows = [(-inf, 0.25, -8, -1, 9, 0), (-inf, 0.5, -12, -0.5, 3, 0), (-inf, 0, 0, 1, 0, 1)]
    region = Polyhedron(4, model("min", [], [], [0] * 4, [inf] * 4, *rows).rows())
    assert region.minimise(exact([-0.75, 20, -0.5, 6])) == [1, 0, 1, 0]


def test_a_set_that_holds_a_line():
    region = Polyhedron(2, [(exact([1, 1]), Fraction(2))])
    assert sum(region.minimise(exact([-1, -1]))) == 2
    for c in exact([-1, 0]), exact([0, -1]), exact([1, 1]):
        with pytest.raises(Unbounded) as raised:
            region.minimise(c)
        assert dot(c, raised.value.ray) < 0
        assert sum(raised.value.ray) <= 0


def crossing(planes):
    """The one point on all the planes, by Gauss-Jordan elimination, or None."""
    M = [[*a, b] for a, b in planes]
    for k in range(len(M)):
        if (i := next((i for i in range(k, len(M)) if M[i][k]), None)) is None:
            return None
        M[i], M[k] = M[k], M[i]
        top = [v / M[k][k] for v in M[k]]
        M = [[v - row[k] * t for v, t in zip(row, top, strict=True)] for row in M]
        M[k] = top
    return [row[-1] for row in M]


def candidates(stated):
    """The feasible crossings of rows, kinks and whole values. One of them is optimal."""
    n, planes = stated.n, stated.rows()
    for part in stated.pairs[0]:
        for _, pieces in part.maxima:
            for p, q in itertools.combinations(pieces, 2):
                planes.append(([u - v for u, v in zip(p[:n], q[:n], strict=True)], q[n] - p[n]))
    axes = [exact(axis) for axis in np.eye(n)[n - stated.integers :]]
    for whole in itertools.product(exact(range(4)), repeat=stated.integers):
        for chosen in itertools.combinations(planes, n - stated.integers):
            x = crossing([*chosen, *zip(axes, whole, strict=True)])
            if x is not None and all(dot(a, x) <= b for a, b in stated.rows()):
                yield x


@pytest.mark.parametrize("seed", range(30))
def test_small_whole_data_against_every_vertex(seed):
    """Such data are often degenerate, and sometimes empty."""
    rng = np.random.default_rng(seed)
    rows = [(-inf, *rng.integers(-2, 3, 4)) for _ in range(5)]
    f, g = affine(*rng.integers(-3, 4, 4)), affine(*rng.integers(-2, 3, 3), 13)
    stated = model("min", f, g, [-2] * 3, [2] * 3, *rows)
    if ratios := [stated.ratio(x) for x in candidates(stated)]:
        assert optimum(stated).value == min(ratios)
    else:
        with pytest.raises(Empty):
            optimum(stated)


def seeds_of(family):
    return (seed for seed in itertools.count() if family_of(seed) == family)


def small(family, count):
    cases = (case for case in map(problem, seeds_of(family)) if case.model.n <= 3)
    return itertools.islice(cases, count)


@pytest.mark.parametrize("family", ["LinearFractional", "terms kinked", "cvxpy integer"])
def test_generated_optima_against_every_vertex(family):
    for case in small(family, 3):
        best = min if case.model.sense == "min" else max
        assert case.optimum.value == best(map(case.model.ratio, candidates(case.model)))


def test_no_point_beats_a_generated_worst_ratio():
    for case in small("WorstRatio", 4):
        stated, value, n = case.model, case.optimum.value, case.model.n
        level, rows = value - stated.sign * ENCLOSURE * abs(value), stated.rows()
        for f, g in stated.pairs:
            row = [stated.sign * (c - level * d) for c, d in zip(f.affine, g.affine, strict=True)]
            rows.append((row[:n], -row[n]))
        points = filter(None, map(crossing, itertools.combinations(rows, n)))
        assert not any(all(dot(a, x) <= b for a, b in rows) for x in points)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_seed_gives_one_problem_whose_optimum_is_feasible(family):
    seed = next(seeds_of(family))
    case = problem(seed)
    assert str(case) == str(problem(seed))
    assert case.model.violation(case.optimum.x) == 0
    assert case.model.ratio(case.optimum.x) == case.optimum.value


@pytest.mark.parametrize("family", [family for family in FAMILIES if "cvxpy" in family])
def test_cvxpy_is_given_the_models_ratio(family):
    for case in map(problem, itertools.islice(seeds_of(family), 4)):
        stated, point = case.state()
        # Numbering the entries of the variables shows where each lies in the model's order.
        sizes = [v.size for v in stated.variables]
        numbers = np.split(np.arange(case.model.n), np.cumsum(sizes)[:-1])
        x = np.empty(case.model.n)
        x[point(numbers if len(sizes) > 1 else numbers[0])] = case.optimum.x
        for variable, entries in zip(stated.variables, numbers, strict=True):
            variable.value = x[entries].reshape(variable.shape)
        worst = np.max if stated.sense == "min" else np.min
        ratio = worst(stated.numerator.value / stated.denominator.value)
        assert ratio == pytest.approx(float(case.optimum.value), rel=1e-10, abs=0)


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        (POLYGON, True),
        (BIG_M, True),
        (BY_HAND["dependent equations"][0], True),
        (BY_HAND["isolated entry"][0], True),
        (model("min", affine(1, -1e6), affine(0, 1), [1e6 + 1], [2e6]), False),
        # Far along the row, a change in its slope outweighs its limit.
        (
            model("max", affine(1, -1, 0), affine(0, 0, 1), [0, 0], [1e15] * 2, (-inf, 1, -1, 1)),
            False,
        ),
    ],
)
def test_an_optimum_that_rests_on_cancellation_is_ill_posed(stated, expected):
    assert well_posed(stated, optimum(stated)) is expected


def case_of(stated):
    return Case(stated, optimum(stated), False, Style("Box", "dense rows"), "by hand")


def verdict(stated, x, **changes):
    """The outcome of a converged result that reports the true ratio at x, but for the changes."""
    fields = {"status": Status.CONVERGED, "certified": False, "bound": None, "solver": "none"}
    if "ratio" not in changes:
        fields["ratio"] = float(stated.ratio(exact(x)))
    result = SimpleNamespace(**fields | changes)
    return judge.judge(case_of(stated), result, np.array(x, dtype=float)).kind


@pytest.mark.parametrize(
    ("stated", "x", "changes", "kind"),
    [
        (BIG_M, [3, 1], {"bound": 2.0, "certified": True}, "solved"),
        (BIG_M, [3, 1], {"bound": 2 - 1e-9}, "solved"),
        (BIG_M, [3, 1], {"bound": inf}, "solved"),
        (BIG_M, [3 + 3e-8, 1], {}, "solved"),
        (BIG_M, [3 - 2e-6, 1], {}, "solved"),
        (POLYGON, [7, 0], {"bound": -1.1}, "solved"),
        (BIG_M, [3, 1], {"bound": 2 - 4e-9}, "false bound"),
        (BIG_M, [3, 1], {"bound": np.nan}, "false bound"),
        (POLYGON, [7, 0], {"bound": -1.09}, "false bound"),
        (BIG_M, [0, 0], {"bound": 1.5, "status": Status.STALLED}, "false bound"),
        (BIG_M, [3 - 8e-6, 1], {}, "false status"),
        (BIG_M, [0, 0], {"status": Status.STALLED, "certified": True}, "false status"),
        (BIG_M, [3, 1], {"status": Status.UNBOUNDED}, "false status"),
        (BIG_M, [3 + 1e-7, 1], {}, "infeasible"),
        (BIG_M, [3, 1 - 1e-12], {}, "infeasible"),
        (BIG_M, [1e-9, 0], {"status": Status.STALLED}, "infeasible"),
        (POLYGON, [7, -1e-20], {}, "infeasible"),
        (BIG_M, [np.nan, 1], {"ratio": 2.0}, "infeasible"),
        (BIG_M, [0, 0], {"ratio": 2.0}, "false ratio"),
        (BIG_M, [3, 1], {"ratio": 2 + 1e-8}, "false ratio"),
        (BIG_M, [3, 1], {"ratio": np.nan}, "false ratio"),
        (BIG_M, [0, 0], {"status": Status.STALLED, "bound": 2.5}, "not converged"),
    ],
)
def test_the_judge_names_each_fault_of_a_doctored_result(stated, x, changes, kind):
    assert verdict(stated, x, **changes) == kind


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (InputError("The feasible set is empty: check the signs."), "false status"),
        (InputError("No feasible point was found, so the set seems to be empty."), "false status"),
        (InputError("The set may be empty, or its data in extreme units."), "error"),
        (ValueError("max() of an empty sequence"), "error"),
    ],
)
def test_an_error_while_the_domain_is_built_is_judged(monkeypatch, error, kind):
    def refuse(*_):
        raise error

    monkeypatch.setattr("benchmarks.generated.exact.statements.Constrained", refuse)
    assert judge.outcome(case_of(POLYGON)).kind == kind
