_target_: oppg.agents.operators.EntropicTarget
order: 0.5
eta: 1.0
