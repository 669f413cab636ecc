"""Inputs with pandas labels, put in one order."""

from typing import Any

from ratioopt._core.errors import InputError, warn


class Labels:
    """The labels along one dimension of a problem, such as its assets or its features.

    The first labelled input fixes their order. Arrays go by position, and so does pandas' default
    index 0, 1, 2 ... where it meets other labels.
    """

    def __init__(self, names: list[str] | None = None, source: str = "") -> None:
        self.names, self._source = names or [], source

    def are(self, labels: list[str]) -> bool:
        """Whether these are its labels, in any order."""
        return bool(labels) and sorted(labels) == sorted(self.names)

    def align(self, data: Any, name: str, *axes: int) -> Any:
        """`data` in that order along each of `axes`: 0 for its rows, and 1 for its columns."""
        if not (hasattr(data, "axes") and hasattr(data, "take")) or data.ndim <= max(axes):
            return data
        if len({data.shape[axis] for axis in axes}) > 1:  # the check of its shape will say so
            return data
        # As text, because a CSV file gives back numbered rows as integers but columns as strings.
        labels = [[str(label) for label in data.axes[axis]] for axis in axes]
        if set(labels[0]) != set(labels[-1]):  # a square frame's default axis follows the other
            labels = [labels[1 - i] if _is_default(each) else each for i, each in enumerate(labels)]
        for axis, each in zip(axes, labels, strict=True):
            where = name if data.ndim == 1 else f"the {('rows', 'columns')[axis]} of {name}"
            if order := self.order(each, where):
                data = data.take(order, axis=axis)
        return data

    def order(self, labels: list[str], where: str) -> list[int] | None:
        """The positions that put these labels in its order, or None if they need not move."""
        own = self.names
        if labels == own or not labels:
            return None
        if odd := set(labels) ^ set(own):
            if not own or _is_default(own):
                self.names, self._source = labels, where
            elif not _is_default(labels):
                raise InputError(
                    f"The labels of {where} differ from those of {self._source}: only one has "
                    f"{min(odd)!r}. Give both the same labels, or pass arrays to go by position."
                )
            return None
        position = {label: i for i, label in enumerate(labels)}
        if not len(position) == len(labels) == len(own):
            raise InputError(
                f"The labels of {where} cannot be matched with those of {self._source}, because "
                "some repeat. Make them unique, or pass arrays to go by position."
            )
        return [position[label] for label in own]


def _is_default(labels: list[str]) -> bool:
    return all(label == str(i) for i, label in enumerate(labels))


def labels_of(data: Any, axis: int) -> list[str]:
    """The pandas labels along an axis, or none for an array or a default index."""
    if not (hasattr(data, "axes") and hasattr(data, "take")) or data.ndim <= axis:
        return []
    labels = [str(label) for label in data.axes[axis]]
    return [] if _is_default(labels) else labels


def warn_of_another_order(X: Any, values: Any, name: str) -> None:
    """The estimators go by position, as scikit-learn's do, and so cannot align the rows."""
    if not all(hasattr(each, "axes") and hasattr(each, "take") for each in (X, values)):
        return
    # Here the default index counts, since sorting or shuffling one of the two permutes it.
    own, labels = (list(map(str, each.axes[0])) for each in (X, values))
    if labels != own and sorted(labels) == sorted(own):
        warn(
            f"X and {name} have the same pandas labels in different orders, but their rows are "
            f"matched by position. To match them by label, pass {name}.loc[X.index]."
        )
