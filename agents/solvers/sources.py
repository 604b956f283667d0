"""Which targets and solvers can work from whole episodes, and from a teacher's."""

from oppg.agents.operators import ImprovementTarget
from oppg.agents.solvers.interface import Descent, Solver
from oppg.errors import UsageError


def check_source(
    target: ImprovementTarget, solver: Solver, formulation: str, has_teacher: bool
) -> None:
    target_name, solver_name = type(target).__name__, type(solver).__name__
    if target.needs_teacher and not has_teacher:
        raise UsageError(f"{target_name} imitates a saved run. Name one with teacher=RUN.")
    if has_teacher and type(solver) is not Descent:
        raise UsageError(f"{solver_name} would step from the teacher, which acts. Use solver=adam.")
    if formulation == "trajectory" and not target.takes_episodes:
        raise UsageError(
            f"{target_name} has no trajectory form. Use target=polynomial, exponential or "
            "transformed."
        )
    if formulation == "trajectory" and solver.descends and type(solver) is not Descent:
        raise UsageError(
            f"{solver_name} makes targets of its own at each state, and formulation=trajectory has "
            "only whole episodes. Use solver=adam."
        )
