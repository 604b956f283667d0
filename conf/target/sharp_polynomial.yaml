# For agent=polynomial_kl: were this α in the agent, another target would inherit it.
defaults:
  - polynomial
  - _self_
alpha: 0.5
