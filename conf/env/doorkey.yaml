# @package _global_
env:
  id: MiniGrid-DoorKey-5x5-v0
total_steps: 100_000
