# @package _global_
rollout:
  num_envs: 10
update:
  learning_rate: 2.0e-3
schedule:
  update:
    learning_rate: 1.0e-4  # at a constant rate, a learnt policy gets worse again
