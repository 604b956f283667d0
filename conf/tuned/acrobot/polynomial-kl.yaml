# @package _global_
update:
  entropy: 0.02
