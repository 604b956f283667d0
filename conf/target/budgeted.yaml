_target_: oppg.agents.operators.BudgetedTarget
epsilon: 0.1
