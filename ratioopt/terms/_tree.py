"""The expression tree, whose nodes are terms and maps. Each question about it is one traversal."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from ratioopt._core.alignment import Labels
from ratioopt._core.errors import ProblemError
from ratioopt._rows import Rows
from ratioopt.domains import Domain
from ratioopt.domains._packing import Packing

if TYPE_CHECKING:
    from ratioopt.terms._algebra import Term
    from ratioopt.terms._region import Region

Curvature = Literal["affine", "convex", "concave", "unknown"]
# Maps a term, and the sign with which it enters the whole, to its replacement.
Rule = Callable[[float, "Term"], "Term"]

_NEGATED: dict[Curvature, Curvature] = {"convex": "concave", "concave": "convex"}


class Node:
    """A function of its `_operands`, or of x itself if it has none.

    Attributes
    ----------
    _own_curvature : Curvature
        That of the function alone.
    _is_leaf : bool
        Whether it is a term that solvers work on whole: any but a mere combination of terms.
    _labels : list of str
        The pandas labels that its data gave to the entries of x.
    """

    _operands: Sequence[Node] = ()
    _own_curvature: Curvature = "unknown"
    _is_leaf: ClassVar[bool] = False
    _labels: Sequence[str] = ()

    def _operand_signs(self) -> Iterable[float]:
        """For each argument: positive if the value rises with it, negative if it falls, or 0."""
        return [0.0] * len(self._operands)

    def _with(self, args: Sequence[Any]) -> Self:
        """The same function of other arguments."""
        raise NotImplementedError

    def _own_rows(self) -> list[Rows]:
        return []

    def _own_cost(self) -> float:
        return sum(math.prod(rows.shape) for rows in self._own_rows())

    def _snapshot(self, order: list[int] | None) -> Self:
        """A copy without caches, whose data follow this `order` of x's entries."""
        return self

    def _tested(self, domain: Domain) -> Self:
        """The node, without its declared curvature if a numerical test refutes that."""
        return self

    def mismatch(self, domain: Domain) -> str | None:
        raise NotImplementedError

    def _value_range(self, region: Region | None = None) -> tuple[Any, Any]:
        """Limits on its value, or on each of its entries, in the region or else everywhere."""
        return -math.inf, math.inf

    def _derived_curvature(self) -> Curvature:
        """By the rules of disciplined convex programming."""
        found = {self._own_curvature}
        for arg, sign in zip(self._operands, self._operand_signs(), strict=True):
            own = getattr(arg, "curvature", None) or arg._derived_curvature()
            flipped = _NEGATED.get(own, own)
            found |= {own if sign >= 0 else flipped, flipped if sign <= 0 else own}
        kinds: tuple[Curvature, ...] = "affine", "convex", "concave"
        return next((kind for kind in kinds if found <= {"affine", kind}), "unknown")

    def _nodes(self, sign: float = 1.0) -> Iterator[tuple[float, Node]]:
        """Each node beneath it and then itself, with the sign with which it enters."""
        for arg, own in zip(self._operands, self._operand_signs(), strict=True):
            yield from arg._nodes(sign * own)
        yield sign, self

    def _rebuilt(self, rule: Callable[[float, Any], Node], sign: float = 1.0) -> Any:
        """The tree with `rule` applied to every node, from the bottom. Unchanged parts stay."""
        args = [
            a._rebuilt(rule, sign * s)
            for a, s in zip(self._operands, self._operand_signs(), strict=True)
        ]
        same = all(new is old for new, old in zip(args, self._operands, strict=True))
        return rule(sign, self if same else self._with(args))

    def _substituted(self, rule: Rule) -> Any:
        """The tree with `rule` applied to its leaves."""
        return self._rebuilt(lambda sign, node: rule(sign, node) if node._is_leaf else node)

    def _rows(self) -> list[Rows]:
        return [rows for _, node in self._nodes() for rows in node._own_rows()]

    def _cost(self) -> float:
        """How many entries of data an evaluation reads, as far as that is known."""
        return sum(node._own_cost() for _, node in self._nodes())

    def _compiled(self, packing: Packing, name: str, labels: Labels) -> Any:
        """The tree as a solve takes it: of the packed x, in the order of `labels`, and private."""
        from ratioopt.terms._packed import packed

        tree = self._rebuilt(
            lambda _, n: (
                n._snapshot(labels.order(list(n._labels), str(n)))
                if n._labels
                else n._snapshot(None)
            )
        )
        tree = packed(tree, packing, name)
        if fault := tree.mismatch(packing.domain):
            raise ProblemError(f"{name} does not fit {packing.domain}: {fault}.")
        return tree._rebuilt(lambda _, node: node._tested(packing.domain))


def leaves(root: Node) -> list[tuple[float, Term]]:
    """The terms of a tree that are not made of other terms, each with its sign in the whole."""
    return [(sign, node) for sign, node in root._nodes() if node._is_leaf]  # type: ignore[misc]


class derived:
    """As `property`, but a subclass or an instance may assign its own value."""

    def __init__(self, method: Callable[[Any], Any]) -> None:
        self._method, self.__doc__ = method, method.__doc__

    def __get__(self, node: object, owner: type) -> Any:
        return self if node is None else self._method(node)
