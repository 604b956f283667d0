# @package _global_
env:
  id: MiniGrid-FourRooms-v0
total_steps: 4_000_000
network:
  shared: true
  memory: 64
rollout:
  num_envs: 128
bonus:
  weight: 0.003
update:
  sequence: 16
  epochs: 3
  minibatches: 8
  learning_rate: 2.0e-3
  entropy: 0.01
schedule:
  update:
    learning_rate: 0
