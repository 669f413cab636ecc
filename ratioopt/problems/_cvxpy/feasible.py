"""The feasible set of a cvxpy model. A point is held against the user's own expressions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.unary_operators import NegExpression

from ratioopt._conic import Multipliers, Programme
from ratioopt._core.arrays import TINY, Array
from ratioopt._core.tolerances import FEASIBLE, PROBE_SEED
from ratioopt.domains import Constrained, Euclidean
from ratioopt.domains._constraints import Constraints, Nonlinear
from ratioopt.problems._cvxpy.canonical import Canonical
from ratioopt.problems._cvxpy.variables import Entries, Node, evaluated

_ALLOWED = 1e-10  # the share of its terms by which a point may miss a cone: an engine's accuracy
_PROBE = 1e-3  # the share by which x is changed, to see the size of a constraint's terms
_INWARD = 10.0 ** np.arange(-12, -5)  # shares of the way to the centre, for a point just outside


def is_linear(constraint: Node) -> bool:
    kinds = cp.constraints.Inequality, cp.constraints.Equality, cp.NonNeg, cp.Zero
    return isinstance(constraint, kinds) and all(arg.is_affine() for arg in constraint.args)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Curved(Nonlinear):
    """All the constraints that are not linear. Its value is 1 plus the largest violation."""

    canonical: Canonical
    convex = True
    smooth = False

    def jacobian(self, v: Array, units: Array) -> Array:
        return np.zeros((1, len(v)))

    def impose(self, programme: Programme) -> None:
        self.canonical.impose(programme)


@dataclass(frozen=True, eq=False)
class _Convex(Constraints):
    centre: Array | None = None

    def restored(self, v: Array, units: Array | None = None) -> Array | None:
        """Newton's method does not suit cones, but a short step toward the centre does."""
        found = Constraints.restored(replace(self, nonlinear=()), v, units)
        if found is None or self.violation(found) <= FEASIBLE:
            return found
        inward = () if self.centre is None else (found + s * (self.centre - found) for s in _INWARD)
        return next((y for y in map(self.clip, inward) if self.violation(y) <= FEASIBLE), None)


class Feasible(Constrained):
    """`constraints` are copies of the user's, and `implied` those that the atoms ask for."""

    def __init__(
        self,
        entries: Entries,
        canonical: Canonical,
        constraints: list[Node],
        implied: list[Node],
        engine: str,
    ) -> None:
        self._entries, self._canonical, self._engine = entries, canonical, engine
        self.domain, self.constraints = Euclidean(entries.v.size), constraints
        self._curved = [c for c in constraints + implied if c.size and not is_linear(c)]
        limits, integer = entries.limits()
        ends = np.array([-np.inf]), np.array([1 + _ALLOWED])
        curved = (
            [] if canonical.is_plain else [_Curved(self._violation, *ends, canonical=canonical)]
        )
        self._take(
            data := _Convex.of(entries.v.size, [*limits, *curved, canonical.plain], integer), None
        )
        self._constraint_data = replace(data, centre=self._feasible)

    def _violation(self, v: Array) -> Array:
        return np.array([1 + np.max([0.0, *(np.max(share) for share in self._shares(v))])])

    def _shares(self, v: Array) -> Iterator[Array]:
        for constraint in self._curved:
            self._entries.hold(v)
            left, right = _sides(constraint)
            excess, size = left - right, np.abs(left) + np.abs(right)
            if (excess > _ALLOWED * size).any():  # perhaps only because the terms cancel
                rng = np.random.default_rng(PROBE_SEED)
                for _ in range(2):
                    self._entries.hold(v * (1 + _PROBE * rng.uniform(-1, 1, len(v))))
                    moved = np.abs(np.subtract(*_sides(constraint)) - excess)
                    size = np.fmax(size, np.nan_to_num(moved, posinf=0.0) / _PROBE)
            yield np.where(excess <= 0, 0.0, excess / (size + TINY))

    def _multipliers(self, found: Multipliers) -> tuple[Array, ...]:
        """Each is the derivative by a constant side, or else by the right side."""
        duals = self._canonical.dual_values(self._constraint_data.multipliers(found)[-1], found)
        return tuple(sign_of_limit(each) * _dual(each, duals) for each in self.constraints)

    def __repr__(self) -> str:
        return "of the model"


def _dual(constraint: Node, duals: dict[int, Array]) -> Array:
    """In the constraint's shape. That of a cone with several sides stays as cvxpy has it."""
    dual = np.asarray(duals.get(constraint.id, np.zeros(constraint.shape)))
    return dual if len(constraint.dual_variables) > 1 else dual.reshape(constraint.shape, order="F")


def sign_of_limit(constraint: Node) -> float:
    """The derivative of a minimum by a constraint's limit, over cvxpy's dual value."""
    if isinstance(constraint, cp.PSD):  # X << B is kept as B - X
        whole = constraint.args[0]
        last = whole.args[-1] if isinstance(whole, AddExpression) else whole
        return -1.0 if isinstance(last, NegExpression) and last.variables() else 1.0
    if not isinstance(constraint, cp.constraints.Inequality | cp.constraints.Equality):
        return -1.0 if isinstance(constraint, cp.Zero) else 1.0
    left, right = (bool(side.variables()) for side in constraint.args)
    return 1.0 if right and not left else -1.0


def _sides(constraint: Node) -> tuple[Array, Array]:
    """Values of which the first may be at most the second. cvxpy's own residuals take a solver."""
    args = [evaluated(arg) for arg in constraint.args]
    if isinstance(constraint, cp.constraints.Inequality):
        return args[0], args[1]
    if isinstance(constraint, cp.SOC):
        axis = constraint.axis if args[1].ndim > 1 else None
        return np.asarray(np.linalg.norm(args[1], axis=axis)), args[0]
    if isinstance(constraint, cp.PSD):
        values = np.linalg.eigvalsh(args[0] + args[0].conj().swapaxes(-1, -2))
        return (size := np.abs(values).max()) - values.min(), size
    if isinstance(constraint, cp.ExpCone):
        x, y, z = args
        edge = np.where((y == 0) & (x <= 0), 0.0, np.inf)
        return np.where(y > 0, y * np.exp(x / y), edge), z
    if isinstance(constraint, cp.PowCone3D):
        alpha = np.reshape(constraint.alpha.value, args[0].shape)
        return np.abs(args[2]), args[0] ** alpha * args[1] ** (1 - alpha)
    if isinstance(constraint, cp.PowConeND):
        return np.abs(args[1]), np.prod(args[0] ** constraint.alpha.value, axis=constraint.axis)
    size = max(np.abs(arg).max() for arg in args)
    return size + np.abs(constraint.residual), size
