_target_: oppg.agents.operators.RenyiProjection
alpha: ${oc.select:target.alpha,0.5}
