# @package _global_
defaults:
  - chain-entropic
