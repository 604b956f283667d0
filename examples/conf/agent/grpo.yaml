# @package _global_
defaults:
  - override /target: softmax
  - override /projection: reverse_kl
rollout:
  collector: grpo.Groups
critic:
  learner: grpo.GroupBaseline
