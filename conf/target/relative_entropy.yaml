# For agent=reps: were this order in the agent, another target would inherit it.
defaults:
  - entropic
  - _self_
order: 1.0
