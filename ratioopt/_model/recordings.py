"""The tapes of a problem's methods, and the trees that take the methods' places."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from ratioopt._core.errors import InputError
from ratioopt._model.declaration import Problem
from ratioopt._model.maps import has_kinks
from ratioopt._model.recognition import convexity_on, recognised
from ratioopt._numerics.autodiff import IN_NUMPY
from ratioopt._tape import AffineForms, Tape, Unrecorded, record
from ratioopt._tape.convexity import NoCurvature
from ratioopt._tape.recorder import Recorder
from ratioopt._tape.symbol import Symbol
from ratioopt.domains._packing import Packing
from ratioopt.terms import Linear, Map, Stack, Sum, Term
from ratioopt.terms._function import Function
from ratioopt.terms._recorded import Recorded, Replayed
from ratioopt.terms._vector_function import VectorFunction

Method = Function | VectorFunction

_MOST_ENTRIES = 200  # of a vector, each of which becomes terms of its own


def recordings(problem: Problem, packing: Packing) -> dict[str, Tape | Unrecorded]:
    """The tape of each method, or why it has none, by the method's name."""
    found: dict[str, Tape | Unrecorded] = {}
    counts = []
    for name in "numerator", "denominator":
        declared = getattr(problem, name, None)
        if not callable(declared) or isinstance(declared, Term | Map):
            counts.append(_count(declared))
        elif problem.autodiff not in IN_NUMPY:
            found[name] = Unrecorded(f"it is written for {problem.autodiff}")
        else:
            found[name] = tape = record(declared, packing.domain.shape, packing.unpack)
            counts.append(math.prod(tape.shape) if isinstance(tape, Tape) else 0)
    if problem._kind == "sum" and len(counts) == 2 and all(counts):
        plain = problem.autodiff in IN_NUMPY
        why = Unrecorded(f"it is written for {problem.autodiff}")
        found["combine"] = record(problem.combine, (max(counts),)) if plain else why
    return found


def understood(method: Method, tape: Tape, packing: Packing, role: str) -> Any:
    """What takes the place of a recorded method. Its `role` is the model's kind, or "combine"."""
    size, name = math.prod(tape.shape), method.name
    if (len(tape.shape) > 1 and isinstance(method, VectorFunction)) or role == "combine":
        return replayed(method, tape)
    if isinstance(method, Function):
        found = recognised(tape, name, packing) if size == 1 else None
        # Where nothing more is known, a gradient by hand may be the quicker or the more stable.
        return (
            method.expanded() if found is None or (method._gradient and is_opaque(found)) else found
        )
    forms = AffineForms(tape)
    if forms.is_affine[-1] and len(packing.domain.shape) == 1:
        with suppress(InputError):
            matrix, offset = forms[-1]  # type: ignore[misc]
            return Linear(matrix, offset=offset)
    # An entry at a time is slow, and pays only for a kink or for the certificate of a worst ratio.
    if size <= _MOST_ENTRIES and (
        has_kinks(tape) or (role == "worst" and _has_curvature(tape, packing))
    ):
        recorder = Recorder.after(tape, forms.offsets)
        whole = Symbol(recorder, len(tape.steps) - 1)
        entries = [
            recognised(recorder.tape(whole.taken(i).place), name, packing) for i in range(size)
        ]
        if not any(map(is_opaque, entries)) or not all(each.differentiable for each in entries):
            return Stack(entries)
    return replayed(method, tape)


def replayed(method: Method, tape: Tape) -> Any:
    """The method as a black box, evaluated by its tape for speed."""
    if not method._gradient:
        is_scalar = isinstance(method, Function)
        name = method.name
        method = (
            Recorded(name, tape) if is_scalar else VectorFunction(name, Replayed(tape, name), None)
        )
    return method


def is_opaque(terms: Sum) -> bool:
    return any(isinstance(term, Recorded) and not term.convexity for _, term in terms)


def _has_curvature(tape: Tape, packing: Packing) -> bool:
    with suppress(NoCurvature):
        return bool(convexity_on(tape, packing))
    return False


def _count(declared: object) -> int:
    """How many entries a side that is no method has, or 0 if only evaluating it would tell."""
    if isinstance(declared, Map):
        return declared.rows.shape[0] if isinstance(declared, Linear) else 0
    return len(declared) if isinstance(declared, list | tuple) else int(np.size(declared))  # type: ignore[arg-type]
