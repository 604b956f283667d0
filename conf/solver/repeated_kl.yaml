_target_: oppg.agents.solvers.repeated_kl.RepeatedKL
rounds: 3
