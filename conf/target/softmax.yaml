_target_: oppg.agents.operators.SoftmaxTarget
beta: .inf
