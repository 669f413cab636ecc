"""The declaration of a ratio in cvxpy, and what its curvatures allow."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ratioopt._core.arrays import arrays_of
from ratioopt._core.errors import InputError, ProblemError
from ratioopt._core.inputs import as_choice
from ratioopt._core.result import Result
from ratioopt._core.tolerances import GAP
from ratioopt._model import Model, sign_of
from ratioopt._problem import RatioProblem

# cvxpy's classes, which are not imported yet.
Expression = Any
Constraint = Any

_SHOWN = 160  # characters of an expression in a message


class CvxpyRatio(RatioProblem):
    r"""A ratio of cvxpy expressions under cvxpy constraints, solved to a certified optimum.

    $$\min_x \max_i \frac{f_i(x)}{g_i(x)} \qquad \text{or} \qquad
    \max_x \min_i \frac{f_i(x)}{g_i(x)}$$

    `solve` takes the values that its parameters have then. It fills the ``value`` of every
    variable, and the ``dual_value`` of every constraint. It needs cvxpy:
    ``pip install ".[cvxpy]"``.

    Parameters
    ----------
    numerator : cvxpy expression
        Convex when minimising, and concave when maximising. A vector, or a list of expressions,
        asks for the worst of several ratios.
    denominator : cvxpy expression
        Positive on the feasible set, and of a shape that broadcasts with the numerator's. An affine
        one serves for any ratio. Otherwise it is concave when minimising and convex when
        maximising, or the reverse if the best ratio is negative.
    constraints : sequence of cvxpy constraints
        They must follow cvxpy's rules of convexity.
    sense : {"min", "max"}
        Whether to minimise or to maximise the ratio.

    Attributes
    ----------
    variables : list of cvxpy.Variable
        In order of first appearance. ``result.x`` and ``x0`` are the value of the only one, or the
        tuple of their values.

    Raises
    ------
    ProblemError
        If cvxpy cannot verify the curvature of a part. The message names it.
    """

    numerator: Expression
    denominator: Expression

    def __init__(
        self,
        numerator: Expression,
        denominator: Expression,
        constraints: Iterable[Constraint] = (),
        *,
        sense: str = "min",
    ) -> None:
        try:
            import cvxpy as cp
        except ImportError as error:
            raise ImportError(
                'CvxpyRatio needs cvxpy. Install it with: pip install ".[cvxpy]"'
            ) from error
        self.sense = as_choice(sense, "sense", ["min", "max"])
        self.numerator = _as_expression(numerator, "numerator")
        self.denominator = _as_expression(denominator, "denominator")
        self.constraints = list(constraints) if isinstance(constraints, Iterable) else [constraints]
        for position, each in enumerate(self.constraints):
            if not isinstance(each, cp.constraints.constraint.Constraint):
                raise InputError(f"constraints[{position}] is no cvxpy constraint: {each!r}.")
        self._check()

    @property
    def variables(self) -> list[Expression]:
        parts = self.numerator, self.denominator, *self.constraints
        return list({id(v): v for part in parts for v in part.variables()}.values())

    def _check(self) -> None:
        f, g, minimised = self.numerator, self.denominator, self.sense == "min"
        if f.size > 1 and g.size > 1 and f.shape != g.shape:
            raise InputError(f"numerator has shape {f.shape}, but denominator has {g.shape}.")
        if not f.variables() and not g.variables():
            raise InputError("Neither numerator nor denominator holds a cvxpy variable.")
        aim = "minimise" if minimised else "maximise"
        above, below = ("convex", "concave") if minimised else ("concave", "convex")
        if not getattr(f, f"is_{above}")():
            raise ProblemError(f"To {aim}, the numerator must be {above}, but {_finding(f)}.")
        # The opposite curvature serves for a ratio below 0, unless the numerator rules that out.
        if not getattr(g, f"is_{below}")() and (f.is_nonneg() or not g.is_dcp()):
            raise ProblemError(f"To {aim}, the denominator must be {below}, but {_finding(g)}.")
        for position, each in enumerate(self.constraints):
            if not each.is_dcp():
                sides = "; ".join(map(_finding, each.args))
                raise ProblemError(
                    f"cvxpy cannot verify that constraints[{position}] is convex: {sides}."
                )

    def _compiled(self, x0: object, inner: object) -> Model:
        from ratioopt.problems._cvxpy.compile import cvxpy_model

        self._check()
        return cvxpy_model(self, inner)

    def _conclude(self, result: Result) -> None:
        """Fill the variables and the dual values, unless the answer shows that it is not convex."""
        from ratioopt.problems._cvxpy.feasible import sign_of_limit

        g, loss = self.denominator, sign_of(self) * result.ratio
        needed, found = ("convex", "concave") if loss < 0 else ("concave", "convex")
        is_zero = abs(loss) <= GAP * abs(result.history[0].ratio)
        if result.converged and not (result.certified or is_zero or getattr(g, f"is_{needed}")()):
            raise ProblemError(
                f"The best ratio is {'negative' if result.ratio < 0 else 'positive'}, so the "
                f"denominator must be {needed} or affine, but cvxpy finds it {found}. The problem "
                "is not convex."
            )
        for variable, value in zip(self.variables, arrays_of(result.x), strict=True):
            variable.save_value(value.copy())
        for position, each in enumerate(self.constraints):
            for dual in each.dual_variables:
                dual.save_value(None)
            if result.multipliers and each.size:
                prices = result.multipliers[position]
                each.save_dual_value(sign_of(self) * sign_of_limit(each) * np.array(prices))


def _as_expression(value: Any, name: str) -> Expression:
    import cvxpy as cp

    try:
        expression = cp.hstack(value) if isinstance(value, list | tuple) else value
        expression = expression if isinstance(expression, cp.Expression) else cp.Constant(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a cvxpy expression, not {value!r}.") from error
    if expression.is_complex():
        raise InputError(f"{name} must have a real value, as cp.abs(z) and cp.real(z) do.")
    return expression


def _finding(expression: Expression) -> str:
    """What cvxpy knows of an expression, or of its smallest part of which it knows nothing."""
    while unknown := [part for part in expression.args if not part.is_dcp()]:
        expression = unknown[0]
    text = " ".join(str(expression).split())
    text = text if len(text) <= _SHOWN else f"{text[: _SHOWN // 2]} ... {text[-_SHOWN // 2 :]}"
    if not expression.is_dcp():
        hint = ". Write sqrt(quad_form(w, S)) as norm(R @ w), where R = np.linalg.cholesky(S).T"
        is_root = any(
            type(arg).__name__ in ("QuadForm", "quad_over_lin") for arg in expression.args
        )
        return f"cvxpy cannot verify the curvature of {text}" + hint * is_root
    return f"{text} is {expression.curvature.lower()}"
