"""What the paper says of learning from another policy, on four rooms."""

import pytest
import torch

from benchmarks.teachers import best_tabular, concentrated, imitated_by_episodes, learnt_from
from oppg.agents.analysis.paper import four_rooms
from oppg.agents.exact.evaluation import Solution
from oppg.agents.exact.policies import TablePolicy
from oppg.agents.operators import Categorical, KLProjection, PolynomialTarget

TASK, BEST = four_rooms(), 0.18201356
CHANCES = torch.tensor([0.15349, 0.13831, 0.36043, 0.34777])
BEST_SHARED = Solution(TASK, Categorical(CHANCES.log().expand(TASK.model.states, -1)))
OP_REINFORCE = PolynomialTarget(), KLProjection()


def test_the_best_policys_samples_give_it_in_one_step_from_any_policy():
    pupil = TablePolicy.shared(TASK.model)
    pupil.load_state_dict({"table": torch.tensor([[3.0, 1.0, -2.0, 0.0]])})
    assert learnt_from(BEST_SHARED, OP_REINFORCE, pupil) == pytest.approx(BEST, abs=1e-7)


def test_a_better_teacher_from_outside_the_class_teaches_less():
    teacher = best_tabular(TASK)
    assert teacher.values.expected_return == pytest.approx(0.82616862)
    assert learnt_from(teacher, OP_REINFORCE) < BEST / 4


def test_only_the_matching_divergence_undoes_a_teachers_concentration():
    teacher = concentrated(BEST_SHARED, power=10)
    assert imitated_by_episodes(teacher, alpha=0.1) == pytest.approx(BEST, abs=1e-6)
    assert imitated_by_episodes(teacher, alpha=1.0) < BEST - 0.01
