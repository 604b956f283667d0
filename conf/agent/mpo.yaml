# @package _global_
# Learns Q. Its fixed point need not be the best policy of a restricted class.
defaults:
  - override /target: exponential
  - override /projection: kl
