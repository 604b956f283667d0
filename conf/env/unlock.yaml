# @package _global_
env:
  id: MiniGrid-Unlock-v0
total_steps: 100_000
network:
  shared: true
bonus:
  weight: 0.002
update:
  learning_rate: 2.0e-3
  entropy: 0.1  # with 0.06, about one seed in twenty ends with no return
schedule:
  update:
    entropy: 0
