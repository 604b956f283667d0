_target_: oppg.agents.solvers.gradient.GradientStep
size: 0.3
longest: 0.15
