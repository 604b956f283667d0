_target_: oppg.agents.operators.PolynomialTarget
alpha: 1.0
