_target_: oppg.agents.operators.TeacherTarget
