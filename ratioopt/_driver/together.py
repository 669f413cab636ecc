"""Send each of many instances the quickest way: a shared polyhedron, a batch, or alone."""

import time
from collections.abc import Generator, Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ratioopt._batch import polyhedron
from ratioopt._batch.polyhedron import Polyhedron
from ratioopt._batch.race import LEAST_ITER
from ratioopt._check.together import proof_of
from ratioopt._check.verdict import shadow_prices, verdict
from ratioopt._core.errors import ProblemError
from ratioopt._driver.batches import Batches
from ratioopt._driver.descent import step_of
from ratioopt._driver.instances import Finished, Instance, Options, named
from ratioopt._driver.job import Job
from ratioopt._model.compile import outline_of
from ratioopt._objectives import Point, objective_of
from ratioopt._several import METHODS, SumOfRatios
from ratioopt.domains import Constrained
from ratioopt.terms import Map, Term

_POLYHEDRA = 8  # the latest so many are kept for later instances


def solve_all(instances: Iterable[Instance], options: Options) -> Generator[Finished, None, None]:
    """Yield the results as they are finished. Those before a bad instance come before its error."""
    batches, polyhedra = Batches(), list[Polyhedron]()
    try:
        for instance in instances:
            with named(instance.position), np.errstate(all="ignore"):
                done = _sent(instance, options, batches, polyhedra)
            if done:
                yield done
            if batches.are_full:
                yield from batches.finish()
    except Exception:
        yield from batches.finish()
        raise
    yield from batches.finish()


def _sent(
    instance: Instance, options: Options, batches: Batches, polyhedra: list[Polyhedron]
) -> Finished | None:
    """Solve the instance, or queue it for a batch and return None."""
    began = time.perf_counter()
    plain = options.inner == "auto" and options.gap is None and options.callback is None
    if not plain or options.max_iter < LEAST_ITER:
        return Job.of(instance, options, None, began).alone()
    model = outline_of(instance.problem, instance.x0) if _is_plain_sum(instance.problem) else None
    if model and batches.takes(Job.of(instance, options, model, began)):
        return None
    job = Job.of(instance, options, None, began)
    if job.model.structure.convex and job.model.structure.homogenisable:  # it may be certified
        return _on_polyhedron(job, polyhedra) or job.alone()
    return None if not model and batches.takes(job) else job.alone()


def _is_plain_sum(problem: object) -> bool:
    """Whether it can join a batch without trees. One ratio needs them, as they may certify it."""
    if not isinstance(problem, SumOfRatios) or problem.method not in METHODS:
        return False
    if problem._gives("reduced") or isinstance(getattr(problem, "domain", None), Constrained):
        return False
    sides = getattr(problem, "numerator", None), getattr(problem, "denominator", None)
    return all(callable(side) and not isinstance(side, Term | Map) for side in sides)


def _on_polyhedron(job: Job, polyhedra: list[Polyhedron]) -> Finished | None:
    """Solve it on a shared polyhedron. Return None unless the answer is certified."""
    model, began = job.model, time.perf_counter() - job.spent
    if (data := model.constraints) is None or not polyhedron.fits(model):
        return None
    if (shared := next((each for each in polyhedra if each.is_of(data)), None)) is None:
        polyhedra[:] = [shared := Polyhedron(data), *polyhedra[: _POLYHEDRA - 1]]
    if (candidate := shared.solve(model)) is None:
        return None
    x, objective = candidate.x.reshape(model.domain.shape), objective_of(model)
    best = Point(x, *polyhedron.parts_at(model, x), model.sign)
    with suppress(ProblemError):  # a single solve raises it again, with a better message
        proof = proof_of(candidate, best) if 0 < abs(best.loss) < np.inf else None
        if proof and (found := verdict(objective, best, best, proof, job.tol)).certified:
            last = step_of(best, time.perf_counter() - began)
            history = (replace(last, bound=found.proof.bound if found.proof else None),)
            prices = shadow_prices(objective, best, found)
            return job.finished(best, found, history, "convex", prices=prices)
    return None
