# @package solver
# With no noise to damp. The size is a β, and as absolute as the exponential target's.
size: 10.0
damping: 1.0e-6
iterations: 100
