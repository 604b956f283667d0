# @package _global_
env:
  id: Pendulum-v1
total_steps: 150_000
gamma: 0.95
network:
  activation: relu
