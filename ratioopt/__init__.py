"""Minimise or maximise f(x) / g(x) over a constraint set."""

from ratioopt import admm, domains, forms, operators, problems, registry, solvers, terms
from ratioopt._core.errors import (
    ConvergenceWarning,
    DataWarning,
    InputError,
    NumericalError,
    ProblemError,
    RatiooptError,
    SolverMismatchError,
)
from ratioopt._core.result import Result, Status, Step
from ratioopt._driver.choice import Explanation, explain
from ratioopt._driver.compare import Comparison, compare
from ratioopt._driver.many import solve_many
from ratioopt._driver.solve import solve
from ratioopt._problem import RatioProblem
from ratioopt._several import SumOfRatios, WorstRatio

__version__ = "0.3.0"

__all__ = [
    "Comparison",
    "ConvergenceWarning",
    "DataWarning",
    "Explanation",
    "InputError",
    "NumericalError",
    "ProblemError",
    "RatioProblem",
    "RatiooptError",
    "Result",
    "SolverMismatchError",
    "Status",
    "Step",
    "SumOfRatios",
    "WorstRatio",
    "admm",
    "compare",
    "domains",
    "explain",
    "forms",
    "operators",
    "problems",
    "registry",
    "solve",
    "solve_many",
    "solvers",
    "terms",
]
