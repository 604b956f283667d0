# @package _global_
# Reinforce as an operator: fit the policy to π · Q, in KL.
defaults:
  - override /target: polynomial
  - override /projection: kl
