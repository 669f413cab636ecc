"""Which products should a shop offer, when each class of customers chooses among them by logit?"""

import numpy as np
from scipy.optimize import LinearConstraint

from ratioopt import SumOfRatios, solve
from ratioopt.domains import Box, Constrained

products, classes, shelf = 40, 6, 8
rng = np.random.default_rng(1)
prices = rng.uniform(1, 10, products)
appeal = rng.lognormal(0, 2, (classes, products)) / prices  # beside 1 for buying nothing
shares = rng.dirichlet(np.ones(classes))


class Revenue(SumOfRatios):
    sense = "max"
    domain = Constrained(
        Box(0, 1, shape=products, integrality=True), LinearConstraint(np.ones(products), ub=shelf)
    )

    def numerator(self, offered):
        return appeal @ (prices * offered)

    def denominator(self, offered):
        return 1 + appeal @ offered

    def combine(self, ratios):
        return shares @ ratios


result = solve(Revenue(), gap=1e-4)
print(f"Offer the products {np.flatnonzero(result.x).tolist()}.")
print(f"They earn {result.ratio:.4f} a customer, and no choice earns over {result.bound:.4f}.")

# The usual rule offers the dearest products, as many as is best.
dearest = np.tri(shelf, products) @ np.eye(products)[np.argsort(-prices)]
rule = max(shares @ (appeal @ (prices * x) / (1 + appeal @ x)) for x in dearest)
print(f"The dearest products earn {rule:.4f}, which is {1 - rule / result.ratio:.1%} less.")
