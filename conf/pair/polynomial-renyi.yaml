# @package _global_
target:
  alpha: 0.25
