# @package _global_
env:
  id: MiniGrid-DoorKey-5x5-v0
total_steps: 100_000
advantage:
  least_scale: 0.3
update:
  entropy: 0.03
