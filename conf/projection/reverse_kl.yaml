_target_: oppg.agents.operators.ReverseKLProjection
clip: 0.2
