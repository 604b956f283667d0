# @package _global_
# The critic is the dual's v. From rollouts it is biased by design: it seeks lucky outcomes.
defaults:
  - override /target: entropic
  - override /projection: kl
