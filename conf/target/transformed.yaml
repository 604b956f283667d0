_target_: oppg.agents.operators.TransformedTarget
f: torch.log1p
