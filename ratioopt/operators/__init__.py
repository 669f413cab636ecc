r"""Proximal operators and projections.

The proximal operator of a penalty $p$ is
$\operatorname{prox}(v, t) = \operatorname{argmin}_z\, p(z) + \lVert z - v \rVert^2 / 2t$,
and the projection on a set $C$ is $\operatorname{argmin}_{z \in C} \lVert z - v \rVert$.
Each returns a new array in the shape of `v`. They run in inner loops, so they do not scan `v` for
NaN.
"""

from ratioopt.operators._projections import (
    procrustes,
    project_affine,
    project_ball,
    project_box,
    project_orthant,
    project_simplex,
    project_sphere,
    project_stiefel,
)
from ratioopt.operators._proximal import (
    prox_capped,
    prox_cvar,
    prox_hinge,
    prox_huber,
    prox_l1,
    prox_l2,
    prox_l2p,
    prox_l21,
    prox_max,
    prox_nuclear,
    prox_squared_l2,
    prox_top_k,
)
from ratioopt.operators._supports import project_nonnegative_stiefel, project_sparse

__all__ = [
    "procrustes",
    "project_affine",
    "project_ball",
    "project_box",
    "project_nonnegative_stiefel",
    "project_orthant",
    "project_simplex",
    "project_sparse",
    "project_sphere",
    "project_stiefel",
    "prox_capped",
    "prox_cvar",
    "prox_hinge",
    "prox_huber",
    "prox_l1",
    "prox_l2",
    "prox_l2p",
    "prox_l21",
    "prox_max",
    "prox_nuclear",
    "prox_squared_l2",
    "prox_top_k",
]
