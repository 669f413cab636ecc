"""The objects in which a method could keep state between calls."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from operator import is_
from types import CellType, FunctionType, MethodType
from typing import Any

_DEPTH = 3  # of attributes, closures and functions that lead from the method to an object


class State:
    """Shallow copies of the attributes, closures, globals and lists that a method can reach."""

    def __init__(self, method: Callable[..., Any]) -> None:
        found = {id(each): each for each in _holders(method, _DEPTH)}
        self._copies = [(each, _contents(each)) for each in found.values()]

    def changed(self) -> bool:
        return any(not _same(_contents(each), old) for each, old in self._copies)

    def overwritten(self) -> bool:
        """Whether the change is more than new keys or attributes, which may be a cache."""
        return any(
            not all(v is None or each.get(k) is v for k, v in _items(old))
            if isinstance(each, dict)
            else not _same(_contents(each), old)
            for each, old in self._copies
        )

    def restore(self) -> None:
        """Undo a recording call, so that no symbol stays behind in the user's objects."""
        for each, old in self._copies:
            if _same(_contents(each), old):
                continue
            if isinstance(each, list):
                each[:] = old
            elif isinstance(each, CellType):
                each.cell_contents = old[0] if old else None
            else:
                kept = dict(_items(old))
                each.update(kept)
                for key in each.keys() - kept.keys():
                    del each[key]


def _items(contents: list[Any]) -> Iterator[tuple[Any, Any]]:
    return zip(contents[: len(contents) // 2], contents[len(contents) // 2 :], strict=True)


def _same(new: list[Any], old: list[Any]) -> bool:
    return len(new) == len(old) and all(map(is_, new, old))


def _contents(holder: Any) -> list[Any]:
    if isinstance(holder, CellType):
        with suppress(ValueError):
            return [holder.cell_contents]
        return []
    return [*holder, *holder.values()] if isinstance(holder, dict) else list(holder)


def _holders(thing: Any, depth: int) -> Iterator[Any]:
    inside: list[Any] = []
    if isinstance(thing, MethodType):
        yield from _holders(thing.__func__, depth)
        yield from _holders(thing.__self__, depth)
    elif "__wrapped__" in getattr(thing, "__dict__", ()) and not isinstance(thing, FunctionType):
        yield from _holders(thing.__wrapped__, depth)
    elif isinstance(thing, partial):
        inside = [thing.func, *thing.args]
    elif isinstance(thing, FunctionType):
        cells, scope = thing.__closure__ or (), thing.__globals__
        yield from cells
        inside = [value for cell in cells for value in _contents(cell)]
        inside += [scope[name] for name in thing.__code__.co_names if name in scope]
    elif isinstance(thing, list | dict):
        yield thing
    elif is_users(type(thing)) and isinstance(own := getattr(thing, "__dict__", None), dict):
        yield own
        inside = [
            *own.values(),
            *(v for v in vars(type(thing)).values() if type(v) in (list, dict)),
        ]
    if depth:
        for each in inside:
            yield from _holders(each, depth - 1)


def is_users(definition: type | FunctionType) -> bool:
    """Whether it is the user's code. Libraries fill caches of their own, which change no value."""
    package = (definition.__module__ or "").partition(".")[0]
    return package not in ("builtins", "numpy", "scipy", "pandas", "autograd", "ratioopt")
