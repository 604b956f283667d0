_target_: lagrangian.Lagrangian
budget: 0.25
