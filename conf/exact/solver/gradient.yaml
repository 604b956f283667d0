# @package solver
# The gradient is of J over the sum of d, in the rewards' own units.
size: 100.0
longest: 1.0
