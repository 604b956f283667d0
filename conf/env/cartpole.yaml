# @package _global_
env:
  id: CartPole-v1
total_steps: 100_000
