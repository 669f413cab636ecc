"""What a plain method does, as a list of operations that can be replayed and read.

``record(function, shape)`` calls a function once on a symbol for one real array x, and returns a
`Tape`, or an `Unrecorded` that says why there is none. Complex variables and tuples are recorded
with their unpacking, so a tape's x is always the packed, real one.

A tape's `steps` come in order of evaluation. Step 0 is x, the last is the real result, and every
step but a ``"constant"`` depends on x. The operations are those of `operations.py`. The operands of
an elementwise step have equally many axes, those of ``"matmul"`` equally many and at least two, and
axes are counted from the end. So the same rules serve any leading axes::

    value = tape(x)
    value, pull_back = tape.vjp(x)             # pull_back(weights) has the shape of x

    constants = stacked_constants(tapes)       # of tapes with one `key`; each has a first axis
    values, pull_back = tape.vjp(X, constants) # X has shape (len(tapes), *x.shape)

X may have several leading axes, such as instances and starts. Those of each constant must broadcast
to them, as ``c[:, None]`` does, and a constant without any is shared.

``AffineForms(tape)[i]`` is ``(matrix, offset)`` with ``step.ravel() = matrix @ x.ravel() + offset``
for step i, or None if that is not affine. The matrix is dense or a CSR array, and is complex where
the step is. ``tape.until(i)`` is the tape of step i alone.

A function that fails on a symbol gets a second call, as the copy that `substitution.py` makes.

``convexity.Convexity(tape, limits)`` gives the curvature, range and cones of a tape on a set.
"""

from ratioopt._tape.affine import AffineForms
from ratioopt._tape.recording import Unrecorded, record
from ratioopt._tape.tape import Step, Tape, stacked_constants

__all__ = ["AffineForms", "Step", "Tape", "Unrecorded", "record", "stacked_constants"]
