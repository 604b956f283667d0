# @package _global_
# Defaults where the actions hold numbers.
update:
  entropy: 0.01
