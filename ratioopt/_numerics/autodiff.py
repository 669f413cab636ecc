"""Values and derivatives of a user's methods, written with autograd, PyTorch or JAX.

A method takes a `Variable`, and returns a number, a vector or a list of numbers. The gradient in a
complex entry z is ∂f/∂Re z + i ∂f/∂Im z, whatever the library's own convention.
"""

import re
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ratioopt._core.arrays import Array, Variable, arrays_of, mapped, refilled
from ratioopt._core.errors import ProblemError
from ratioopt._numerics.differences import jacobian_by_differences

# Its argument and its value are those of a library that we do not import.
Method = Callable[[Any], Any]
PullBack = Callable[[ArrayLike], Variable]

_TRACING_FAULTS = (
    AssertionError,
    TypeError,
    ValueError,
    AttributeError,
    NotImplementedError,
    KeyError,
)
_NAMES = {"torch": "PyTorch", "jax": "JAX"}


class Untraceable(ProblemError):
    """A method has a value, but its library cannot differentiate it."""


class Differentiable(ABC):
    """A method as a function of NumPy arrays, with its derivative."""

    why_unrecorded: Callable[[], str] = str  # a clause for messages

    def __init__(self, method: Method, name: str) -> None:
        self.method, self.name = method, name

    @abstractmethod
    def __call__(self, x: Variable) -> Any:
        """The value, which the caller checks."""

    @abstractmethod
    def vjp(self, x: Variable) -> tuple[Array, PullBack]:
        """The value's real part, and a map from weights to the gradient of its weighted sum."""


def differentiable(method: Method, name: str, library: str = "autograd") -> Differentiable:
    """Wrap a method for one solve, unless it is wrapped already. Messages call it by `name`."""
    return method if isinstance(method, Differentiable) else LIBRARIES[library](method, name)


class _Plain(Differentiable):
    """It has no derivative until it is `Differenced`."""

    def __call__(self, x: Variable) -> Any:
        return self.method(x)

    def vjp(self, x: Variable) -> tuple[Array, PullBack]:
        raise Untraceable(f"{self.name} has no derivative.")


class _Autograd(Differentiable):
    _value: object = None  # the last value, whose type may show that it is JAX's

    def __call__(self, x: Variable) -> Any:
        try:
            self._value = value = self.method(x)
        except (*_TRACING_FAULTS, RuntimeError) as error:
            self._ask_for_the_attribute(error, None)
            raise
        return value

    def vjp(self, x: Variable) -> tuple[Array, PullBack]:
        import autograd.numpy as anp
        from autograd.core import make_vjp

        # autograd can follow operators on JAX's arrays, whose values then have half the digits.
        if getattr(self._value, "itemsize", 8) < 8:
            self._ask_for_the_attribute(TypeError("its value is in single precision"), self._value)
        arrays = arrays_of(x)
        if has_complex := any(array.dtype.kind == "c" for array in arrays):
            _teach_autograd_complex_attributes()

        def traced(boxed: Any) -> Any:
            boxes = [boxed[i] for i in range(len(arrays))] if isinstance(x, tuple) else [boxed]
            value = self.method(refilled(x, iter(boxes)))
            value = anp.array(value) if isinstance(value, list | tuple) else value
            # The added zero keeps autograd from warning about a constant method.
            value = value + 0.0 * boxes[0][(0,) * arrays[0].ndim]
            return anp.real(value) if has_complex else value

        def gradient(weights: ArrayLike) -> Variable:
            try:
                found = pull_back(np.broadcast_to(weights, value.shape).astype(float))
            except _TRACING_FAULTS as error:
                raise self._untraceable(error, x) from error
            found = refilled(x, iter(found)) if isinstance(x, tuple) else found
            return mapped(np.conj, found) if has_complex else found

        try:
            pull_back, value = make_vjp(traced, tuple(arrays) if isinstance(x, tuple) else x)
            # NumPy can swallow traced numbers into an object array, which cuts the trace.
            value = np.asarray(value).astype(float, casting="safe")
        except (*_TRACING_FAULTS, RuntimeError) as error:
            raise self._untraceable(error, x) from error
        return value, gradient

    def _untraceable(self, error: Exception, x: Variable) -> Untraceable:
        value = self(x)  # a fault that is not autograd's surfaces here, as itself
        self._ask_for_the_attribute(error, value)
        return Untraceable(
            f"autograd cannot differentiate {self.name} ({type(error).__name__}), and it was not "
            f'recorded{self.why_unrecorded()}. Set autodiff = "differences" on the problem, which '
            "works for any smooth function. For more speed, rewrite it so that it is recorded, "
            f"write it with `autograd.numpy`, or define {self.name}_gradient."
        )

    def _ask_for_the_attribute(self, error: Exception, value: object) -> None:
        signs = " ".join(_packages_behind(error, value))
        for library, title in _NAMES.items():
            if re.search(rf"\b{library}(lib)?\b", signs):
                raise Untraceable(
                    f"{self.name} seems to be written with {title} ({type(error).__name__}: "
                    f'{error}). Set the attribute autodiff = "{library}" on the problem.'
                ) from error


def _packages_behind(error: Exception, value: object) -> Iterator[str]:
    """The modules of the value, of the frames that failed, and of what the method names."""
    yield type(value).__module__
    yield "torch" * bool(re.search(r"\bTensor\b", str(error)))
    for frame, _ in traceback.walk_tb(error.__traceback__):
        yield frame.f_globals.get("__name__", "")
        scope = frame.f_globals | dict(frame.f_locals)
        for name in (*frame.f_code.co_names, *frame.f_code.co_freevars):
            if isinstance(scope.get(name), ModuleType):
                yield scope[name].__name__


class Differenced(Differentiable):
    """A method of one real array, with difference quotients wherever its library fails.

    `widths` are those of the box around the domain, if it is known.
    """

    def __init__(self, method: Differentiable, widths: Array | float = 1.0) -> None:
        super().__init__(method, method.name)
        widths = np.where(np.isfinite(widths) & (widths > 0), widths, 1.0)
        # A wide box may show the scale or be loose. From its root, the steps adapt to either.
        self._units = np.minimum(widths, np.sqrt(widths))
        self._exact, self._tried, self.is_approximate = method, False, False

    def __call__(self, x: Array) -> Any:
        return self.method(x)

    def vjp(self, x: Array) -> tuple[Array, PullBack]:
        if not self.is_approximate:
            try:
                value, pull_back = self._exact.vjp(x)
                if not self._tried:
                    pull_back(1.0)  # autograd may fail only on the way back
                    self._tried = True
                return value, pull_back
            except Untraceable:
                self.is_approximate = True
        value = np.asarray(self(x), float)

        def flat(v: Array) -> Array:
            try:
                return np.array(self(v.reshape(x.shape)), float).ravel()
            except (ArithmeticError, ValueError):  # beyond a limit of the domain
                return np.full(value.size, np.nan)

        slopes = jacobian_by_differences(flat, x.ravel(), self._units)
        return value, lambda w: (np.broadcast_to(w, value.shape).ravel() @ slopes).reshape(x.shape)


@cache
def _teach_autograd_complex_attributes() -> None:
    """Its arrays lack ``x.conj()``, ``x.real`` and ``x.imag``, in which formulas are written."""
    import autograd.numpy as anp
    from autograd.numpy.numpy_boxes import ArrayBox

    added = {"real": property(anp.real), "imag": property(anp.imag)}
    for name, attribute in (added | dict.fromkeys(("conj", "conjugate"), anp.conj)).items():
        if not hasattr(ArrayBox, name):
            setattr(ArrayBox, name, attribute)


class _Framework(Differentiable):
    library: str
    advice: str

    def __init__(self, method: Method, name: str) -> None:
        super().__init__(method, name)
        try:
            self.module = import_module(self.library)
        except ImportError as error:
            raise ProblemError(
                f'autodiff = "{self.library}" needs {_NAMES[self.library]}, which is not '
                f"installed. Install it with: pip install {self.library}"
            ) from error

    def _untraceable(self, error: Exception | str) -> Untraceable:
        cause = error if isinstance(error, str) else f"{type(error).__name__}: {error}"
        title = _NAMES[self.library]
        return Untraceable(f"{title} cannot differentiate {self.name} ({cause}). {self.advice}")


class _Torch(_Framework):
    library = "torch"
    advice = (
        "x is a tensor of float64 or complex128, so hold the data in such tensors too. Avoid "
        "float(), .item(), .detach() and NumPy's functions."
    )

    def __call__(self, x: Variable) -> Any:
        try:
            with self.module.no_grad():
                return self._numpy(self.method(mapped(self.module.tensor, x)))
        except (TypeError, RuntimeError) as error:
            raise ProblemError(f"{self.name} raised {error!r}. {self.advice}") from error

    def _numpy(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(self._numpy, value))
        return value.numpy(force=True) if self.module.is_tensor(value) else value

    def _real_tensor(self, value: Any) -> Any:
        torch = self.module
        if isinstance(value, list | tuple):
            return torch.stack([self._real_tensor(each) for each in value])
        # Through NumPy, since PyTorch would round a float to single precision.
        return (value if torch.is_tensor(value) else torch.tensor(np.asarray(value))).real

    def vjp(self, x: Variable) -> tuple[Array, PullBack]:
        torch = self.module
        with torch.inference_mode(False), torch.enable_grad():  # whatever the caller's mode
            inputs = [torch.tensor(array, requires_grad=True) for array in arrays_of(x)]
            try:
                value = self._real_tensor(self.method(refilled(x, iter(inputs))))
            except (*_TRACING_FAULTS, RuntimeError) as error:
                raise self._untraceable(error) from error

        def gradient(weights: ArrayLike) -> Variable:
            if not value.requires_grad:  # a constant; the check of derivatives finds a cut trace
                return mapped(np.zeros_like, x)
            weighted = torch.tensor(np.broadcast_to(weights, value.shape)).to(value)
            found = torch.autograd.grad(
                value, inputs, weighted, retain_graph=True, materialize_grads=True
            )
            return refilled(x, map(self._numpy, found))

        return self._numpy(value), gradient


class _Jax(_Framework):
    library = "jax"
    advice = "Use `jax.numpy` in place of `numpy`, and avoid float() and assignment into arrays."

    def __init__(self, method: Method, name: str) -> None:
        super().__init__(method, name)
        jax = self.module

        def real(x: Any) -> Any:
            return 1.0 * jax.numpy.asarray(method(x)).real

        def gradient(x: Any, weights: Any) -> Any:
            value, pull_back = jax.vjp(real, x)
            return pull_back(weights.astype(value.dtype))[0]

        self._plain: dict[str, Callable[..., Any]] = {"value": method, "gradient": gradient}
        # JAX keeps a function's trace, with the data that it read, so it must see a new function.
        self._compiled = {"value": jax.jit(lambda x: method(x)), "gradient": jax.jit(gradient)}
        home = jax if hasattr(jax, "enable_x64") else import_module("jax.experimental")  # JAX 0.7
        self._enable_x64 = home.enable_x64

    def _run(self, role: str, *arguments: Variable) -> Any:
        jax = self.module
        with self._enable_x64(True):
            if role in self._compiled:
                try:
                    return jax.device_get(self._compiled[role](*arguments))
                except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
                    del self._compiled[role]  # it branches on x, which only a plain call can do
            return jax.device_get(self._plain[role](*mapped(jax.numpy.asarray, arguments)))

    def __call__(self, x: Variable) -> Any:
        return self._run("value", x)

    def vjp(self, x: Variable) -> tuple[Array, PullBack]:
        value = np.real(self(x))

        def gradient(weights: ArrayLike) -> Variable:
            try:
                found = self._run("gradient", x, np.broadcast_to(weights, np.shape(value)))
            except _TRACING_FAULTS as error:
                raise self._untraceable(str(error).partition("\n")[0]) from error
            return mapped(np.conj, found)

        return value, gradient


LIBRARIES: dict[str, type[Differentiable]] = {
    "autograd": _Autograd,
    "differences": _Plain,
    "torch": _Torch,
    "jax": _Jax,
}
IN_NUMPY = "autograd", "differences"  # only such methods can be recorded
