# Later entries win. Operator settings live only in target/, projection/, pair/ and tuned/, so
# that swapping an operator never inherits another's.
defaults:
  - oppg_schema
  - _self_
  - kind: null  # unless it is named, kinds.py finds it from the environment
  - target: polynomial
  - projection: alpha
  - solver: adam
  - agent: null
  - optional pair: ${target}-${projection}
  - env: oppg_no_preset
  - optional tuned: ${env}/${target}-${projection}
  - formulation: null
