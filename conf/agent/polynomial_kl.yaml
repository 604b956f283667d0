# @package _global_
# Learns Q. Faster than op_reinforce at first, but for α < 1 its fixed point is biased.
defaults:
  - override /target: sharp_polynomial
  - override /projection: kl
