_target_: oppg.agents.operators.GreedyTarget
tolerance: 1.0e-9
