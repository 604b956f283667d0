# @package _global_
# The chain never ends, so EPPS can take it as its paper does: by the average reward.
gamma: 1.0
