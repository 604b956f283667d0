# @package _global_
# A greedier target, with the divergence that keeps the best policy a fixed point.
defaults:
  - override /target: polynomial
  - override /projection: alpha
