# @package solver
defaults:
  - natural_gradient@_here_
