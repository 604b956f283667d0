# @package _global_
env:
  id: MiniGrid-MultiRoom-N4-S5-v0
total_steps: 500_000
update:
  entropy: 0.01
