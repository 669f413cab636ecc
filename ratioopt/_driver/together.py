"""Send each of many instances the quickest way: a shared polyhedron, a batch, or alone."""

import time
from collections.abc import Generator, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ratioopt._batch import polyhedron
from ratioopt._batch.family import Family, Member
from ratioopt._batch.polyhedron import Polyhedron
from ratioopt._batch.race import LEAST_ITER, drawn_starts, polished, race
from ratioopt._check.neighbourhood import small_measure
from ratioopt._check.together import examine_all, proof_of
from ratioopt._check.verdict import Verdict, shadow_prices, verdict, verdicts_of
from ratioopt._core.arrays import Array
from ratioopt._core.clock import deadline
from ratioopt._core.errors import ProblemError
from ratioopt._core.inputs import as_positive
from ratioopt._core.result import Result, Status, Step
from ratioopt._driver.descent import step_of
from ratioopt._driver.instances import Finished, Instance, Options, named
from ratioopt._driver.solve import solve_model, warn_of_rounding
from ratioopt._model import Model, compile_problem
from ratioopt._objectives import Point, objective_of
from ratioopt._tape import Tape

MOST_INSTANCES = 256  # that wait for their batch; more would share its overhead no better
_POLYHEDRA = 8  # that are kept set up
_POLISHED = 1e-2  # of the measure that passes: the last digits cost a batch little
_ROUNDS = 3  # of polishing and examining, each from the better point that the last one found


@dataclass(frozen=True)
class _Job:
    """A compiled instance. `x0` is packed, and `spent` is the time that compiling took."""

    instance: Instance
    model: Model
    x0: Array | None
    tol: float
    spent: float


@dataclass(frozen=True)
class _Entry:
    job: _Job
    member: Member
    starts: Array
    drawn: int


def solve_all(instances: Iterable[Instance], options: Options) -> Generator[Finished, None, None]:
    """Yield the results as they are finished. Those before a bad instance come before its error."""
    batches, polyhedra = dict[Hashable, list[_Entry]](), list[Polyhedron]()
    shares = options.inner == "auto" and options.gap is None and options.callback is None
    shares &= options.max_iter >= LEAST_ITER
    try:
        for instance in instances:
            with named(instance.position), np.errstate(all="ignore"):
                job = _compiled(instance, options)
                done = _on_polyhedron(job, polyhedra) if shares else None
                entry = _entry(job, options) if shares and not done else None
                if entry is None:
                    done = done or _alone(job, options, job.x0, job.spent)
            if done:
                yield done
            elif entry:
                batch = batches.setdefault((entry.member.key, job.tol), [])
                batch.append(entry)
                waiting = sum(map(len, batches.values()))
                if waiting >= MOST_INSTANCES or len(batch) >= entry.member.most_rows:
                    yield from _emptied(batches, options)
    except Exception:
        yield from _emptied(batches, options)
        raise
    yield from _emptied(batches, options)


def _compiled(instance: Instance, options: Options) -> _Job:
    began, (_, problem, x0, _) = time.perf_counter(), instance
    with deadline(began + options.max_time):
        model = compile_problem(problem, x0, options.inner)
        packed = None if x0 is None else model.apply(x0)
    tol = as_positive(problem.tol, "tol", or_zero=True) if options.tol is None else options.tol
    return _Job(instance, model, packed, tol, time.perf_counter() - began)


def _alone(job: _Job, options: Options, x0: Array | None, spent: float) -> Finished:
    """As by `solve`, from the user's x0 or from a batch's best point."""
    began = time.perf_counter() - spent
    with deadline(began + options.max_time):
        result, reason = solve_model(
            job.model,
            began=began,
            inner=options.inner,
            x0=x0,
            rng=np.random.default_rng(job.instance.seed),
            restarts=options.restarts if x0 is job.x0 else 0,
            max_iter=options.max_iter,
            tol=job.tol,
            gap=options.gap,
            callback=options.callback,
            searches=False,
        )
    warn_of_rounding(job.instance.problem, result)
    return Finished(job.instance.position, result, reason)


def _on_polyhedron(job: _Job, polyhedra: list[Polyhedron]) -> Finished | None:
    """None unless it is certified."""
    model, began = job.model, time.perf_counter() - job.spent
    if (data := model.constraints) is None or not polyhedron.fits(model):
        return None
    if (shared := next((each for each in polyhedra if each.is_of(data)), None)) is None:
        polyhedra[:] = [shared := Polyhedron(data), *polyhedra[: _POLYHEDRA - 1]]
    if (candidate := shared.solve(model)) is None:
        return None
    objective = objective_of(model)
    with suppress(ProblemError):  # it is met again, with its cause
        best = objective.evaluate(candidate.x.reshape(model.domain.shape))
        proof = proof_of(candidate, best) if 0 < abs(best.loss) < np.inf else None
        if proof and (found := verdict(objective, best, best, proof, job.tol)).certified:
            last = step_of(best, time.perf_counter() - began)
            history = (replace(last, bound=found.proof.bound if found.proof else None),)
            prices = shadow_prices(objective, best, found)
            return _finished(job, best, found, history, "convex", 1, prices)
    return None


def _entry(job: _Job, options: Options) -> _Entry | None:
    """None if it cannot descend in a batch, or if alone it may be certified."""
    model = job.model
    if (model.structure.convex and model.structure.homogenisable) or not (
        member := Member.of(model)
    ):
        return None
    rng = np.random.default_rng(job.instance.seed)
    if job.x0 is not None:
        starts = [job.x0]
    else:
        starts = list(model.starts(rng) if "starts" in model.hooks else [])
        if any(np.shape(x) != model.domain.shape or np.iscomplexobj(x) for x in starts):
            return None
    starts += [model.domain.random(rng) for _ in range(options.restarts)]
    rows = [np.reshape(x, (1, -1)) for x in starts]
    if job.x0 is None and "starts" not in model.hooks:
        rows += list(drawn_starts(member.sets, rng))
    drawn = len(rows) - len(starts)
    return _Entry(job, member, member.sets.project(np.vstack(rows)), drawn) if rows else None


def _emptied(batches: dict[Hashable, list[_Entry]], options: Options) -> Iterator[Finished]:
    """In order, so that all before a bad instance are finished."""
    waiting = list(batches.values())
    batches.clear()
    ends = [end for batch in waiting for end in _descended(batch, options)]
    for end in sorted(ends, key=lambda end: end.entry.job.instance.position):
        with named(end.entry.job.instance.position), np.errstate(all="ignore"):
            done = _concluded(end, options)
        yield done


@dataclass(frozen=True)
class _End:
    """An instance after its batch. Without `x`, it has to begin again. `spent` is its share."""

    entry: _Entry
    start: Step
    x: Array | None
    verdict: Verdict
    spent: float


def _descended(batch: list[_Entry], options: Options) -> list[_End]:
    began, tol, ends = time.perf_counter(), batch[0].job.tol, {}
    with np.errstate(all="ignore"), deadline(began + len(batch) * options.max_time):
        whole = Family.of([entry.member for entry in batch])
        winners = race(whole, [entry.starts for entry in batch], [entry.drawn for entry in batch])
        rows, X = np.arange(len(batch)), winners.X
        for _ in range(_ROUNDS):
            family = whole.take(rows)
            X = polished(family, X, _POLISHED * small_measure(tol))
            evidence = examine_all(family, winners.starts[rows], X, tol)
            for i, found in enumerate(verdicts_of(evidence)):
                ends[rows[i]] = None if evidence.suspect[i] else evidence.escapes[i], found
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


def _concluded(end: _End, options: Options) -> Finished:
    job, shape = end.entry.job, end.entry.job.model.domain.shape
    x = (end.entry.starts[0] if end.x is None else end.x).reshape(shape)
    if (best := _by_its_methods(job, x)) is None or end.x is None:
        return _alone(job, options, job.x0, end.spent)
    if end.verdict.status is Status.RUNNING:
        return _alone(job, options, x, end.spent)
    last = step_of(best, end.spent)
    history = (end.start, last) if best.loss < best.sign * end.start.ratio else (last,)
    return _finished(job, best, end.verdict, history, "batch", len(end.entry.starts))


def _by_its_methods(job: _Job, x: Array) -> Point | None:
    """The point by the methods themselves, unless one disagrees with its tape there."""
    model, sides, variable = job.model, [], job.model.invert(x)
    for name in "numerator", "denominator", "combine":
        if (tape := model.tape(name)) is None:
            sides += [np.ravel(getattr(model, name)(x))] if name != "combine" else []
            continue
        at = sides[0] / sides[1] if name == "combine" else x
        given = getattr(model.problem, name)(at if name == "combine" else variable)
        sides.append(np.real(np.ravel(given)))
        if not tape.agrees(at, np.asarray(given)):
            _refuse_changed_data(job, name, tape)
            return None
    f, g, *combined = (np.asarray(side, dtype=float) for side in sides)
    if not combined:
        return Point(x, f.item(), g.item(), model.sign)
    return Point(x, combined[0].item(), 1.0, model.sign, ratios=f / g, denominators=g)


def _refuse_changed_data(job: _Job, name: str, tape: Tape) -> None:
    now = compile_problem(job.instance.problem, job.instance.x0).tape(name)
    if now and not (
        now.key == tape.key and all(map(np.array_equal, now.constants, tape.constants))
    ):
        raise ProblemError(
            f"The data of {job.model.name}.{name} changed while it waited for its batch. Give each "
            "problem its own arrays, in place of refilling one."
        )


def _finished(
    job: _Job,
    best: Point,
    found: Verdict,
    history: tuple[Step, ...],
    solver: str,
    n_starts: int,
    prices: tuple[Array, ...] | None = None,
) -> Finished:
    model = job.model
    result = Result(
        x=(x := model.invert(best.x)),
        ratio=best.ratio,
        numerator=best.numerator,
        denominator=best.denominator,
        ratios=np.array([best.ratio]) if best.ratios is None else best.ratios,
        status=found.status,
        feasibility=model.infeasibility(x),
        stationarity=found.stationarity,
        certified=found.certified,
        bound=found.proof.bound + 0.0 if found.proof else None,
        multipliers=prices,
        unrefined_ratio=None,
        history=history,
        n_starts=n_starts,
        solver=solver,
        seconds=history[-1].seconds,
    )
    model.problem._conclude(result)
    warn_of_rounding(model.problem, result)
    return Finished(job.instance.position, result)
