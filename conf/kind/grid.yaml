# @package _global_
# Defaults where the observation holds MiniGrid's codes. Rewards there are sparse, and at most 1.
rollout:
  num_envs: 32
advantage:
  least_scale: 0.3
bonus:
  weight: 0.005
update:
  epochs: 4
  minibatches: 4
  entropy: 0.05  # with less, an action that is needed only later can die out
schedule:
  update:
    entropy: 0.01
