_target_: oppg.agents.operators.ExponentialTarget
beta: 2.0
