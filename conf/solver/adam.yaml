# Minibatch Adam, as update.* says. The exact path descends to convergence instead.
_target_: oppg.agents.solvers.interface.Descent
