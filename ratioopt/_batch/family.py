"""Instances that differ only in their data, evaluated with one row of X for each."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ratioopt._batch.sets import Sets, sets_of, stacked
from ratioopt._core.arrays import Array
from ratioopt._core.tolerances import ZERO_DENOMINATOR
from ratioopt._model import Model
from ratioopt._numerics.linalg import dense
from ratioopt._tape import Step, Tape, record
from ratioopt._tape.tape import hashable
from ratioopt.terms import Map

# Optima often lie on the kinks of these operations, where a gradient method does not converge.
_KINKED = {"maximum", "minimum", "max", "sort", "singular_values", "eigenvalues"}
_MOST_VARIABLES = 500  # the checker walks along each, which would take too long with more
_MOST_ENTRIES = 2**18  # that an evaluation of one row reads and writes
_BATCH_ENTRIES = 2**22  # the same, for all rows
_VECTORS = 40  # of the size of x, that a descent keeps for each row


@dataclass(frozen=True, eq=False)
class Member:
    """A smooth model as tapes: its numerators, its denominators, and what combines their ratios."""

    tapes: tuple[Tape, ...]
    sets: Sets
    sign: float

    @classmethod
    def of(cls, model: Model) -> "Member | None":
        """None if it cannot descend in a batch."""
        size = math.prod(model.domain.shape)
        if model.kind == "worst" or model.engine or model.span or size > _MOST_VARIABLES:
            return None
        if model.packing.has_margin or not model.hooks <= {"starts"}:
            return None
        if (sets := sets_of(model.domain)) is None:
            return None
        found = [_tape(model, "numerator"), _tape(model, "denominator")]
        found += [model.tape("combine")] * (model.kind == "sum")
        tapes = tuple(tape for tape in found if tape is not None and _is_smooth(tape))
        if len(tapes) < len(found) or all(tape.constant(-1) is not None for tape in tapes[:2]):
            return None
        shapes = {tape.shape for tape in tapes[:2]} - {(), (1,)}
        if len(shapes) > (model.kind == "sum") or any(len(shape) > 1 for shape in shapes):
            return None
        member = cls(tapes, sets, model.sign)
        combines = all(tape.shape == () and tape.constant(-1) is None for tape in tapes[2:])
        return member if combines and member.entries <= _MOST_ENTRIES else None

    @property
    def key(self) -> Hashable:
        return self.sign, self.sets.key, *(tape.key for tape in self.tapes)

    @cached_property
    def entries(self) -> int:
        sizes = [math.prod(step.shape) for tape in self.tapes for step in tape.steps]
        return sum(sizes) + _VECTORS * sizes[0]

    @property
    def most_rows(self) -> int:
        return _BATCH_ENTRIES // self.entries


def _tape(model: Model, name: str) -> Tape | None:
    """The tape of a method, or a new one for a number or for affine terms."""
    if name in model.recordings:
        return model.tape(name)
    part, zero = getattr(model, name), np.zeros(model.domain.shape)
    if not isinstance(part, Map):
        if part.curvature != "affine":
            return None
        A, b = part.gradient_at(zero).ravel(), part.value_at(zero)
    elif part.affine and zero.size * len(b := part(zero).ravel()) <= _MOST_ENTRIES:
        A = dense(part.jacobian(zero))
    else:
        return None
    tape = record((lambda x: A @ x.ravel() + b) if A.any() else (lambda x: b), zero.shape)
    return tape if isinstance(tape, Tape) else None


def _is_smooth(tape: Tape) -> bool:
    return not any(
        step.operation in _KINKED
        or (step.operation == "abs" and not tape.steps[step.operands[0]].is_complex)
        for step in tape.steps
    )


@dataclass(frozen=True, eq=False)
class Replay:
    """A tape with constants for each row. One that all rows share has no axis for them."""

    tape: Tape
    constants: list[Array]

    @classmethod
    def of(cls, tapes: Sequence[Tape]) -> "Replay":
        each = map(stacked, zip(*(tape.constants for tape in tapes), strict=True))
        return cls(tapes[0], [whole[0] if len(whole) == 1 else whole for whole in each])

    def take(self, rows: Array) -> "Replay":
        pairs = zip(self.constants, self.tape.constants, strict=True)
        return Replay(self.tape, [c.take(rows, 0) if c.ndim > one.ndim else c for c, one in pairs])

    def __call__(self, X: Array) -> tuple[Array, Callable[[Array], Array]]:
        """The values, and the pull-back of weights on them, for flat rows."""
        values, pull_back = self.tape.vjp(
            X.reshape(len(X), *self.tape.steps[0].shape), self.constants
        )
        return values, lambda weights: pull_back(weights).reshape(X.shape)


def _joined(*parts: Replay) -> Replay:
    """One tape that concatenates their results, and evaluates their common steps once."""
    steps, constants, ones, ends = [parts[0].tape.steps[0]], list[Array](), list[Array](), []
    known: dict[Hashable, int] = {}

    def place_of(key: Hashable, step: Step) -> int:
        if key not in known:
            known[key] = len(steps)
            steps.append(step)
        return known[key]

    for part in parts:
        moved = [0]
        for step in part.tape.steps[1:]:
            if step.operands:
                step = step._replace(operands=tuple(moved[i] for i in step.operands))
                moved.append(place_of((*step[:-1], hashable(step.parameter)), step))
                continue
            whole, one = part.constants[step.parameter], part.tape.constants[step.parameter]
            if step is part.tape.steps[-1] and not step.shape:
                whole, one, step = whole[..., None], one[None], step._replace(shape=(1,))
            key = step.shape, step.is_complex, hashable(whole)
            moved.append(place_of(key, step._replace(parameter=len(ones))))
            constants.append(whole)
            ones.append(one)
        if not steps[end := moved[-1]].shape:
            end = place_of(("vector", end), Step("reshape", (end,), ((),), (1,), False))
        ends.append(end)
    shapes = tuple(steps[end].shape for end in ends)
    steps.append(Step("concatenate", tuple(ends), shapes, (sum(map(sum, shapes)),), False))
    used = {step.parameter for step in steps if step.operation == "constant"}
    constants = [whole if i in used else ones[i] for i, whole in enumerate(constants)]
    return Replay(Tape(steps, ones), constants)


@dataclass(frozen=True, eq=False)
class Family:
    """A loss is the objective, negated where it is maximised, and infinite where it is undefined.

    Attributes
    ----------
    owners : ndarray of int
        The member that each row is of.
    negative : ndarray of bool
        For each member, whether any evaluation so far has met a negative denominator.
    """

    sides: Replay
    combine: Replay | None
    sets: Sets
    sign: float
    most_rows: int
    owners: Array
    negative: Array

    @classmethod
    def of(cls, members: Sequence[Member]) -> "Family":
        first, count = members[0], len(members)
        above, below, *rest = map(Replay.of, zip(*(each.tapes for each in members), strict=True))
        return cls(
            _joined(above, below),
            rest[0] if rest else None,
            first.sets.stack([each.sets for each in members]),
            first.sign,
            first.most_rows,
            np.arange(count),
            np.zeros(count, dtype=bool),
        )

    def take(self, rows: Array) -> "Family":
        return replace(
            self,
            sides=self.sides.take(rows),
            combine=self.combine and self.combine.take(rows),
            sets=self.sets.take(rows),
            owners=self.owners[rows],
        )

    def parts(self, X: Array) -> tuple[Array, Array]:
        """The numerators and the denominators."""
        return self._split(self.sides(X)[0])

    def losses(self, X: Array) -> Array:
        return self._combined(*self.parts(X))[0]

    def losses_and_gradients(self, X: Array) -> tuple[Array, Array]:
        """A point without a finite gradient counts as undefined."""
        values, pull_back = self.sides(X)
        losses, weights = self._combined(*self._split(values))
        G = pull_back(np.hstack(weights()))
        if not np.isfinite(G.sum()):
            undefined = ~np.isfinite(G).all(axis=1)
            losses[undefined], G[undefined] = np.inf, 0.0
        return losses, G

    def sensitivity(self, X: Array) -> Callable[[Array], Array]:
        """The steeper of the numerators' and the denominators' slopes, as a share of the loss."""
        losses, weights = self._combined(*self.parts(X))
        above, below = (each / np.abs(losses)[:, None] for each in weights())

        def at(Y: Array) -> Array:
            values, pull_back = self.sides(Y)
            up = pull_back(np.hstack([above, 0 * below]))
            if self.combine is None:
                down = pull_back(np.hstack([0 * above, below]))
            else:  # the rest of the loss, with the bend of `combine`
                there = np.hstack(self._combined(*self._split(values))[1]())
                down = pull_back(there) / np.abs(losses)[:, None] - up
            return np.maximum(np.abs(up), np.abs(down))

        return at

    def _split(self, values: Array) -> tuple[Array, Array]:
        (count,), _ = self.sides.tape.steps[-1].shapes
        return values[:, :count], values[:, count:]

    def _combined(self, f: Array, g: Array) -> tuple[Array, Callable[[], tuple[Array, Array]]]:
        """The losses, and a function for their derivatives by f and by g."""
        ratios = f / g
        values, pull_back = self.combine(ratios) if self.combine else (ratios[:, 0], None)
        losses = np.where(np.isfinite(values), self.sign * values, np.inf)
        if not 0 < g.min() <= g.max() < np.inf:
            least, most = g.min(axis=1), g.max(axis=1)
            losses[~((least > 0) & (most < np.inf))] = np.inf
            self.negative[self.owners[least < -ZERO_DENOMINATOR * np.abs(most)]] = True

        def weights() -> tuple[Array, Array]:
            above = (pull_back(np.array(self.sign)) if pull_back else self.sign) / g
            return _summed_like(above + 0 * f, f), _summed_like(-above * ratios, g)

        return losses, weights


@dataclass(frozen=True, eq=False)
class Interference(Family):
    """The same instances, with the geometric mean of the denominators less `noise` as the loss."""

    noise: Array  # for each member

    def _combined(self, f: Array, g: Array) -> tuple[Array, Callable[[], tuple[Array, Array]]]:
        means = np.exp(np.log(g).mean(axis=1))
        losses = np.where(means > 0, means - self.noise[self.owners], np.inf)
        return losses, lambda: (np.zeros(f.shape), means[:, None] / (g.shape[1] * g))


def _summed_like(weights: Array, part: Array) -> Array:
    """The weights in the shape of a part, which may be one value that all the ratios share."""
    return weights if weights.shape == part.shape else weights.sum(axis=1, keepdims=True)
