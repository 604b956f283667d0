defaults:
  - natural_gradient
