# @package _global_
# The schema's own defaults, which all other spaces get.
