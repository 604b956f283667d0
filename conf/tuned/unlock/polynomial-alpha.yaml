# @package _global_
# In half the steps, some seeds never try the door.
total_steps: 100_000
bonus:
  weight: 0.002
