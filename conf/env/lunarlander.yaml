# @package _global_
env:
  id: LunarLander-v3
total_steps: 1_000_000
gamma: 0.997
advantage:
  gae_lambda: 0.97
network:
  activation: relu
rollout:
  length: 128
update:
  minibatches: 8
schedule:
  update:
    learning_rate: 0
