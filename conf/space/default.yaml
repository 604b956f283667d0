# What every pair is searched over, after its operators' own settings.
defaults:
  - optional pair@_here_: ${target}-${projection}
  - _self_

update:
  learning_rate: {low: 1.0e-4, high: 1.0e-2, log: true}
  epochs: {choices: [2, 4, 8, 16]}
  minibatches: {choices: [1, 2, 4, 8]}
  entropy: {choices: [0.0, 0.001, 0.01, 0.05]}
rollout:
  length: {choices: [16, 32, 64, 128]}
advantage:
  gae_lambda: {low: 0.7, high: 1.0}
gamma: {choices: [0.9, 0.95, 0.98, 0.99, 0.995]}
