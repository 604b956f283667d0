# @package _global_
# Defaults where the observation is all numbers and the actions are choices. While every reward is
# the same, ReLUs fit the advantage's noise, and the policy can settle before it finds the goal.
network:
  activation: tanh
