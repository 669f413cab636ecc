"""A problem, compiled once for a solve."""

from ratioopt._model.compile import compile_problem, model_of
from ratioopt._model.declaration import side, sign_of
from ratioopt._model.model import Model

__all__ = ["Model", "compile_problem", "model_of", "side", "sign_of"]
