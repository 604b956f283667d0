# As train.yaml, but what was tuned for rollouts gives way to exact/.
defaults:
  - oppg_schema
  - _self_
  - kind: null
  - target: polynomial
  - projection: alpha
  - solver: adam
  - agent: null
  - optional pair: ${target}-${projection}
  - env: oppg_no_preset
  - optional exact/target: ${target}
  - optional exact/projection: ${projection}
  - optional exact/task: ${env}-${target}
  - optional exact/solver: ${solver}
  - formulation: null
