# Later entries win. Operator settings live only in target/, projection/, pair/ and tuned/, so
# that swapping an operator never inherits another's.
defaults:
  - oppg_schema
  - _self_
  - target: polynomial
  - projection: alpha
  - solver: adam
  - agent: null
  - optional pair: ${target}-${projection}
  - env: null
  - optional tuned: ${env}/${target}-${projection}
  - formulation: null
