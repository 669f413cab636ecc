"""What is optimised: an objective evaluates points, and builds the subproblem at each."""

from ratioopt._model import Model
from ratioopt._objectives.base import Objective, Point
from ratioopt._objectives.ratio import Ratio
from ratioopt._objectives.sum import SumOf
from ratioopt._objectives.worst import Worst

__all__ = ["Objective", "Point", "objective_of"]


def objective_of(model: Model) -> Objective:
    return (
        Ratio(model) if model.kind == "ratio" else (SumOf if model.kind == "sum" else Worst)(model)
    )
