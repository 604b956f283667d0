# Hydra reads this list from its end, and the space needs to know the pair.
defaults:
  - space: default
  - train
  - _self_
