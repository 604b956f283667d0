# The natural gradient with a line search on the KL moved, as in TRPO.
defaults:
  - natural_gradient
  - _self_
backtracks: 10
