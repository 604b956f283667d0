# @package _global_
env:
  id: MiniGrid-GoToDoor-5x5-v0
total_steps: 300_000
