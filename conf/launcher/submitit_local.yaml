# @package _global_
# For trying out a Slurm sweep. It starts every job at once, on this machine.
defaults:
  - override /hydra/launcher: submitit_local

hydra:
  launcher:
    submitit_folder: ${hydra.sweep.dir}/%j
    timeout_min: 10_000
