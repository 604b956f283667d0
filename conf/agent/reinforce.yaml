# @package _global_
# One gradient step on op_reinforce's loss, with whole returns less a learnt baseline.
defaults:
  - override /target: polynomial
  - override /projection: kl
  - override /solver: gradient
advantage:
  gae_lambda: 1.0
