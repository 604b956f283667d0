# @package _global_
# Policy iteration. Learns Q. Its fixed point need not be the best policy of a restricted class.
defaults:
  - override /target: greedy
  - override /projection: kl
