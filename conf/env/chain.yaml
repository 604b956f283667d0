# @package _global_
env:
  id: oppg/Chain-v0
total_steps: 50_000
