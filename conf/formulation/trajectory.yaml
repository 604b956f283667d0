# @package _global_
# A rollout must hold a whole episode, and each minibatch is one state with its episodes.
formulation: trajectory
rollout:
  num_envs: 4
  length: 1000
update:
  epochs: 8
  minibatches: 1
  learning_rate: 3.0e-3
