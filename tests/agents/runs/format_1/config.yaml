method: alpha
target:
  _target_: oppg.agents.operators.PolynomialTarget
  alpha: 0.25
projection:
  _target_: oppg.agents.operators.AlphaProjection
  alpha: 0.25
solver:
  _target_: oppg.agents.solvers.interface.Descent
env:
  id: CartPole-v1
  kwargs: {}
  wrappers: []
  backend: auto
  masks: true
out: null
gamma: 0.99
formulation: state_action
state_weighting: even
rollout:
  num_envs: 16
  length: 32
  collector: on_policy
replay:
  size: 100000
  pieces: 256
  length: 8
advantage:
  gae_lambda: 0.9
  scale: spread
  centre: true
  floor_margin: 1.0
  floor: null
update:
  epochs: 8
  minibatches: 2
  learning_rate: 0.005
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
  - 16
  activation: relu
  memory: 0
  encoder: auto
  initial_std: 0.5
  shared: false
schedule: {}
total_steps: 30000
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
  episodes: 20
  every_steps: 0
  max_steps: 10000
  kwargs: {}
logging:
  every_steps: 10000
  progress_bar: true
  truth: auto
  pictures: auto
resume: null
