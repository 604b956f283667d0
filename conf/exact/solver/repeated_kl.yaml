# @package solver
rounds: 60
