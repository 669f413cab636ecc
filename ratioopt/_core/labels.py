"""Class labels of any type, as integers."""

from collections.abc import Hashable

import numpy as np
from numpy.typing import ArrayLike

from ratioopt._core.arrays import Array
from ratioopt._core.device import to_host, wrapped
from ratioopt._core.errors import InputError

UNLABELLED = -1


def as_classes(y: ArrayLike, name: str, unlabelled: Hashable = UNLABELLED) -> Array:
    """Classes 0, 1, ... in order of first appearance, so that their names never matter.

    The label `unlabelled` becomes `UNLABELLED`. With None, every label is a class.
    """
    y = to_host(wrapped(y, name))
    # NumPy would turn the -1 of a mixed list into text.
    labels = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
    if labels.shape[1:] == (1,):
        labels = labels[:, 0]
    if labels.ndim != 1 or not len(labels):
        raise InputError(f"{name} must hold one label a row, but has shape {labels.shape}.")
    values = labels.tolist()
    distinct = dict.fromkeys(values)
    for spelling in _spellings(unlabelled):
        distinct.pop(spelling, None)
    for label in distinct:
        if _is_missing(label):
            position = next(i for i, value in enumerate(values) if value is label)
            raise InputError(
                f"{name} contains {'NaN' if isinstance(label, float) else label} at position "
                f"{position}. Mark unlabelled rows with -1."
            )
    numbering = {label: number for number, label in enumerate(distinct)}
    return np.array([numbering.get(label, UNLABELLED) for label in values], dtype=np.intp)


def _spellings(label: Hashable) -> list[Hashable]:
    """The label, and the ways in which an array of text or a file may spell it."""
    if not isinstance(label, int | float | np.number):
        return [] if label is None else [label]
    texts = [f"{label:g}", str(float(label))]
    return [label, *texts, *(text.encode() for text in texts)]


def _is_missing(label: object) -> bool:
    # NaN differs from itself, and pandas' NA compares as NA.
    return label is None or not isinstance(same := label == label, bool | np.bool_) or not same
