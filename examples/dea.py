"""Data envelopment analysis: how efficient is each unit, under the weights that suit it best?"""

import numpy as np
from scipy.optimize import LinearConstraint

from ratioopt import solve
from ratioopt.domains import Box, Constrained
from ratioopt.problems import LinearFractional

# Six invented libraries. Inputs: staff and budget. Outputs: loans and visits.
inputs = np.array([[12, 9e5], [8, 7e5], [20, 11e5], [15, 16e5], [6, 3e5], [10, 9e5]])
outputs = np.array([[9e4, 4e4], [8e4, 2e4], [11e4, 9e4], [10e4, 5e4], [3e4, 2e4], [5e4, 5e4]])

# The variables weigh the outputs and then the inputs. No unit may score above 1.
no_score_above_one = LinearConstraint(np.hstack([outputs, -inputs]), ub=0)
weights = Constrained(Box(0, np.inf, shape=4), no_score_above_one)

for unit, (made, used) in enumerate(zip(outputs, inputs, strict=True)):
    result = solve(LinearFractional([*made, 0, 0], [0, 0, *used], weights, sense="max"))
    # The units whose constraints have a price are the peers that this one is measured against.
    peers = result.multipliers[0] * result.denominator
    blend = " + ".join(
        f"{share:.2f} of library {k}" for k, share in enumerate(peers) if share > 1e-9
    )
    print(f"library {unit}: efficiency {result.ratio:.4f}, beside {blend}")
