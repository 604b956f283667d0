# @package _global_
env:
  id: Acrobot-v1
total_steps: 150_000
update:
  entropy: 0.02
schedule:
  update:
    learning_rate: 1.0e-4
