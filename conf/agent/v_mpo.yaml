# @package _global_
# Biased by design: single returns pass through a median and exp(), so it seeks luck.
defaults:
  - override /target: top_half
  - override /projection: trust_region
