# @package _global_
total_steps: 30_000
