# @package _global_
env:
  id: Hopper-v5
total_steps: 1_000_000
gamma: 0.995
advantage:
  gae_lambda: 0.95
rollout:
  length: 128
update:
  epochs: 10
  minibatches: 8
  learning_rate: 5.0e-4
  entropy: 0.003
schedule:
  update:
    learning_rate: 0
