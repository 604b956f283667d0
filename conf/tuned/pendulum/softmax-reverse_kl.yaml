# @package _global_
rollout:
  num_envs: 10
update:
  learning_rate: 2.0e-3
