_target_: oppg.agents.solvers.gradient.NaturalGradient
kl: 0.01
size: .inf
damping: 0.01
iterations: 10
backtracks: 0
