# @package _global_
total_steps: 15_000
