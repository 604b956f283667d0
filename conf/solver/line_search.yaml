_target_: oppg.agents.solvers.line_search.LineSearch
alphas: [0.05, 0.1, 0.25, 0.5, 0.75, 1.0]
