# @package _global_
env:
  id: MiniGrid-ObstructedMaze-2Dlh-v0
total_steps: 3_000_000
network:
  shared: true
rollout:
  num_envs: 128
