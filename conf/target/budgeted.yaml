_target_: oppg.agents.operators.BudgetedTarget
kl: 0.1
