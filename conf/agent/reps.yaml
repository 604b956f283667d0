# @package _global_
# epps of order 1, whose penalty is the KL. From rollouts it is biased by design, as epps is.
defaults:
  - override /target: relative_entropy
  - override /projection: kl
