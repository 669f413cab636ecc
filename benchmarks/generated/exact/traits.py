"""What is hard about one problem. Traits outlast redraws, so that the hard ones stay as common."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Traits:
    objective: str
    sense: str
    n: int
    integers: int
    units: str
    loose: bool
    infinite: float | None
    fixed: bool
    degenerate: bool
    big_m: float | None
    implied: bool

    def __str__(self) -> str:
        words = {
            f"{self.sense}, {self.n} variables": True,
            f"{self.integers} whole": self.integers,
            self.units: True,
            "loose limits": self.loose,
            f"limits of {self.infinite}": self.infinite,
            "fixed variables": self.fixed,
            "degenerate rows": self.degenerate,
            f"big M of {self.big_m or 0:.0e}": self.big_m,
            "a smaller M implied" if self.implied else "no smaller M implied": self.big_m,
        }
        return ", ".join(word for word, holds in words.items() if holds)


def choose(rng: np.random.Generator, shares: dict):
    weights = np.array(list(shares.values()))
    return list(shares)[rng.choice(len(shares), p=weights / weights.sum())]


def traits(rng: np.random.Generator, objective: str) -> Traits:
    """`objective` is "linear", "kinked", "worst" or "integer"."""
    units = choose(rng, {"unit 1": 3, "variable units": 1, "own units": 4, "isolated entries": 2})
    integers = int(rng.integers(1, 4)) if objective == "integer" else 0
    big_m = 10.0 ** int(rng.integers(3, 13)) if integers and rng.random() < 0.8 else None
    fixed, isolated = bool(rng.random() < 0.3), units == "isolated entries"
    fewest = 1 + integers + fixed + isolated  # each of these claims variables of its own
    return Traits(
        objective=objective,
        sense=choose(rng, {"min": 1, "max": 1}),
        n=int(rng.integers(fewest, 9)),
        integers=integers,
        units=units,
        loose=bool(rng.random() < 0.45),
        infinite=choose(rng, {None: 5, np.inf: 3, 1e20: 1, 1e30: 1}),
        fixed=fixed,
        degenerate=bool(rng.random() < 0.35),
        big_m=big_m,
        implied=bool(rng.random() < 0.5),
    )
