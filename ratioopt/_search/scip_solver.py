"""SCIP's solves of a statement: silent, within the time limit, and open to Ctrl-C."""

import ctypes
import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

import numpy as np
import pyscipopt

from ratioopt._core.arrays import Array
from ratioopt._core.clock import out_of_time, seconds_left
from ratioopt._core.tolerances import NO_LIMIT
from ratioopt._search.scip_formulas import Formula, Statement

# SCIP may tighten it a thousandfold, and below 1e-10 its LP solver prints warnings.
TOLERANCE = 1e-7
FEW_ROUNDS = 6  # of 32 nodes in all, for a solve that only serves the real one

_SETTINGS = {
    "numerics/feastol": TOLERANCE,
    "propagating/obbt/dualfeastol": TOLERANCE,
    "constraints/nonlinear/tightenlpfeastol": False,
    "limits/absgap": TOLERANCE,
    "misc/catchctrlc": False,  # its own handler prints
    "heuristics/multistart/freq": -1,  # the solve has tried its starts
}
# For a second try, without the reductions that are likeliest to have cut a point off.
_CAREFUL = {"presolving/maxrounds": 0, "misc/usesymmetry": 0, "propagating/obbt/freq": -1}
_MOST_NODES = 200  # between two looks at the best point


class Solver:
    """
    Attributes
    ----------
    doubt : float
        What is taken off SCIP's bounds for its tolerances.
    """

    def __init__(self, statement: Statement, *, careful: bool = False) -> None:
        self._scip, self._atoms = statement.scip, statement.atoms
        self._scip.setParams(_SETTINGS | (_CAREFUL if careful else {}))
        self._level, self.doubt = self._scip.addVar("", "C", None, None), TOLERANCE
        self._scip.setObjective(self._level)

    @contextmanager
    def minimising(
        self, formulas: list[Formula], *, enough: float = NO_LIMIT, ceiling: float = NO_LIMIT
    ) -> Iterator[Iterator[float]]:
        """Rising bounds on the least value of the largest formula, which is below `ceiling`."""
        rows = [self._scip.addCons(f.expression - self._level <= 0) for f in formulas]
        # The terms may cancel, and each is known only to a share of itself.
        sizes = [abs(c) for f in formulas for c in (f.constant, *f.terms.values())]
        self.doubt = TOLERANCE * (1 + max(sizes) / 10)
        self._scip.setObjlimit(ceiling)
        self.stop_at(enough)
        try:
            yield self._rounds()
        finally:
            _worker(os.getpid()).submit(self._scip.freeTransform).result()
            for row in rows:
                self._scip.delCons(row)

    def stop_at(self, bound: float) -> None:
        self._scip.setParam("limits/dual", bound + 2 * self.doubt)

    @property
    def nodes(self) -> int:
        return self._scip.getNTotalNodes()

    @property
    def status(self) -> str:
        return self._scip.getStatus()

    def values(self, linear: Array) -> Array | None:
        """Those of linear formulas at SCIP's best point, if it has one."""
        if not self._scip.getNSols():
            return None
        found = self._scip.getBestSol()
        sums = (
            sum(c * found[self._atoms[i].expression] for i, c in f.terms.items()) for f in linear
        )
        return np.array([f.constant + total for f, total in zip(linear, sums, strict=True)])

    def _rounds(self) -> Iterator[float]:
        """They are counted in nodes and not in seconds, so that runs repeat."""
        scip, allowed = self._scip, 0
        while True:
            spent = scip.getSolvingTime() if allowed else 0.0
            allowed += min(allowed or 1, _MOST_NODES)
            limit = min(spent + seconds_left(), NO_LIMIT)
            scip.setParams({"limits/totalnodes": allowed, "limits/time": limit})
            if not self._came_through():
                return
            bound = scip.getDualbound()
            unknown = self.status in ("unbounded", "inforunbd") or bound <= -NO_LIMIT
            yield -math.inf if unknown else bound - self.doubt
            if self.status != "totalnodelimit" or out_of_time():
                return

    def _came_through(self) -> bool:
        """SCIP runs in a thread, so that Python hears Ctrl-C meanwhile."""
        solve = _worker(os.getpid()).submit(_optimise, self._scip)
        try:
            while not wait([solve], 0.1).done:
                pass
        finally:
            while not (solve.cancel() or solve.done()):
                with suppress(Exception):  # between two of its stages it takes no request
                    self._scip.interruptSolve()
                wait([solve], 0.01)
        return solve.exception() is None


def _optimise(scip: pyscipopt.Model) -> None:
    """Without the lines that it prints when an LP fails, which `hideOutput` does not cover."""
    with ExitStack() as stack:
        with suppress(OSError, AttributeError):  # where the library does not show its functions
            library = ctypes.CDLL(pyscipopt.scip.__file__)
            stack.callback(library.SCIPmessageSetErrorPrintingDefault)
            library.SCIPmessageSetErrorPrinting(None, None)
        scip.optimizeNogil()


@cache
def _worker(process: int) -> ThreadPoolExecutor:
    """One for each process: SCIP's derivatives crash once some dozens of threads have used them."""
    return ThreadPoolExecutor(1, "scip")
