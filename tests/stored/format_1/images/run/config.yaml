method: op_reinforce
target:
  _target_: oppg.agents.operators.PolynomialTarget
  alpha: 1.0
projection:
  _target_: oppg.agents.operators.KLProjection
solver:
  _target_: oppg.agents.solvers.interface.Descent
env:
  id: tests.stored.parts:StoredLamp-v0
  kwargs: {}
  wrappers: []
  backend: auto
  masks: true
out: null
gamma: 0.99
formulation: state_action
state_weighting: even
rollout:
  num_envs: 4
  length: 16
  collector: on_policy
replay:
  size: 100000
  pieces: 256
  length: 8
advantage:
  gae_lambda: 0.9
  scale: spread
  least_scale: null
  centre: true
  floor_margin: 1.0
  floor: null
bonus:
  weight: 0.0
update:
  epochs: 2
  minibatches: 2
  learning_rate: 0.003
  entropy: 0.01
  overshoot: 1.0
  max_grad_norm: 0.5
  max_kl: 0.1
  joint: false
  sequence: 32
critic:
  learner: gae
  learning_rate: null
  weight: 0.5
  normalise: true
  actions: 16
network:
  hidden:
  - 2
  activation: relu
  memory: 0
  encoder: auto
  initial_std: 0.5
  shared: true
schedule: {}
total_steps: 640
seed: 0
seeds: null
init: null
teacher: null
device: cpu
threads: 2
compile: auto
checkpoint:
  every_steps: 1000000
evaluation:
  episodes: 2
  every_steps: 0
  max_steps: 40
  kwargs: {}
logging:
  every_steps: 320
  progress_bar: true
  truth: false
  pictures: false
resume: null
