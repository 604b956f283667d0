_target_: oppg.agents.operators.KLProjection
