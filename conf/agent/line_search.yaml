# @package _global_
# Each iteration takes the least α that keeps half of α = 1's gain in the lower bound.
defaults:
  - override /target: polynomial
  - override /projection: kl
  - override /solver: line_search
