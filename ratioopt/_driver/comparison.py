"""The record of a comparison of solvers, and its tables."""

import math
from collections import Counter
from dataclasses import dataclass, field
from statistics import median
from typing import TYPE_CHECKING, Any

from ratioopt._core.result import Result
from ratioopt._core.stored import Stored

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Stored):
    """What `compare` returns. Print it for the report.

    Attributes
    ----------
    results : dict of str to Result
        Each solver's result from the common start. With several seeds, its best one.
    best : str
        The solver with the best ratio.
    angles : dict of str to float
        The largest principal angle between each answer's columns and the best's, in degrees.
        On a `Product` it is the largest of any factor.
    verdicts : dict of (str, str) to str
        For each pair that disagrees, keyed (worse, better): ``"stopped short"`` if the better
        solver improves on the worse one's answer, and otherwise ``"local optima"``.
    restarted : dict of (str, str) to Result
        The runs behind the verdicts: (a, b) is solver a from the answer of solver b.
    runs : dict of (str, int or None) to Result
        Every run, keyed (solver, seed). The seed is None if `rng` was no integer.
    cpu_times : dict of (str, int or None) to float
        The CPU seconds of each run, over all threads of this process.
    disputed : tuple of int
        Those of `seeds` from which the solvers end at different ratios.
    """

    results: dict[str, Result]
    best: str
    angles: dict[str, float]
    verdicts: dict[tuple[str, str], str]
    restarted: dict[tuple[str, str], Result]
    runs: dict[tuple[str, int | None], Result] = field(default_factory=dict)
    cpu_times: dict[tuple[str, int | None], float] = field(default_factory=dict)
    disputed: tuple[int, ...] = ()

    _format_version = 2

    def __post_init__(self) -> None:
        if not self.runs:
            vars(self).update(_unseeded(self.results))

    @classmethod
    def _upgrade(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        return state | _unseeded(state["results"])

    @property
    def agree(self) -> bool:
        """Whether all the ratios agree, from each start."""
        return not self.verdicts and not self.disputed

    def to_frame(self) -> "pandas.DataFrame":
        """Return a table with a row for each solver and seed. It needs pandas.

        Returns
        -------
        pandas.DataFrame
            Its columns are ``solver``, ``seed``, ``ratio``, ``status`` (as text), ``certified``,
            ``steps`` (outer iterations), ``inner_steps``, ``cpu_time`` and ``seconds`` (of the wall
            clock), and ``feasibility``.
        """
        try:
            import pandas
        except ImportError as error:
            raise ImportError("to_frame needs pandas. Install it: pip install pandas") from error
        return pandas.DataFrame(
            {
                "solver": name,
                "seed": seed,
                "ratio": result.ratio,
                "status": result.status.value,
                "certified": result.certified,
                "steps": result.n_iter,
                "inner_steps": result.n_inner,
                "cpu_time": self.cpu_times[name, seed],
                "seconds": result.seconds,
                "feasibility": result.feasibility,
            }
            for (name, seed), result in self.runs.items()
        )

    def _runs_of(self, name: str) -> list[Result]:
        return [result for (solver, _), result in self.runs.items() if solver == name]

    def __repr__(self) -> str:
        seeded = len(self.runs) > len(self.results)
        names = "solver", *self.results
        rows = self._medians() if seeded else self._single_runs()
        width = max(map(len, names))
        lines = [f"{name:<{width}} {row}" for name, row in zip(names, rows, strict=True)]
        if seeded:
            count = len(self.runs) // len(self.results)
            lines.append(f"Times and steps are medians over {count} seeds.")
        if self.disputed:
            seeds = ", ".join(map(str, self.disputed))
            lines.append(f"The seeds from which the solvers end at different ratios: {seeds}.")
        for (worse, better), verdict in self.verdicts.items():
            finding = (
                f"{worse} stopped short"
                if verdict == "stopped short"
                else f"{worse} and {better} are at two local optima"
            )
            lines.append(
                f"{finding}: from its answer {better} reaches "
                f"{self.restarted[better, worse].ratio:.10g}, "
                f"and from that of {better} it reaches {self.restarted[worse, better].ratio:.10g}."
            )
        if self.agree:
            finished = all(result.converged for result in self.runs.values())
            lines.append(
                "The solvers agree."
                if finished
                else "The ratios agree, but not every run converged."
            )
        return "\n".join(lines)

    def _single_runs(self) -> list[str]:
        return [
            f"{'ratio':>16} {'seconds':>8} {'outer':>6} {'inner':>6} {'feasibility':>11} "
            f"{'angle':>9}  status",
            *(
                f"{result.ratio:>16.10g} {result.seconds:>8.3f} {result.n_iter:>6} "
                f"{result.n_inner:>6} {result.feasibility:>11.1e} {self.angles[name]:>8.3f}°  "
                f"{result.status.value}{', certified' * result.certified}"
                for name, result in self.results.items()
            ),
        ]

    def _medians(self) -> list[str]:
        rows = [
            f"{'best ratio':>14} {'median':>14} {'worst':>14} {'CPU s':>7} {'outer':>6} "
            f"{'inner':>6}  status"
        ]
        for name, best in self.results.items():
            runs = self._runs_of(name)
            ratios = [run.ratio for run in runs]
            worst = max(ratios) if best.ratio == min(ratios) else min(ratios)
            cpu = median(time for (solver, _), time in self.cpu_times.items() if solver == name)
            statuses = Counter(run.status.value for run in runs).most_common()
            rows.append(
                f"{best.ratio:>14.8g} {median(ratios):>14.8g} {worst:>14.8g} {cpu:>7.3f} "
                f"{median(run.n_iter for run in runs):>6.0f} "
                f"{median(run.n_inner for run in runs):>6.0f}  "
                + ", ".join(f"{count} {status}" for status, count in statuses)
            )
        return rows


def _unseeded(results: dict[str, Result]) -> dict[str, Any]:
    """The fields for results whose seed and CPU times are not known."""
    runs = {(name, None): result for name, result in results.items()}
    return {"runs": runs, "cpu_times": dict.fromkeys(runs, math.nan), "disputed": ()}


Comparison.__module__ = "ratioopt"
