"""The tapes of a problem's methods."""

import math

import numpy as np

from ratioopt._model.declaration import Problem
from ratioopt._tape import Tape, Unrecorded, record
from ratioopt.domains._packing import Packing
from ratioopt.terms import Linear, Map, Term


def recordings(problem: Problem, packing: Packing) -> dict[str, Tape | Unrecorded]:
    """By the name of each method. This is all that tells instances of one shape apart."""
    found: dict[str, Tape | Unrecorded] = {}
    counts = []
    for name in "numerator", "denominator":
        declared = getattr(problem, name, None)
        if not callable(declared) or isinstance(declared, Term | Map):
            counts.append(_count(declared))
        elif problem.autodiff != "autograd":
            found[name] = Unrecorded(f"it is written for {problem.autodiff}")
        else:
            found[name] = tape = record(declared, packing.domain.shape, packing.unpack)
            counts.append(math.prod(tape.shape) if isinstance(tape, Tape) else 0)
    if problem._kind == "sum" and len(counts) == 2 and all(counts):
        plain = problem.autodiff == "autograd"
        why = Unrecorded(f"it is written for {problem.autodiff}")
        found["combine"] = record(problem.combine, (max(counts),)) if plain else why
    return found


def _count(declared: object) -> int:
    """How many entries a side that is no method has, or 0 if only evaluating it would tell."""
    if isinstance(declared, Map):
        return declared.rows.shape[0] if isinstance(declared, Linear) else 0
    return len(declared) if isinstance(declared, list | tuple) else int(np.size(declared))  # type: ignore[arg-type]
