# @package _global_
# A job array. One that is pre-empted or runs out of time saves, and is queued again.
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  launcher:
    submitit_folder: ${hydra.sweep.dir}/%j
    cpus_per_task: 2
    mem_gb: 4
    timeout_min: 240
    max_num_timeout: 20
