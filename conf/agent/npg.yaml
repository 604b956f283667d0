# @package _global_
# One natural-gradient step on op_reinforce's loss.
defaults:
  - override /target: polynomial
  - override /projection: kl
  - override /solver: natural_gradient
