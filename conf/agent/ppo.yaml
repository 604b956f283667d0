# @package _global_
# The clip biases the gradient wherever it is active, by design.
defaults:
  - override /target: softmax
  - override /projection: reverse_kl
