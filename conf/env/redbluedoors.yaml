# @package _global_
env:
  id: MiniGrid-RedBlueDoors-6x6-v0
total_steps: 1_000_000
network:
  shared: true
  memory: 64
update:
  sequence: 16
  entropy: 0.02
