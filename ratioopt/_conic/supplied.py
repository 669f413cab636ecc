"""An engine for integers with cones. It is an extra, so a solve has it only under `gap=`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ratioopt._conic.engines import Answer, Standard

Engine = Callable[[Standard], Answer]

SCIP: ContextVar[Engine | None] = ContextVar("scip", default=None)


@contextmanager
def supplying(engine: Engine | None) -> Iterator[None]:
    token = SCIP.set(engine)
    try:
        yield
    finally:
        SCIP.reset(token)
