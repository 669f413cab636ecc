"""Which solvers fit a problem."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ratioopt._core.errors import InputError, SolverMismatchError
from ratioopt._core.inputs import as_choice
from ratioopt._driver.multistart import Multistart
from ratioopt._driver.plain import ConesFirst, OnMethods, on_methods
from ratioopt._model import compile_problem
from ratioopt._model.findings import findings
from ratioopt._model.maps import has_kinks
from ratioopt._model.structure import Structure
from ratioopt._problem import RatioProblem
from ratioopt.domains import Affine
from ratioopt.forms import Subproblem
from ratioopt.forms._least_squares import is_gain_over_norm
from ratioopt.registry import solvers
from ratioopt.solvers import Convex, Reweighted, Solver
from ratioopt.terms import L2
from ratioopt.terms._function import Function
from ratioopt.terms._recorded import Recorded, RecordedMap
from ratioopt.terms._tree import leaves

_CVXPY = "cvxpy"  # the name of the solver of a model that has an engine of its own
# "auto" takes the first that fits. Registering a solver never changes what it means.
_SPECIAL = "local_search", "reweighted", "projected_gradient"
_PREFERENCE = *_SPECIAL, "convex", "admm", "manifold", "scipy"
_LARGE = 600, 2e6  # variables and entries of data, from which one programme takes many seconds
_DENSE_SYSTEM = 2**14  # entries, from which a linear programme takes tens of milliseconds


@dataclass(frozen=True, repr=False)
class Explanation:
    """What `explain` returns. Print it for a table.

    Attributes
    ----------
    obstacles : dict of str to str or None
        For each registered solver, why it cannot work on the problem, or None if it can.
    default : str or None
        The solver that ``inner="auto"`` picks.
    methods : dict of str to str
        For each plain method and constraint function, what was recognised in it, or which
        operation stands in the way of a certificate.
    """

    obstacles: dict[str, str | None]
    default: str | None
    methods: dict[str, str] = field(default_factory=dict)

    @property
    def fitting(self) -> list[str]:
        """The names of the solvers that fit."""
        return [name for name, obstacle in self.obstacles.items() if obstacle is None]

    def __repr__(self) -> str:
        width = max(map(len, self.obstacles)) + 2
        table = [
            name.ljust(width)
            + (f"no: {why}" if why else "yes" + ", the default" * (name == self.default))
            for name, why in self.obstacles.items()
        ]
        found = [f"{name}: {text}" for name, text in self.methods.items()]
        return "\n".join([*table, *[""] * bool(found), *found])


def explain(problem: RatioProblem) -> Explanation:
    """Say which registered solvers fit a problem, and why the others do not.

    Parameters
    ----------
    problem : RatioProblem
        An instance of a subclass, or a built-in problem.

    Returns
    -------
    Explanation
    """
    with np.errstate(all="ignore"):
        try:
            model = compile_problem(problem)
        except SolverMismatchError as error:  # no engine takes it unless one is named
            return Explanation(dict.fromkeys([*solvers, _CVXPY], str(error)), None)
        return _explain(Multistart.of(model, None, 0, np.random.default_rng(0)).probe())


def _explain(subproblem: Subproblem) -> Explanation:
    if subproblem._model.engine:
        others = dict.fromkeys(solvers, "only cvxpy can work on its expressions")
        return Explanation({**others, _CVXPY: None}, _CVXPY)
    obstacles = {name: _obstacle(solver, subproblem) for name, solver in solvers.items()}
    default = _default(subproblem)
    return Explanation(obstacles, default and default[1], findings(subproblem._model))


def _default(subproblem: Subproblem) -> tuple[Solver, str] | None:
    """The first solver that takes the terms, or else the first that takes the plain methods."""
    plain = on_methods(subproblem)
    for each in [plain] if _is_better_plain(subproblem) else [subproblem, plain]:
        for name in _preference(each):
            if not (solver := solvers[name]()).obstacle(each):
                solver = (
                    ConesFirst() if name == "convex" and ConesFirst.suits(each._model) else solver
                )
                return solver if each is subproblem else OnMethods(solver), name
    return None


def _is_better_plain(subproblem: Subproblem) -> bool:
    """Whether the kinks that were recognised are not worth giving up a descent on gradients."""
    model, structure = subproblem._model, subproblem._model.structure
    if structure.differentiable or structure.integer or not model.plain.structure.differentiable:
        return False
    if structure.convex and structure.homogenisable:
        return False
    found = leaves(subproblem.terms)
    for sign, term in found:
        of = getattr(term, "of", None)
        if isinstance(of, RecordedMap) and not of.affine and sign < 0:  # no tangent bounds it
            return True
        if isinstance(term, Recorded) and not term.convexity and has_kinks(term.tape):
            return True
    # A subtracted kink is a ridge, and that of a whole norm is seldom met.
    kinks = [t for sign, t in found if sign > 0 and not t.differentiable and type(t) is not L2]
    return not kinks and bool(Reweighted().obstacle(subproblem))


def _preference(subproblem: Subproblem) -> tuple[str, ...]:
    """The order in which "auto" tries the solvers on this problem."""
    if subproblem.domain._solver:
        return (subproblem.domain._solver,)
    structure = subproblem._model.structure
    first = next((names for holds, names in _TABLE if holds(structure, subproblem)), ())
    return *first, *_PREFERENCE


def _has_splitting(subproblem: Subproblem) -> bool:
    return "split_form" in subproblem._model.hooks and not subproblem.domain.discrete


def _lacks_gradients(structure: Structure, subproblem: Subproblem) -> bool:
    methods = (each for each in structure.methods if isinstance(each, Function))
    return not all(each.has_gradient(subproblem.x) for each in methods)


def _is_large_and_dense(structure: Structure, subproblem: Subproblem) -> bool:
    """Whether a programme's many factorisations cost far more than ADMM's one."""
    domain, x, data = subproblem.domain, subproblem.x, subproblem._model.constraints
    if (
        not domain.convex
        or structure.differentiable
        or is_gain_over_norm(subproblem.objective, x, data)
    ):
        return False
    if isinstance(domain, Affine) and domain.normals.size > _DENSE_SYSTEM:
        return subproblem.terms.curvature == "unknown"  # then each step is a programme
    return x.size > _LARGE[0] and structure.entries > _LARGE[1]


# The first row that holds for a problem's structure puts its solvers first.
_TABLE: list[tuple[Callable[[Structure, Subproblem], bool], tuple[str, ...]]] = [
    (lambda s, at: s.integer, ("convex", "local_search")),
    # Where autograd cannot follow the methods, a hand-written splitting is all that there is.
    (lambda s, at: _has_splitting(at) and _lacks_gradients(s, at), ("admm",)),
    (lambda s, at: _has_splitting(at), (*_SPECIAL, "admm")),
    # Tangents to a smooth concave part converge slowly.
    (lambda s, at: s.constrained and s.differentiable and not s.homogenisable, ("scipy",)),
    (lambda s, at: s.constrained, ("convex", "scipy")),
    (_is_large_and_dense, (*_SPECIAL, "admm")),
    # While λ has the wrong sign a penalty is subtracted, and `Reweighted` only seems to fit.
    (lambda s, at: s.convex and not s.differentiable and s.homogenisable, ("convex",)),
    # ADMM has no prox for a kink inside a method.
    (
        lambda s, at: not all(getattr(m, "differentiable", True) for m in s.methods),
        ("convex", "scipy"),
    ),
    (lambda s, at: s.maxima, ("local_search", "convex", "scipy")),
]


def _obstacle(kind: type[Solver], subproblem: Subproblem) -> str | None:
    try:
        solver = kind()
    except TypeError:
        return "it has settings without defaults, so pass an instance"
    obstacle = solver.obstacle(subproblem)
    return obstacle if obstacle and solver.obstacle(on_methods(subproblem)) else None


def choose_solver(inner: object, subproblem: Subproblem) -> tuple[Solver, str]:
    """The solver and its name, or a refusal that names the solvers that fit."""
    problem = subproblem._model.name
    if subproblem._model.engine:  # which `inner` has named already
        return Convex(), _CVXPY if inner == "auto" else str(inner)
    if isinstance(inner, str) and as_choice(inner, "solver", ["auto", *solvers]) == "auto":
        if default := _default(subproblem):
            return default
        raise SolverMismatchError(f"No built-in solver fits {problem}:\n{_explain(subproblem)}")
    solver, name = resolve(inner)
    if obstacle := solver.obstacle(subproblem):
        if not solver.obstacle(on_methods(subproblem)):
            return OnMethods(solver), name
        fitting = ", ".join(_explain(subproblem).fitting) or "none"
        raise SolverMismatchError(
            f"{type(solver).__name__} cannot solve {problem}: {obstacle}. Solvers that fit: "
            f"{fitting}."
        )
    return solver, name


def resolve(inner: object) -> tuple[Solver, str]:
    if isinstance(inner, str):
        return solvers[inner](), inner
    if not isinstance(inner, Solver):
        raise InputError(f'inner must be a name or a Solver, as "admm" or ADMM(), not {inner!r}.')
    names = (name for name, kind in solvers.items() if kind is type(inner))
    return inner, next(names, type(inner).__name__)
