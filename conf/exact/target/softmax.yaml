# @package target
# Absolute, where rollouts measure it against the spread of the advantage.
beta: 10.0
