_target_: oppg.agents.operators.TrustRegionProjection
kl: 0.01
spread_kl: 1.0e-4
