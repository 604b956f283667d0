# @package _global_
env:
  id: MiniGrid-Unlock-v0
total_steps: 50_000
network:
  shared: true
update:
  learning_rate: 2.0e-3
  entropy: 0.06
schedule:
  update:
    entropy: 0
