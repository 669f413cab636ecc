"""On a discrete set, converged means that no change of one entry and no swap is better."""

import itertools

import autograd.numpy as anp
import numpy as np
import pytest
from cases.checks import assert_solved, of_kind
from support import declare

from ratioopt import SumOfRatios, WorstRatio, solve
from ratioopt.domains import Domain, Projected
from ratioopt.terms import Dot, Linear


class Subsets(Domain):
    """The subsets that are not empty."""

    discrete = compact = True

    def __init__(self, n):
        self.shape = (n,)

    def project(self, v):
        return 1.0 * ((v > 0.5) | (np.arange(len(v)) == v.argmax()))


@pytest.mark.parametrize(("n", "x0"), [(4, None), (4, [1, 0, 0, 0]), (7, None)])
def test_the_densest_part_of_a_complete_graph_is_all_of_it(n, x0):
    A = 1 - np.eye(n)
    assert_solved(declare(Subsets(n), lambda x: x @ A @ x / 2, anp.sum, "max"), (n - 1) / 2, x0=x0)


def sum_rate(x):
    return anp.sum(anp.log2(1 + x / (0.01 + anp.sum(x) - x)))


@pytest.mark.parametrize(
    ("n", "projection"),
    [
        (2, lambda v: (v > 0.5) * 1.0),
        (3, lambda v: (v > 0.5) * 1.0),
        (2, lambda v: np.round(v.clip(0, 1))),
    ],
)
def test_a_flat_projection_is_searched_as_a_discrete_set(n, projection):
    problem = declare(Projected(n, projection), sum_rate, 1, "max")
    assert_solved(problem, np.log2(101), x0=np.ones(n))


def three_largest(v):
    return 1.0 * np.isin(np.arange(len(v)), np.argsort(v)[-3:])


SETS = {
    "subsets": (Subsets(6), (0, 1), lambda x: any(x)),
    "three": (Projected(6, three_largest), (0, 1), lambda x: sum(x) == 3),
    "signs": (Projected(6, lambda v: np.where(v > 0, 1.0, -1.0)), (-1, 1), lambda x: True),
    "kilowatts": (Projected(6, lambda v: 1e3 * (v > 500)), (0, 1e3), lambda x: True),
}


@pytest.mark.parametrize("sense", ["min", "max"])
@pytest.mark.parametrize("style", ["methods", "terms", "sum", "worst"])
@pytest.mark.parametrize("name", SETS)
def test_no_neighbour_of_a_converged_point_is_better(name, style, sense):
    domain, levels, allowed = SETS[name]
    C, D = np.random.default_rng(0).uniform(-1, 1, (2, 2, 6)) / levels[1]
    if style in ("methods", "terms"):
        C, D = C[:1], D[:1]
    above, below = Linear(C, offset=np.full(len(C), 7)), Linear(D, offset=np.full(len(C), 7))
    problem = {
        "methods": lambda: declare(domain, lambda x: C[0] @ x + 7, lambda x: D[0] @ x + 7, sense),
        "terms": lambda: declare(domain, Dot(C[0]) + 7, Dot(D[0]) + 7, sense),
        "sum": lambda: of_kind(SumOfRatios, domain, above, below, sense),
        "worst": lambda: of_kind(WorstRatio, domain, above, below, sense),
    }[style]()
    sign = 1 if sense == "min" else -1

    def loss(x):
        return (np.max if style == "worst" else np.sum)(sign * (C @ x + 7) / (D @ x + 7))

    result = solve(problem, x0=np.repeat(levels, 3))
    assert result.converged
    for x in filter(allowed, itertools.product(levels, repeat=6)):
        changed = np.sum(x != result.x)
        if changed == 1 or (changed == 2 and sum(x) == result.x.sum()):
            assert loss(x) >= loss(result.x) - 1e-12
