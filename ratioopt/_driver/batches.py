"""Instances that wait for others of their shape, descend with them, and are examined with them."""

import time
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ratioopt._batch.family import Family, Member
from ratioopt._batch.race import drawn_starts, polished, race
from ratioopt._check.neighbourhood import small_measure
from ratioopt._check.together import examine_all
from ratioopt._check.verdict import Verdict, verdicts_of
from ratioopt._core.arrays import Array, Variable
from ratioopt._core.clock import deadline
from ratioopt._core.errors import ProblemError
from ratioopt._core.result import Status, Step
from ratioopt._core.tolerances import GAP
from ratioopt._driver.descent import step_of
from ratioopt._driver.instances import Finished, named
from ratioopt._driver.job import Job
from ratioopt._model import Model, model_of
from ratioopt._objectives import Point
from ratioopt._tape.tape import hashable

MOST_INSTANCES = 256  # waiting at once; a larger batch is no faster for each
_POLISHED = 0.1  # of the largest measure that the checker accepts, to leave a margin
_ROUNDS = 3  # of polishing and examining, each from the better point that the last one found


@dataclass(frozen=True)
class _Entry:
    """An instance that waits. The last `drawn` of its starts are ours, and the rest the user's."""

    job: Job
    member: Member
    starts: Array
    drawn: int


@dataclass(frozen=True)
class _End:
    """An instance after its batch. `spent` is in seconds. A `suspect` one must begin again."""

    entry: _Entry
    start: Step
    x: Array
    loss: float
    suspect: bool
    verdict: Verdict
    spent: float


class Batches:
    def __init__(self) -> None:
        self._waiting: dict[Hashable, list[_Entry]] = {}
        self._load = 0.0  # the share of the memory and of MOST_INSTANCES that is taken

    @property
    def are_full(self) -> bool:
        return self._load >= 1

    def takes(self, job: Job) -> bool:
        """Add it, if it can descend in a batch."""
        model, rng = job.model, np.random.default_rng(job.instance.seed)
        if (member := Member.of(model)) is None:
            return False
        draws = job.x0 is None and "starts" not in model.hooks
        given = [] if draws else list(model.starts(rng)) if job.x0 is None else [job.x0]
        given += [model.domain.random(rng) for _ in range(job.options.restarts)]
        odd = any(np.shape(x) != model.domain.shape or np.iscomplexobj(x) for x in given)
        if odd or not (given or draws):  # a single solve raises the error that names the fault
            return False
        starts = (
            [member.sets.project(np.array(given, float).reshape(len(given), -1))] if given else []
        )
        starts += [drawn_starts(member.sets, rng)] if draws else []
        entry = _Entry(job, member, np.concatenate(starts), len(starts[-1]) * draws)
        self._waiting.setdefault((member.key, job.tol), []).append(entry)
        self._load += 1 / min(MOST_INSTANCES, member.most_rows)
        return True

    def finish(self) -> Iterator[Finished]:
        """Solve all that wait, in order, so that those before a bad instance are finished."""
        batches, self._waiting, self._load = self._waiting.values(), {}, 0.0
        ends = [end for batch in batches for end in _descended(batch)]
        for end in sorted(ends, key=lambda end: end.entry.job.instance.position):
            with named(end.entry.job.instance.position), np.errstate(all="ignore"):
                done = _concluded(end)
            yield done


def _descended(batch: list[_Entry]) -> list[_End]:
    began, job = time.perf_counter(), batch[0].job
    ends: dict[int, tuple[Array, float, bool, Verdict]] = {}
    with np.errstate(all="ignore"), deadline(began + len(batch) * job.options.max_time):
        whole = Family.of([entry.member for entry in batch])
        winners = race(whole, [entry.starts for entry in batch], [entry.drawn for entry in batch])
        rows, X = np.arange(len(batch)), winners.X
        for _ in range(_ROUNDS):
            family = whole.take(rows)
            X = polished(family, X, _POLISHED * small_measure(job.tol))
            evidence = examine_all(family, winners.starts[rows], X, job.tol)
            losses, verdicts = family.losses(evidence.escapes), verdicts_of(evidence)
            each = zip(evidence.escapes, losses, evidence.suspect, verdicts, strict=True)
            ends.update(zip(rows.tolist(), each, strict=True))
            if not (again := ~(evidence.optimal | evidence.suspect)).any():
                break
            rows, X = rows[again], evidence.escapes[again]
        firsts = (whole.sign * whole.losses(winners.starts)).tolist()
        weights = np.ones(len(batch)) if whole.combine else whole.parts(winners.starts)[1][:, 0]
    share = (time.perf_counter() - began) / len(batch)
    return [
        _End(entry, Step(first, first * g, g, entry.job.spent), *ends[i], entry.job.spent + share)
        for i, (entry, first, g) in enumerate(zip(batch, firsts, weights.tolist(), strict=True))
    ]


def _concluded(end: _End) -> Finished:
    job, count = replace(end.entry.job, spent=end.spent), len(end.entry.starts)
    x = end.x.reshape(job.model.domain.shape)
    best = None if end.suspect else _by_its_methods(job.model, x)
    if best is None or not abs(best.loss - end.loss) <= GAP * abs(end.loss):
        return _compiled_anew(job).alone()
    if end.verdict.status is Status.RUNNING:
        return _compiled_anew(job).alone(x, count)
    last = step_of(best, end.spent)
    history = (end.start, last) if best.loss < best.sign * end.start.ratio else (last,)
    return job.finished(best, end.verdict, history, "batch", count)


def _by_its_methods(model: Model, x: Array) -> Point:
    """The point by the problem's own methods, and not by their tapes."""

    def value(name: str, given: Variable) -> Array:
        is_method = name in model.recordings
        found = getattr(model.problem, name)(given) if is_method else getattr(model, name)(x)
        return np.ravel(found).real.astype(float)

    f, g = value("numerator", model.invert(x)), value("denominator", model.invert(x))
    if model.kind == "ratio":
        return Point(x, f.item(), g.item(), model.sign)
    return Point(x, value("combine", f / g).item(), 1.0, model.sign, ratios=f / g, denominators=g)


def _compiled_anew(job: Job) -> Job:
    """The job with a full model. The problem's data must not have changed since it was read."""

    def data(model: Model) -> list[object]:
        tapes = filter(None, map(model.tape, model.recordings))
        return [model.sign, *((t.key, *map(hashable, t.constants)) for t in tapes)]

    model = model_of(job.model.problem, job.model.packing)
    if data(model) != data(job.model):
        raise ProblemError(
            f"The data of {model.name} changed while it waited for its batch. Give each problem "
            "its own arrays, in place of refilling one."
        )
    return replace(job, model=job.model if job.model.methods else model)
