# @package _global_
env:
  id: HalfCheetah-v5
total_steps: 1_000_000
gamma: 0.98
advantage:
  gae_lambda: 0.9
network:
  hidden: [128, 128]
  initial_std: 0.4
rollout:
  length: 128
update:
  epochs: 10
  minibatches: 8
  learning_rate: 3.0e-4
  entropy: 0.01
schedule:
  update:
    learning_rate: 0
