# @package _global_
# Until rewards are common, a Q critic is mostly noise, and this target follows it far.
update:
  entropy: 0.1
advantage:
  least_scale: 1.0
schedule:
  update:
    entropy: {to: 0.01, shape: cosine}
