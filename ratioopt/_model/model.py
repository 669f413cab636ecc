"""All that a solve knows of its problem, and the way back to the user's own variables."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from ratioopt._core.arrays import Array, Variable, arrays_of, norm
from ratioopt._core.errors import InputError, ProblemError
from ratioopt._model.declaration import Problem
from ratioopt._model.recordings import Method, replayed
from ratioopt._model.structure import Structure
from ratioopt._tape import Tape, Unrecorded
from ratioopt.domains import Domain
from ratioopt.domains._constraints import Constraints
from ratioopt.domains._packing import Packing, conformed
from ratioopt.domains._recorded import sources_of
from ratioopt.terms import Map, Sum
from ratioopt.terms._function import Function, called

_ON_DOMAIN = 1e-12  # a lifted point this near is left alone, and so keeps its exact zeros
_OFF_DOMAIN = 1e-5  # x0 may miss the domain by this much, as one saved in float32 does


def infeasibility(domain: Domain, x: Array) -> float:
    nearest = domain.project(x)
    return norm(nearest - x) / (max(norm(x), norm(nearest)) or 1.0)


def default_starts(domain: Domain, rng: np.random.Generator) -> Iterator[Array]:
    yield (x := domain.random(rng))
    if domain.orthonormal and x.shape == (len(x), len(x)):
        yield x * np.r_[-1.0, np.ones(len(x) - 1)]  # descent cannot change the determinant's sign


@dataclass(frozen=True, eq=False)
class Span:
    """The user's x as ``basis @ y``, for a smaller problem's y. `whole` packs the user's x."""

    basis: Array
    whole: Packing

    def apply(self, x: Array) -> Array:
        return self.basis.conj().T @ x

    def invert(self, y: Array) -> Array:
        x, whole = self.basis @ y, self.whole
        if infeasibility(whole.domain, v := whole.pack(x)) < _ON_DOMAIN:
            return x
        return whole.unpack(whole.domain.project(v))


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """A problem in one real array v, which is what the driver and the solvers take.

    Attributes
    ----------
    problem : RatioProblem
        Whose hooks are called: the user's, or its smaller version within `span`.
    numerator, denominator : Sum, or a Map for several ratios
    constraints : Constraints or None
        The feasible set as data, unless it is known only by its projection.
    hooks : frozenset of str
        Those that the problem has of its own.
    recordings : dict
        For each of "numerator", "denominator" and "combine" that is a method, its tape or why it
        has none. The first two are functions of v, and the last of the ratios.
    methods : dict
        Those that have a tape, which has taken their place in the trees.
    engine : str or None
        For a model that only a cone programme can solve, the engine that is to.
    """

    problem: Problem
    kind: Literal["ratio", "sum", "worst"]
    sign: float
    numerator: Sum | Map
    denominator: Sum | Map
    packing: Packing
    constraints: Constraints | None
    hooks: frozenset[str] = frozenset()
    combine: Function | None = None
    recordings: Mapping[str, Tape | Unrecorded] = field(default_factory=dict)
    methods: Mapping[str, Method] = field(default_factory=dict)
    span: Span | None = None
    engine: str | None = None

    @property
    def name(self) -> str:
        return type(self.problem).__name__

    @property
    def domain(self) -> Domain:
        return self.packing.domain

    def tape(self, name: str) -> Tape | None:
        """That of "numerator", "denominator" or "combine", if it is a method and was recorded."""
        return found if isinstance(found := self.recordings.get(name), Tape) else None

    @cached_property
    def plain(self) -> "Model":
        """With each method as one smooth black box, for a solver that cannot take its terms."""
        names = self.methods.keys() - {"combine"}
        parts = {name: replayed(self.methods[name], self.recordings[name]) for name in names}  # type: ignore[arg-type]
        parts = {name: p.expanded() if self.kind == "ratio" else p for name, p in parts.items()}
        return replace(self, **parts) if parts else self

    def altered(self, v: Array, ratios: Array | None) -> str | None:
        """The name of a function whose own value at v is not that of its tape."""
        for name, method in self.methods.items():
            if (at := ratios if name == "combine" else v) is not None:
                tape, own = self.tape(name), method._value
                if tape and not tape.agrees(at, called(method.name, own, at)):
                    return method.name
        agree = all(each.agrees(v) for each in sources_of(self.constraints))
        return None if agree else "A constraint's function"

    @cached_property
    def structure(self) -> Structure:
        return Structure(self)

    def apply(self, x0: object) -> Array:
        """The point to solve from, for the user's x0."""
        whole = self.span.whole if self.span else self.packing
        x, data = conformed(x0, whole.template, "x0"), whole.domain._constraint_data
        distance = self.infeasibility(x)
        if data and distance <= _OFF_DOMAIN:  # test each row too, for variables in small units
            distance = data.violation(whole.pack(x).ravel(), at_zero=False)
        if not distance <= _OFF_DOMAIN:
            how_far = f", by a relative distance of {distance:.2g}" * bool(np.isfinite(distance))
            mend = " Pass problem.domain.project(x0)." * hasattr(whole.given, "project")
            raise InputError(
                f"x0 is off the domain {whole.given or 'of the problem'}{how_far}.{mend}"
            )
        return self.packing.pack(self.span.apply(x) if self.span else x)

    def invert(self, v: Array) -> Variable:
        """The user's x, in new arrays."""
        x = self.packing.unpack(v.copy())
        return self.span.invert(x) if self.span else x

    def infeasibility(self, x: Variable) -> float:
        """The relative distance of the user's x from the user's domain."""
        whole = self.span.whole if self.span else self.packing
        if not np.isfinite(v := whole.pack(x)).all():
            return np.inf
        distance = infeasibility(whole.domain, v)
        if whole.is_identity:
            return distance
        pairs = zip(arrays_of(x), arrays_of(whole.unpack(v)), strict=True)
        return max(distance, *(norm(a - b) / (norm(a) or 1.0) for a, b in pairs))

    def starts(self, rng: np.random.Generator) -> Iterable[Array]:
        if "starts" not in self.hooks and self.domain is not getattr(self.problem, "domain", None):
            return default_starts(self.domain, rng)
        return (self.packed(x, "starts") for x in self.problem.starts(rng))

    def neighbours(self, v: Array, rng: np.random.Generator) -> Iterable[Array]:
        return (self.packed(x, "neighbours") for x in self._ask("neighbours", v, rng) or ())

    def refine(self, v: Array) -> Array | None:
        return self.packed(self._ask("refine", v), "refine")

    def search(self, v: Array, rng: np.random.Generator) -> Array | None:
        return self.packed(self._ask("search", v, rng), "search")

    def bound(self, v: Array) -> float | None:
        return None if (bound := self._ask("bound", v)) is None else float(bound)

    def _ask(self, hook: str, v: Array, *more: object) -> Variable:
        if hook not in self.hooks:
            return None
        answer = getattr(self.problem, hook)(self.packing.unpack(v.copy()), *more)
        return iter(answer) if hook == "neighbours" else answer

    def packed(self, x: Variable, hook: str) -> Variable:
        """The packed point that a hook returned, or None if it returned none."""
        if x is None or self.packing.is_identity:
            return x
        name = f"A point from {self.name}.{hook}"
        v = self.packing.pack(conformed(x, self.packing.template, name))
        if not np.isfinite(v).all():
            raise ProblemError(f"{name} is not in {self.problem.domain}.")
        return v
