# @package _global_
env:
  id: MiniGrid-MemoryS7-v0
total_steps: 1_000_000
network:
  shared: true
  memory: 64
update:
  sequence: 16
  entropy: 0.03
