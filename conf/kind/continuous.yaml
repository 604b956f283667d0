# @package _global_
# Defaults where the actions hold numbers.
network:
  activation: tanh
