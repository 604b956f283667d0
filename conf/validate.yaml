# What is validated is what trains.
defaults:
  - train
  - _self_
