"""From a recorded argument of a penalty to a `Map`."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from ratioopt._core.arrays import EPS
from ratioopt._numerics.linalg import dense
from ratioopt._tape import AffineForms, Tape
from ratioopt._tape.affine import Matrix
from ratioopt._tape.sandwich import Sandwich, sandwiches
from ratioopt._tape.symbol import Symbol
from ratioopt.domains._packing import Packing
from ratioopt.terms import Identity, Linear, Map, Penalty, Residual
from ratioopt.terms._recorded import RecordedMap, Reshaped

Make = Callable[[Map], Penalty]

_KINKS = "abs", "norm", "max", "maximum", "minimum", "sort", "singular_values", "eigenvalues"


class Maps:
    """Builds penalties on recorded arguments. These must be affine unless `curved` is set."""

    def __init__(self, name: str, packing: Packing) -> None:
        self.name, self.domain, self.curved = name, packing.domain, False
        # A complex sphere minimises only those quadratics that ignore the phase of x.
        is_complex = getattr(packing.template, "dtype", None) == np.dtype(complex)
        self._hermitian = is_complex and self.domain.minimises("quadratic")

    def keeps_phase(self, Q: Matrix) -> bool:
        if not self._hermitian:
            return True
        Q, k = dense(Q), Q.shape[0] // 2
        turned = np.block([[Q[k:, k:], -Q[k:, :k]], [-Q[:k, k:], Q[:k, :k]]])
        return bool(np.abs(Q - turned).max() <= 10 * len(Q) * EPS * np.abs(Q).max())

    def entrywise(
        self, make: Make, z: Symbol, *, keeps_phase: bool = False, curved: bool = True
    ) -> Penalty | None:
        """For a penalty that does not depend on the order or the shape of its entries."""
        z = z.unshaped()
        forms = AffineForms(z.recorder.tape(z.place))
        if not forms.is_affine[-1] and not (self.curved and curved):
            return None
        of = self._of_matrix(forms, either_way=True) or self._flat(forms)
        if keeps_phase and self._hermitian and isinstance(of, Linear):
            return make(of) if self.keeps_phase(of._matrix().T @ of._matrix()) else None
        return make(of) if of else None

    def rowwise(self, make: Make, z: Symbol | None) -> Penalty | None:
        if z is None:
            return None
        forms = AffineForms(z.recorder.tape(z.place))
        if of := self._of_matrix(forms, either_way=False):
            return None if self._hermitian else make(of)
        if not (of := self._flat(forms)):
            return None
        if isinstance(of, RecordedMap):
            return make(of)
        if z.ndim == 1 and not self._hermitian:
            return make(of)
        return Reshaped(make(RecordedMap(self.name, forms.tape)), of, z.shape)

    def _of_matrix(self, forms: AffineForms, *, either_way: bool) -> Map | None:
        if len(self.domain.shape) != 2 or not (
            own := sandwiches(forms).get(len(forms.is_affine) - 1)
        ):
            return None
        offset, rows = forms.offsets[-1], self.domain.shape[0]
        if either_way and own.core == "W'":
            own, offset = own.T, offset.T
        if own.core == "WW'":
            return None if either_way else self._residual(own, offset)
        if not own.is_linear:
            return None
        if own.left is None and own.factor == 1 and not offset.any():
            return Identity()
        return Linear(own.matrix(rows), offset=offset if offset.any() else None)

    def _residual(self, own: Sandwich, offset: Matrix) -> Map | None:
        if own.right is not None or not self.domain.orthonormal or self._hermitian:
            return None
        B = own.matrix(self.domain.shape[0])
        return Residual(offset) if not sparse.issparse(B) and np.array_equal(B, -offset) else None

    def _flat(self, forms: AffineForms) -> Map | None:
        tape = forms.tape
        if forms.is_affine[-1] and len(self.domain.shape) == 1:
            matrix, offset = forms[-1]  # type: ignore[misc]
            if not offset.any() and _is_identity(matrix):
                return Identity()
            return Linear(matrix, offset=offset if offset.any() else None)
        fits = len(tape.shape) <= 2 and (
            forms.is_affine[-1] or (self.curved and not has_kinks(tape))
        )
        return RecordedMap(self.name, tape) if fits else None


def has_kinks(tape: Tape) -> bool:
    return any(step.operation in _KINKS for step in tape.steps)


def _is_identity(A: Matrix) -> bool:
    square = A.shape[0] == A.shape[1]
    return square and (A != 0).sum() == A.shape[0] and bool((A.diagonal() == 1).all())
