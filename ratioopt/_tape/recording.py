"""Call a function on a symbol, and check the tape against the function's own values."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np

import ratioopt._tape.algebra  # noqa: F401  (it fills the table of functions)
from ratioopt._core.arrays import Array
from ratioopt._core.tolerances import PROBE_SEED
from ratioopt._tape.recorder import Recorder
from ratioopt._tape.state import State
from ratioopt._tape.substitution import substituted
from ratioopt._tape.symbol import Symbol, lifted
from ratioopt._tape.tape import Tape

_IMAGINARY = 1e-9  # an imaginary part below this share of the value is rounding
# Of the sample points, where the recording imitates pandas or uses substitutes. At one scale, a
# kink could hide a difference from the method.
_SCALES: tuple[float, ...] = 1.0, 1e-6, 1e-3, 1e3, 1e6


@dataclass(frozen=True)
class Unrecorded:
    """Why a function has no tape, as a clause such as "it uses sign"."""

    reason: str


_STATEFUL = Unrecorded("it keeps state between calls")


def record(
    function: Callable[[Any], Any],
    shape: tuple[int, ...],
    unpack: Callable[[Any], Any] = lambda v: v,
) -> Tape | Unrecorded:
    """The tape of the real part of ``function(unpack(x))``, for a real x of this shape."""
    if "autograd.numpy" in sys.modules:
        _teach_autograd_symbols()
    with np.errstate(all="ignore"):
        before, recorder = State(function), Recorder(_samples(shape)[0])
        tape, scales = _called(function, unpack, recorder), _SCALES[:1]
        if isinstance(tape, Unrecorded):
            before.restore()
            recorder, scales = Recorder(_samples(shape)[0]), _SCALES
            tape = _called(substituted(function), unpack, recorder)
            # A cache that this call has filled may hold substitutes, so it cannot stay.
            tape = _STATEFUL if isinstance(tape, Tape) and before.changed() else tape
        elif before.changed():  # perhaps it only filled a cache
            between = State(function)
            if not (stateful := before.overwritten()):
                tape = _called(function, unpack, Recorder(_samples(shape)[0]))
            if stateful or between.changed():
                between.restore()
                tape = _STATEFUL
        if isinstance(tape, Tape):
            points = [
                s * x for s in (_SCALES if recorder.axes else scales) for x in _samples(shape)
            ]
            if recorder.axes:  # pandas skips NaN
                points = [x for x in points if not np.isnan(tape(x)).any()]
            tape = _tested(tape, lambda x: function(unpack(x)), points)
    if isinstance(tape, Unrecorded):
        before.restore()
    return tape


@lru_cache(maxsize=8)
def _samples(shape: tuple[int, ...]) -> tuple[Array, ...]:
    """A positive point, where most formulas are defined, and a signed one.

    They need not be feasible: only a function that was seen not to branch is called on them.
    """
    rng = np.random.default_rng(PROBE_SEED)
    return rng.uniform(0.1, 0.9, shape), rng.normal(size=shape)


def _called(
    function: Callable[[Any], Any], unpack: Callable[[Any], Any], recorder: Recorder
) -> Tape | Unrecorded:
    try:
        x = unpack(Symbol(recorder, 0, shared=True))
    except Exception:
        return Unrecorded("the points of its domain cannot be recorded")
    try:
        result = lifted(function(x))
        if isinstance(result, Symbol) and result.recorder is not recorder:
            recorder.refuse(_STATEFUL.reason)
        if not isinstance(result, Symbol):
            result = Symbol(recorder, recorder.constant(result))
        if result.step.is_complex:
            value = recorder.values[result.place]
            if not result.step.operands or abs(value.imag).max() > _IMAGINARY * abs(value).max():
                recorder.refuse("its value is not real")
            result = result.real
    except Exception as error:  # a fault of the method's own is met again when it is solved
        return Unrecorded(recorder.obstacle or f"on a symbolic x it raised {error!r}")
    if recorder.obstacle:
        return Unrecorded(recorder.obstacle)
    return recorder.tape(result.place)


def _tested(
    tape: Tape, function: Callable[[Array], Any], samples: list[Array]
) -> Tape | Unrecorded:
    for sample in samples:
        sample.flags.writeable = False
        try:
            given = np.asarray(function(sample))
        except (ArithmeticError, np.linalg.LinAlgError, RuntimeWarning):
            continue
        except Exception as error:
            if not all(np.isfinite(value).all() for value in tape.values(sample)):
                continue  # `math.log` raises where NumPy gives NaN
            return Unrecorded(f"it raised {type(error).__name__}")
        if given.dtype.kind not in "biufc" or not tape.agrees(sample, given):
            return Unrecorded("its values differ from those of its recording")
    return tape


@cache
def _teach_autograd_symbols() -> None:
    """Its ``array`` would take a symbol apart into objects, on which `max` has to compare."""
    from autograd.numpy import numpy_wrapper

    def taught(original: Callable[..., Any], stacks: bool) -> Callable[..., Any]:
        def array(args: tuple, options: dict, *parts: Any) -> Any:
            if not any(isinstance(part, Symbol) for part in parts):
                return original(args, options, *parts)
            whole, rest = +lifted(parts if stacks else parts[0]), dict(options)
            whole = whole.shaped((1,) * (rest.pop("ndmin", 0) - whole.ndim) + whole.shape)
            return whole.astype(*args, **rest) if args or rest else whole

        return array

    for name, stacks in ("array_from_args", True), ("_array_from_scalar_or_array", False):
        if original := getattr(numpy_wrapper, name, None):
            setattr(numpy_wrapper, name, taught(original, stacks))
