# @package _global_
# Defaults where the observation holds MiniGrid's codes. Rewards there are sparse.
advantage:
  least_scale: 0.3
update:
  entropy: 0.03
