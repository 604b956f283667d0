# @package _global_
env:
  id: MiniGrid-KeyCorridorS3R1-v0
total_steps: 250_000
