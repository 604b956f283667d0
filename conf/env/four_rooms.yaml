# @package _global_
env:
  id: oppg/FourRooms-v0
total_steps: 100_000
