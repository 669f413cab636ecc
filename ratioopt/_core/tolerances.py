"""Thresholds that several files share, each with its reason."""

# Above this dimension no square matrix is formed or decomposed: `eigh` would take many seconds.
DENSE_LIMIT = 3000

# A step that would end at a pole or an undefined point is cut to this share of its length.
SHORT_OF_A_POLE = 0.9

# For our own random probes, which must repeat. It is not 0, or a probe could equal a row of a
# user's seeded data, and so be no generic direction.
PROBE_SEED = 0x2019_0810

# The relative gap that counts as none, unless `tol` is larger. Cone solvers reach about this.
GAP = 1e-8

# A violation up to this share of its constraint's terms is rounding. It is far below the 1e-8 that
# is promised, because the driver would prefer any point that gains by it.
FEASIBLE = 1e-12

# A denominator below this share of another one counts as zero, whatever its sign.
ZERO_DENOMINATOR = 1e-14

# A limit of this size stands for none, as it does in most solvers' files.
NO_LIMIT = 1e20
