"""A problem with its exact optimum."""

from dataclasses import dataclass

from benchmarks.generated.exact.model import Model
from benchmarks.generated.exact.oracle import Optimum
from benchmarks.generated.exact.statements import Statement, Style, in_cvxpy, on_constrained


@dataclass(frozen=True)
class Case:
    """Plain data. Nothing of ratioopt runs before `state`, which may raise."""

    model: Model
    optimum: Optimum
    cvxpy: bool
    style: Style
    description: str

    def state(self) -> Statement:
        return (in_cvxpy if self.cvxpy else on_constrained)(self.model, self.style)

    def __str__(self) -> str:
        value, x = float(self.optimum.value), [float(v) for v in self.optimum.x]
        return f"# {self.description}\n{self.model}\noptimum = {value}\nx = {x}"
