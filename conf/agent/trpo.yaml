# @package _global_
# npg, with a line search that holds the KL moved within its budget.
defaults:
  - override /target: polynomial
  - override /projection: kl
  - override /solver: natural_search
