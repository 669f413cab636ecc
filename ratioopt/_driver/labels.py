"""Names that tell the solvers of a comparison apart."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from ratioopt._core.errors import InputError
from ratioopt._driver.choice import resolve
from ratioopt.registry import solvers as registered
from ratioopt.solvers import Solver

_LONGEST = 60  # characters of a setting, beyond which it would not fit a table or a legend


def labelled(solvers: Any) -> dict[str, str | Solver]:
    """Each solver under its name, with its settings only where another has that name too."""
    if isinstance(solvers, Iterable) and not isinstance(solvers, str | Mapping):
        solvers = list(solvers)
    if not isinstance(solvers, list | Mapping) or not solvers:
        raise InputError(f'solvers must be a list, such as ["admm", "manifold"], not {solvers!r}.')
    if isinstance(solvers, Mapping):
        return dict(solvers)
    names = [inner if isinstance(inner, str) else resolve(inner)[1] for inner in solvers]
    entrants: dict[str, str | Solver] = {}
    for position, (name, inner) in enumerate(zip(names, solvers, strict=True), start=1):
        namesakes = [other for its, other in zip(names, solvers, strict=True) if its == name]
        label = name if isinstance(inner, str) else name + _differences(inner, namesakes)
        entrants[f"{label} {position}" if label in entrants else label] = inner
    return entrants


def _differences(solver: Solver, namesakes: list[str | Solver]) -> str:
    others = [_settings(registered[it]() if isinstance(it, str) else it) for it in namesakes]
    own = {
        name: text
        for name, text in _settings(solver).items()
        if any(other.get(name) != text for other in others) and len(text) <= _LONGEST
    }
    # A default is worth naming only where it is all that differs.
    own = _without_defaults(solver, own) if len(own) > 1 else own
    return _listed(own) if own else ""


def _settings(owner: object) -> dict[str, str]:
    return {name: _text(value) for name, value in vars(owner).items() if name[0] != "_"}


def _without_defaults(owner: object, settings: dict[str, str]) -> dict[str, str]:
    defaults = {f.name: _text(f.default) for f in fields(owner)} if is_dataclass(owner) else {}
    return {name: text for name, text in settings.items() if defaults.get(name) != text}


def _listed(settings: dict[str, str]) -> str:
    return f"({', '.join(f'{name}={text}' for name, text in settings.items())})"


def _text(value: object) -> str:
    """On one line, and without an address, which would change from run to run."""
    if isinstance(value, float):
        return f"{value:.12g}"
    if is_dataclass(value) and hasattr(value, "__dict__") and not isinstance(value, type):
        return type(value).__name__ + _listed(_without_defaults(value, _settings(value)))
    text = getattr(value, "__name__", None) or str(value)
    return " ".join(re.sub(r" at 0x\w+", "", text).split())
