"""The entry point for many instances: their starts, the workers, the progress and the errors."""

import copy
import inspect
import math
import sys
import traceback
import warnings
from collections.abc import Generator, Iterable, Iterator, Sized
from contextlib import ExitStack, closing, contextmanager
from itertools import chain, islice, repeat
from numbers import Integral
from typing import Any

import numpy as np

from ratioopt._core.arrays import Variable, mapped
from ratioopt._core.errors import ConvergenceWarning, InputError, warn
from ratioopt._core.inputs import as_rng
from ratioopt._core.result import Result, Status
from ratioopt._driver.batches import MOST_INSTANCES
from ratioopt._driver.instances import Finished, Instance, Options, named
from ratioopt._driver.run import progress_bar
from ratioopt._driver.solve import solve
from ratioopt._driver.together import solve_all
from ratioopt._model import compile_problem
from ratioopt._problem import RatioProblem
from ratioopt.domains._packing import conformed

_TASKS = 4  # for each worker, so that none waits long for the last
_STREAMED = 64  # instances in a task, where their number is not known
_SHOWN = 5  # positions in a warning


def solve_many(
    problems: Iterable[RatioProblem],
    x0: Variable | Iterable[Variable] | None = None,
    n_jobs: int | None = None,
    progress: bool = False,
    **options: Any,
) -> list[Result]:
    """Solve many problems, far faster than a loop over `solve` where they are alike.

    Smooth problems in plain methods that differ only in their data descend together, with all
    their starts. Linear-fractional problems and Sharpe ratios on one polyhedron share its set-up.
    Any other problem is solved as by `solve`. Each status means what it does there.

    Parameters
    ----------
    problems : iterable of RatioProblem
        Of any kinds. A generator is read a few hundred problems at a time.
    x0 : point, or iterable of points, optional
        One start for all, or one for each problem, where None stands for its own starts.
    n_jobs : int, optional
        Workers, as in joblib: -1 is one for each core. By default there are none, except inside
        ``joblib.parallel_config``, which can also name a Dask cluster.
    progress : bool
        Show a progress bar on standard error.
    **options
        Those of `solve`, for each instance. Branch and bound runs only under `gap`.

    Returns
    -------
    list of Result
        In the order of `problems`.

    Raises
    ------
    Exception
        What `solve` would raise for the first bad instance, with its position in the message and
        in the attribute ``index``. The attribute ``results`` lists the results before it.
    KeyboardInterrupt
        With ``results`` too, up to the last that was finished. One that was not is None.

    Warns
    -----
    ConvergenceWarning
        Once, with the positions of the runs that did not converge.

    Examples
    --------
    >>> from ratioopt import solve_many
    >>> from ratioopt.domains import Simplex
    >>> from ratioopt.problems import LinearFractional
    >>> problems = [LinearFractional([c, 3], [2, 1], Simplex(2)) for c in (2, 4, 8)]
    >>> [result.ratio for result in solve_many(problems)]
    [1.0, 2.0, 3.0]
    """
    if isinstance(problems, RatioProblem) or not isinstance(problems, Iterable):
        raise InputError(f"problems must be a list or a generator of problems, not {problems!r}.")
    settings = _settings(options)
    rng, total = settings.pop("rng"), len(problems) if isinstance(problems, Sized) else None
    checked, workers = Options.of(**settings), _workers(n_jobs)
    instances = _instances(problems, x0, _seeds(rng), checked.inner)
    if workers == 1:
        outcomes = solve_all(instances, checked)
    else:
        outcomes = _on_workers(instances, checked, total, n_jobs, workers)
    results: list[Any] = []
    reasons: dict[int, str] = {}
    try:
        with closing(outcomes), ExitStack() as stack:
            bar = stack.enter_context(progress_bar("problems", total=total)) if progress else None
            for index, result, reason in outcomes:
                results += [None] * (index + 1 - len(results))
                results[index] = result
                if result.status not in (Status.CONVERGED, Status.STOPPED):
                    reasons[index] = reason
                if bar is not None:
                    bar.update()
        _warn_of(reasons, results)
    except BaseException as error:
        is_bad = isinstance(error, Exception) and isinstance(vars(error).get("index"), int)
        vars(error)["results"] = results[: vars(error)["index"]] if is_bad else results
        error.add_note("The finished results are this exception's `results` attribute.")
        raise
    return results


def _settings(options: dict[str, Any]) -> dict[str, Any]:
    """With the defaults of `solve`."""
    parameters = inspect.signature(solve).parameters
    names = [name for name in parameters if name not in ("problem", "x0", "progress")]
    if unknown := options.keys() - names:
        raise TypeError(f"solve_many has no option {min(unknown)!r}. It takes {', '.join(names)}.")
    return {name: parameters[name].default for name in names} | options


def _workers(n_jobs: int | None) -> int:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"n_jobs must be None, a number of workers, or -1, not {n_jobs!r}.")
    if n_jobs is None and "joblib" not in sys.modules:  # then nothing has configured it
        return 1
    from joblib import effective_n_jobs

    return effective_n_jobs(n_jobs)


def _seeds(rng: Any) -> Iterator[int]:
    """A number serves every instance, as in a loop over `solve`. A generator gives each its own."""
    generator = as_rng(rng)
    if isinstance(rng, Integral):
        return repeat(int(rng))
    return (int(generator.integers(2**63)) for _ in repeat(None))


def _instances(
    problems: Iterable[RatioProblem], x0: Variable, seeds: Iterator[int], inner: object
) -> Iterator[Instance]:
    remaining = iter(problems)
    if not (first := list(islice(remaining, 1))):
        return
    shared = x0 is None or _is_a_point(x0, first[0], inner)
    mismatch = InputError("x0 must be one point of the domain, or hold one for each problem.")
    sized = isinstance(x0, Sized) and isinstance(problems, Sized)
    if not shared and (not isinstance(x0, Iterable) or (sized and len(x0) != len(problems))):  # type: ignore[arg-type]
        raise mismatch
    starts = repeat(x0) if shared else iter(x0)
    for index, problem in enumerate(chain(first, remaining)):
        if (start := next(starts, mismatch)) is mismatch:
            raise mismatch
        yield Instance(index, problem, start, next(seeds))
    if not shared and next(starts, mismatch) is not mismatch:
        raise mismatch


def _is_a_point(x0: Variable, problem: RatioProblem, inner: object) -> bool:
    """Whether it has the shape of the problem's x."""
    with named(0), np.errstate(all="ignore"):
        model = compile_problem(problem, None, inner)
    if isinstance(x0, Iterator) or (isinstance(x0, list) and any(x is None for x in x0)):
        return False
    template = (model.span.whole if model.span else model.packing).template
    try:
        conformed(x0, mapped(lambda a: a + 0j, template), "x0", finite=False)
    except InputError:
        return False
    return True


def _on_workers(
    instances: Iterator[Instance],
    options: Options,
    total: int | None,
    n_jobs: int | None,
    workers: int,
) -> Generator[Finished, None, None]:
    from joblib import Parallel, delayed

    size = _STREAMED if total is None else math.ceil(total / (_TASKS * workers))
    unread: list[Exception] = []

    def tasks() -> Iterator[list[Instance]]:
        task: list[Instance] = []
        try:
            for each in instances:
                # A generator may refill the same arrays before the task is sent.
                task.append(each if total is not None else copy.deepcopy(each))
                if len(task) == min(size, MOST_INSTANCES):
                    yield task
                    task = []
        except Exception as error:  # the instances before it are finished first
            unread.append(error)
        yield task

    parallel = Parallel(n_jobs, return_as="generator", batch_size=1, max_nbytes=None)
    answers = parallel(delayed(_solve_task)(task, options) for task in tasks())
    with _cancelled_quietly(answers):
        for finished, error in answers:
            yield from finished
            if error is not None:
                raise error
    if unread:
        raise unread[0]


@contextmanager
def _cancelled_quietly(answers: Generator[Any, None, None]) -> Iterator[None]:
    try:
        yield
    finally:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            answers.close()  # joblib would warn of the tasks that an error leaves unused


def _solve_task(task: list[Instance], options: Options) -> tuple[list[Finished], Exception | None]:
    """An error is returned, since raising it would lose the results before it."""
    finished: list[Finished] = []
    try:
        finished.extend(solve_all(task, options))
    except Exception as error:
        error.add_note("On the worker:\n" + "".join(traceback.format_tb(error.__traceback__)))
        return finished, error
    return finished, None


def _warn_of(reasons: dict[int, str], results: list[Result]) -> None:
    if not reasons:
        return
    first, *others = sorted(reasons)
    status = results[first].status
    places = ", ".join(map(str, [first, *others][:_SHOWN])) + ", ..." * (len(reasons) > _SHOWN)
    ending = (
        f"{len(reasons)} of {len(results)} problems did not converge: {places}. "
        f"problems[{first}] ended with status {status.name}."
    )
    warn(" ".join(filter(None, [ending, reasons[first], status.advice])), ConvergenceWarning)
