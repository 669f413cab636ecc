"""Solve generated problems, and count the outcomes by family and solver.

The exit status is 1 if any answer is wrong, or any claim is false.
"""

import argparse
import itertools
import sys
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial

from benchmarks.generated.outcomes import Outcome
from benchmarks.generated.suites import SUITES
from ratioopt import explain


def attempts(
    seed: int, name: str, solvers: str, max_time: float | None
) -> list[tuple[str, Outcome]]:
    """Each solver's outcome on one problem. A refusal of the problem counts against "auto"."""
    warnings.simplefilter("ignore")
    suite = SUITES[name]
    try:
        case = suite.problem(seed)
    except Exception as error:
        return [("auto", Outcome("error", repr(error)))]
    chosen = ["auto" if solvers == "all" else solvers]
    if solvers == "all":
        with suppress(Exception):  # "auto" meets the same refusal, and is judged on it
            chosen += explain(suite.stated(case)).fitting
    return [(solver, suite.outcome(case, solver, max_time=max_time)) for solver in chosen]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", choices=SUITES, default="planted")
    parser.add_argument("--show", type=int, metavar="SEED", help="print one problem, and solve it")
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--solvers", default="auto", help='"auto", "all" or the name of one')
    parser.add_argument("--family", help="skip the seeds of other families")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--max-time", type=float, help="seconds for each solve")
    options = parser.parse_args()
    suite = SUITES[options.suite]
    family_of, kinds = suite.family_of, suite.outcomes
    if options.family not in (None, *suite.families):
        parser.error(f"--family must be one of: {', '.join(suite.families)}")
    work = partial(attempts, name=options.suite, solvers=options.solvers, max_time=options.max_time)

    if options.show is not None:
        print(suite.problem(options.show), flush=True)
        found = work(options.show)
        for solver, (kind, detail) in found:
            print(f"# {solver}, {kind}: {detail}")
        return int(any(kind in suite.faults for _, (kind, _) in found))

    wanted = (s for s in itertools.count(options.first) if options.family in (None, family_of(s)))
    seeds = list(itertools.islice(wanted, options.count))
    counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    with ProcessPoolExecutor(options.jobs) as pool:
        for seed, found in zip(seeds, pool.map(work, seeds), strict=True):
            for solver, (kind, detail) in found:
                for family in (family_of(seed), "all"):
                    counts[solver, family][kind] += 1
                if kind != "solved":
                    print(f"seed {seed}, {solver}, {kind}: {detail}", flush=True)

    print(f"\n| solver | family | problems | {' | '.join(kinds)} |")
    print("| --- " * (3 + len(kinds)) + "|")
    for solver, family in sorted(counts, key=lambda key: (key[0], key[1] == "all", key[1])):
        row = counts[solver, family]
        cells = [solver, family, row.total(), *(row[kind] for kind in kinds)]
        print("| " + " | ".join(map(str, cells)) + " |")
    print("\n" + "\n".join(f"{kind}: {meaning}" for kind, meaning in kinds.items()))
    return int(any(row[kind] for row in counts.values() for kind in suite.faults))


if __name__ == "__main__":
    sys.exit(main())
