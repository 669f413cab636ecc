import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from support import generators, l21, orthonormal

from ratioopt import InputError, operators, registry

WEIGHTS = np.array([0.0, 1.0, 2.0, 0.5, 3.0])


def huber(z, delta):
    lengths = np.linalg.norm(z, axis=1)
    return np.where(lengths <= delta, lengths**2 / 2, delta * (lengths - delta / 2)).sum()


PENALTIES = [
    ("l21", {}, l21),
    ("l21", {"axis": 0}, lambda z: l21(z.T)),
    ("l21", {"weights": WEIGHTS}, lambda z: l21(WEIGHTS[:, None] * z)),
    ("l1", {}, lambda z: np.abs(z).sum()),
    ("l2", {}, np.linalg.norm),
    ("squared_l2", {}, lambda z: (z**2).sum()),
    ("huber", {"delta": 0.7}, lambda z: huber(z, 0.7)),
    ("nuclear", {}, lambda z: np.linalg.norm(z, "nuc")),
    ("hinge", {}, lambda z: z[z > 0].sum()),
    ("max", {}, np.max),
    ("cvar", {"level": 0.8}, lambda z: np.sort(z, axis=None)[-3:].mean()),
    ("cvar", {"level": 0.9}, lambda z: np.sort(z, axis=None)[-2:] @ [0.5, 1] / 1.5),
    ("cvar", {"level": 0.0}, np.mean),
    ("l2p", {"p": 1.3}, lambda z: (np.linalg.norm(z, axis=1) ** 1.3).sum()),
    ("top_k", {"k": 4}, lambda z: np.sort(np.abs(z), axis=None)[-4:].sum()),
]
OF_A_LENGTH = [
    ("capped", {"cap": 0.8}, lambda s: np.minimum(s, 0.8)),
    ("l2p", {"p": 0.5}, np.sqrt),
    ("l2p", {"p": 0.1}, lambda s: s**0.1),
]


@pytest.mark.parametrize(("name", "options", "penalty"), OF_A_LENGTH)
@pytest.mark.parametrize("step", [0.05, 1.0, 3.0])
def test_a_prox_that_is_not_convex_beats_a_whole_grid(name, options, penalty, step):
    lengths, grid = np.linspace(0, 4, 81), np.linspace(0, 4, 801)[:, None]
    z = registry.proximal[name](lengths[:, None] * [0.6, -0.8], step, **options)
    found = z @ [0.6, -0.8]
    assert np.allclose(z, found[:, None] * [0.6, -0.8])
    least = (penalty(grid) + (grid - lengths) ** 2 / (2 * step)).min(axis=0)
    assert np.all(penalty(found) + (found - lengths) ** 2 / (2 * step) <= least + 1e-12)


@pytest.mark.parametrize(("name", "options", "penalty"), PENALTIES)
@given(rng=generators, step=st.floats(0.01, 5))
def test_a_prox_leaves_a_subgradient(name, options, penalty, rng, step):
    v = rng.normal(size=(5, 3)) * (rng.random((5, 1)) < 0.8)
    z = registry.proximal[name](v, step, **options)
    for size in 10.0 ** rng.uniform(-4, 1, 20):
        for other in (z + size * rng.normal(size=z.shape), z * (1 + size), z * (1 - size)):
            assert penalty(other) >= penalty(z) + np.vdot(v - z, other - z) / step - 1e-9


EQUATIONS = {"A": [[1, 2, 0, 1], [2, 4, 0, 2], [0, 1, 1, 0]], "b": [1, 2, 3]}
SETS = [
    ("orthant", {}, (4,), lambda z: z.min() >= 0),
    ("box", {"lower": -1, "upper": 0.5}, (4,), lambda z: z.min() >= -1 and z.max() <= 0.5),
    ("sphere", {}, (4,), lambda z: np.isclose(z @ z, 1)),
    ("ball", {"radius": 2, "centre": 1}, (4,), lambda z: np.linalg.norm(z - 1) <= 2 + 1e-12),
    ("simplex", {"total": 2}, (4,), lambda z: z.min() >= 0 and np.isclose(z.sum(), 2)),
    ("affine", EQUATIONS, (4,), lambda z: np.allclose(EQUATIONS["A"] @ z, EQUATIONS["b"])),
    ("stiefel", {}, (4, 2), lambda z: np.allclose(z.T @ z, np.eye(2))),
    (
        "sparse",
        {"k": 2, "within": "sphere"},
        (4,),
        lambda z: np.isclose(z @ z, 1) and (z != 0).sum() <= 2,
    ),
    ("ball", {"axis": 1}, (4, 2), lambda z: np.linalg.norm(z, axis=1).max() <= 1 + 1e-12),
    ("procrustes", {}, (4, 2), lambda z: np.allclose(z.T @ z, np.eye(2))),
]


@pytest.mark.parametrize(("name", "options", "shape", "contains"), SETS)
@given(rng=generators, size=st.sampled_from([0, 1e-3, 1, 1e3]))
def test_a_projection_is_the_nearest_member(name, options, shape, contains, rng, size):
    v = size * rng.normal(size=shape)
    z = registry.projections[name](v, **options)
    assert contains(z)
    for reach in 10.0 ** rng.uniform(-3, 1, 20):
        other = registry.projections[name](z + reach * rng.normal(size=shape), **options)
        assert np.linalg.norm(z - v) <= np.linalg.norm(other - v) + 1e-9


def test_every_registered_operator_is_tested():
    assert {row[0] for row in PENALTIES + OF_A_LENGTH} == set(registry.proximal)
    assert {row[0] for row in SETS} | {"nonnegative_stiefel"} == set(registry.projections)


def test_reflections_are_allowed():
    np.testing.assert_allclose(operators.procrustes(np.diag([1, -1])), np.diag([1, -1]))


@given(generators)
def test_procrustes_recovers_a_rotation_and_agrees_with_scipy(rng):
    source, target, turn = rng.normal(size=(3, 8)), rng.normal(size=(3, 8)), orthonormal(rng, 5, 3)
    np.testing.assert_allclose(operators.procrustes(turn @ source, source), turn, atol=1e-9)
    expected = scipy.linalg.orthogonal_procrustes(source.T, target.T)[0].T
    np.testing.assert_allclose(operators.procrustes(target, source), expected, atol=1e-8)


def test_the_simplex_projection_survives_a_huge_offset():
    assert operators.project_simplex([1e18, 1e18, 0]).tolist() == [0.5, 0.5, 0]


def test_unsigned_input_does_not_wrap():
    assert operators.prox_l1(np.array([1, 200], dtype=np.uint8), 3).tolist() == [0, 197]


def test_a_registry_refuses_a_second_owner_but_allows_a_rerun():
    shelf = registry.Registry("toy")
    for _ in range(2):

        @shelf.register("double")
        def double(v):
            return 2 * v

    assert dict(shelf) == {"double": double}
    assert shelf.get("triple") is None
    with pytest.raises(InputError, match="taken by"):
        shelf.register("double")(l21)
