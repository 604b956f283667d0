# @package _global_
# MPO as it is used in practice: KL budgets, replay and an off-policy Q critic.
defaults:
  - override /target: budgeted
  - override /projection: trust_region
rollout:
  collector: replay
  num_envs: 4
  length: 16
critic:
  learner: retrace
update:
  epochs: 2
  minibatches: 16
