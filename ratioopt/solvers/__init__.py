"""Inner solvers: frozen settings that lower ``f - λg``. A run's state lives outside them."""

from ratioopt._core.stored import publish
from ratioopt.solvers._admm import ADMM
from ratioopt.solvers._base import InnerResult, Solver
from ratioopt.solvers._convex import Convex
from ratioopt.solvers._local_search import LocalSearch
from ratioopt.solvers._manifold import Manifold
from ratioopt.solvers._projected_gradient import ProjectedGradient
from ratioopt.solvers._reweighted import Reweighted
from ratioopt.solvers._scipy import SciPy
from ratioopt.solvers._swaps import Swaps

__all__ = [
    "ADMM",
    "Convex",
    "InnerResult",
    "LocalSearch",
    "Manifold",
    "ProjectedGradient",
    "Reweighted",
    "SciPy",
    "Solver",
    "Swaps",
]

publish(globals())
