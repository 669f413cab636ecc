"""From a problem to its model."""

import copy
from dataclasses import replace
from operator import is_
from typing import Any, cast

import numpy as np

from ratioopt._core.alignment import Labels
from ratioopt._core.errors import ProblemError, warn
from ratioopt._core.inputs import holds_complex
from ratioopt._core.tolerances import PROBE_SEED
from ratioopt._model.declaration import FORMS, Problem, side, sign_of, vector_side
from ratioopt._model.model import Model, Span
from ratioopt._model.recordings import recordings, understood
from ratioopt._numerics.autodiff import LIBRARIES
from ratioopt._tape import Tape
from ratioopt.domains import Constrained, Domain, Product, SmoothDomain
from ratioopt.domains._moves import is_isolated
from ratioopt.domains._packing import Packing, packing_of
from ratioopt.domains._pymanopt import AnyManifold
from ratioopt.domains._recorded import sources_of
from ratioopt.terms import Sum
from ratioopt.terms._tree import Node

_HOOKS = "starts", "neighbours", "refine", "bound", "sample", "search", *FORMS
_PARTS = "numerator", "denominator"


def compile_problem(problem: Problem, x0: object = None, inner: object = "auto") -> Model:
    """The model that a solve from `x0` by the solver `inner` works on."""
    if isinstance(problem, type) or not hasattr(problem, "_compiled"):
        raise ProblemError(f"problem must be an instance of a RatioProblem subclass: {problem!r}.")
    return problem._compiled(x0, inner)


def reduced_model(problem: Problem, x0: object) -> Model:
    """The model of the problem's own smaller version if it has one, and else of the problem."""
    _check(problem)
    whole = _packing(problem, holds_complex(x0))
    if (reduction := problem.reduced()) is None:
        return model_of(problem, whole)
    return replace(model_of(reduction[0]), span=Span(reduction[1], whole))


def outline_of(problem: Problem, x0: object) -> Model:
    """A model with the tapes of the methods, but with empty trees and no constraints.

    That is all that a batch needs, and building the trees would take longer than its descent.
    """
    _check(problem)
    return _outline(problem, _packing(problem, holds_complex(x0)))


def _outline(problem: Problem, packing: Packing) -> Model:
    return Model(
        problem=problem,
        kind=problem._kind,
        sign=sign_of(problem),
        numerator=Sum([]),
        denominator=Sum([]),
        recordings=recordings(problem, packing),
        packing=packing,
        constraints=None,
        hooks=frozenset(filter(problem._gives, _HOOKS)),
    )


def model_of(problem: Problem, packing: Packing | None = None) -> Model:
    """The model of the problem itself, without any reduction."""
    packing, labels, kind = packing or _packing(problem), _labels(problem), problem._kind
    if kind == "ratio":
        sides: list[Any] = [side(problem, name, packing, labels) for name in _PARTS]
    else:
        rows = Labels()
        sides = [vector_side(problem, name, packing, labels, rows) for name in _PARTS]
    parts = dict(zip(_PARTS, sides, strict=True), combine=problem._combined())
    tapes = (outline := _outline(problem, packing)).recordings
    methods: dict[str, Any] = {
        name: part.terms[0][1] if isinstance(part := parts[name], Sum) else part
        for name, tape in tapes.items()
        if isinstance(tape, Tape)
    }
    for name, method in methods.items():
        parts[name] = understood(
            method, cast(Tape, tapes[name]), packing, "combine" if name == "combine" else kind
        )
    return replace(outline, **parts, methods=methods, constraints=packing.domain._constraint_data)


def _labels(problem: Problem) -> Labels:
    """The order of x: that of the first term with pandas labels, or else of the domain."""
    parts = [getattr(problem, name, None) for name in _PARTS]
    trees = [each for p in parts for each in (p if isinstance(p, list | tuple) else [p])]
    nodes = (node for tree in trees if isinstance(tree, Node) for _, node in tree._nodes())
    first = next(
        (each for each in (*nodes, problem.domain) if getattr(each, "_labels", None)), None
    )
    return Labels(list(first._labels), str(first)) if first else Labels()


def _packing(problem: Problem, given_complex: bool = False) -> Packing:
    given = _current(problem.domain)
    given = given._aligned(_labels(problem)) if isinstance(given, Domain) else given
    packing = copy.copy(packing_of(given, given_complex=given_complex))
    packing.given, domain = given, packing.domain
    unknown = domain.projects and not (domain.discrete or isinstance(domain, SmoothDomain))
    if unknown and not domain.convex and domain._constraint_data is None:
        rng = np.random.default_rng(PROBE_SEED)
        if all(is_isolated(domain, domain.random(rng)) for _ in range(3)):
            packing.domain = copy.copy(domain)
            packing.domain.discrete = True
    return packing


def _current(domain: Any) -> Any:
    """The domain, stated anew if the data of a constraint's function have changed since."""
    if type(domain) is Product:
        factors = list(map(_current, domain.factors))
        return domain if all(map(is_, factors, domain.factors)) else Product(*factors)
    if not isinstance(domain, Constrained):
        return domain
    data, inner = packing_of(domain).domain._constraint_data, _current(domain.domain)
    if inner is domain.domain and all(each.is_current() for each in sources_of(data)):
        return domain
    (other := copy.copy(domain))._state(inner, domain._start, Labels(domain._labels))
    return other


def _check(problem: Problem) -> None:
    name, domain = type(problem).__name__, getattr(problem, "domain", None)
    if not isinstance(domain, Domain | AnyManifold):
        raise ProblemError(
            f"{name}.domain is {domain!r}. Set it to one of ratioopt.domains, or to a pymanopt "
            "manifold."
        )
    if problem.autodiff not in tuple(LIBRARIES):
        raise ProblemError(
            f'{name}.autodiff must be "autograd", "differences", "torch" or "jax", '
            f"not {problem.autodiff!r}."
        )
    if problem.sense not in ("min", "max"):
        raise ProblemError(f'{name}.sense must be "min" or "max", not {problem.sense!r}.')
    if _holds_constraints(getattr(problem, "constraints", None)):
        warn(
            f"{name}.constraints is ignored. Constraints belong to the domain: set "
            "domain = Constrained(domain, constraints), from ratioopt.domains."
        )


def _holds_constraints(value: Any) -> bool:
    """Whether an attribute holds SciPy's constraints, which a newcomer may expect us to read."""
    items = value if isinstance(value, list | tuple) else [value]
    return any(
        hasattr(item, "keep_feasible") or (isinstance(item, dict) and "fun" in item)
        for item in items
    )
