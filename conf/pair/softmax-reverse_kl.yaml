# @package _global_
advantage:
  centre: true
