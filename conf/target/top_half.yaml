_target_: oppg.agents.operators.TopHalfTarget
kl: 0.1
