"""Domains: the sets that x ranges over."""

from ratioopt.domains._ball import Ball
from ratioopt.domains._base import Domain, Projected, SmoothDomain
from ratioopt.domains._box import Box
from ratioopt.domains._constrained import Constrained
from ratioopt.domains._flat import Affine, Euclidean, Simplex
from ratioopt.domains._orthonormal import Sphere, Stiefel
from ratioopt.domains._product import Product
from ratioopt.domains._sparse import Sparse

__all__ = [
    "Affine",
    "Ball",
    "Box",
    "Constrained",
    "Domain",
    "Euclidean",
    "Product",
    "Projected",
    "Simplex",
    "SmoothDomain",
    "Sparse",
    "Sphere",
    "Stiefel",
]
