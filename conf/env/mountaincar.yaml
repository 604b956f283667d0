# @package _global_
env:
  id: MountainCar-v0
total_steps: 800_000
advantage:
  gae_lambda: 0.95
bonus:
  weight: 0.3
network:
  activation: relu
update:
  entropy: 0.03
schedule:
  bonus:
    weight: 0
  update:
    learning_rate: 0
