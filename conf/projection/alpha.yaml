_target_: oppg.agents.operators.AlphaProjection
alpha: ${oc.select:target.alpha,0.5}
