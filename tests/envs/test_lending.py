import csv
import random

import gymnasium
import numpy as np
import pytest

import oppg
from oppg.agents.runs.saved_policy import read_policy
from oppg.scripts.main import main
from tests.envs.test_normalisers import SMALL, stack
from tests.envs.toys import Walk

ALONE = SMALL | {"rollout": {"num_envs": 1, "length": 16}}


class Rig(Walk):
    """Opens once. It has a map that a seeded reset draws, and a generator of its own."""

    is_open = False
    seeds = []  # noqa: RUF012

    def __init__(self):
        assert not Rig.is_open, "the port is taken"
        Rig.is_open = True
        super().__init__(limit=7)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.own, self.map = random.Random(seed), seed % 7
            Rig.seeds.append(seed)
        return super().reset(seed=seed)

    def noise(self):
        return super().noise() + self.own.random() + self.map

    def close(self):
        Rig.is_open = False


gymnasium.register("toys/Rig-v0", Rig)


@pytest.mark.parametrize("backend", ["auto", "workers"])
def test_evaluating_in_the_only_copy_changes_nothing(train, backend):
    env = {"id": "toys/Rig-v0", "wrappers": [stack], "backend": backend}
    unwatched = train(env, **ALONE)
    watched = train(env, **ALONE, evaluation={"episodes": 2, "every_steps": 32})
    np.testing.assert_equal(read_policy(watched.path), read_policy(unwatched.path))
    assert evaluated_at(watched) == [48, 64]
    assert not Rig.is_open


def evaluated_at(run):
    with (run.path / "progress.csv").open() as file:
        return [float(row["steps"]) for row in csv.DictReader(file) if row["eval_return_mean"]]


def test_a_resume_goes_on_exactly_and_makes_an_evaluation_that_was_waiting(train):
    settings = ALONE | {"total_steps": 96}
    settings |= {"evaluation": {"episodes": 1, "every_steps": 32}}
    env = {"id": "toys/Walk-v0", "wrappers": [f"{stack.__module__}.stack"]}
    whole = train(env, **settings)
    half = train(env, **settings, callback=lambda metrics: metrics["steps"] == 32)
    oppg.train(resume=half.path)
    np.testing.assert_equal(read_policy(half.path), read_policy(whole.path))
    assert evaluated_at(half) == evaluated_at(whole) == [48, 80, 96]
    # This one's last evaluation breaks into an episode, before its last checkpoint.
    short = train(env, **settings | {"total_steps": 32})
    oppg.train(resume=short.path, total_steps=96)
    np.testing.assert_equal(read_policy(short.path), read_policy(whole.path))


def test_a_grid_is_measured_and_drawn_in_the_only_copy(train):
    made = []

    def make():
        made.append(gymnasium.make("FrozenLake-v1"))
        return made[-1]

    run = train(make, **ALONE, logging={"truth": True, "pictures": True}, kind="plain")
    assert "truth/return" in (run.path / "progress.csv").read_text()
    assert len(made) == 2  # to read its spaces, and to train


def test_oppg_evaluate_opens_one_copy_and_gives_the_best_policy_new_episodes(tmp_path):
    Rig.seeds.clear()
    oppg.train("toys/Rig-v0", out=tmp_path, **ALONE, evaluation={"episodes": 3, "every_steps": 32})
    chose = set(Rig.seeds) - {0}  # 0 is for reading the spaces
    for best, shared in (False, 3), (True, 0):
        Rig.seeds.clear()
        assert main(["evaluate", str(tmp_path), "episodes=3", f"best={best}"]) == 0
        assert len(set(Rig.seeds) - {0}) == 3
        assert len(set(Rig.seeds) & chose) == shared
