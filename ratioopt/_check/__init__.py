"""The checker: the only source of `Status.CONVERGED` and of `certified`."""

from ratioopt._check.verdict import Verdict, verdict

__all__ = ["Verdict", "verdict"]
