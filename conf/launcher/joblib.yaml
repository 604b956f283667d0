# @package _global_
# A job on each core of this machine.
defaults:
  - override /hydra/launcher: joblib

hydra:
  launcher:
    batch_size: 1
