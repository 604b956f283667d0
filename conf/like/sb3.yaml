# @package _global_
# The defaults of Stable-Baselines3's PPO: oppg train agent=ppo +like=sb3 env.id=...
defaults:
  - override /kind: plain
rollout:
  num_envs: 1
  length: 2048
advantage:
  gae_lambda: 0.95
update:
  epochs: 10
  minibatches: 32
  learning_rate: 3.0e-4
  entropy: 0.0
  overshoot: 0.0
  max_kl: null
  joint: true
critic:
  normalise: false
network:
  activation: tanh
  encoder: flatten
  initial_std: 1.0
