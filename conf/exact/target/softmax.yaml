# @package target
# Absolute, where rollouts measure it against the advantage's standard deviation.
beta: 10.0
