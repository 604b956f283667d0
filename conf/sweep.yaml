# What Hydra's launchers see of a sweep. Each job's own settings are in its ticket.
defaults:
  - _self_
  - launcher: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

job: 0
hydra:
  output_subdir: null
  sweep:
    subdir: .
  job:
    name: oppg
    chdir: false
