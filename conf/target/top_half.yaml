_target_: oppg.agents.operators.TopHalfTarget
epsilon: 0.1
