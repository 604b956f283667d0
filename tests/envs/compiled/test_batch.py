"""Which environments are compiled, exact resume, and numba's cache."""

import os
import subprocess
import sys
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.wrappers import ClipReward
from numpy.testing import assert_equal
from safetensors.numpy import load, save

from oppg.envs.compiled import compiled_batch
from oppg.envs.making import EnvSpec
from tests.envs.compiled.differential import compare, random_actions


def play(batch, steps):
    random, outcomes = np.random.default_rng(0), batch.allocate(steps)
    for row in range(steps):
        batch.step(random_actions(batch, random).astype(np.float32).reshape(-1, 1), outcomes, row)
    return outcomes


@pytest.mark.parametrize(
    "name",
    [
        "CartPole-v1",
        "Acrobot-v1",
        "MountainCarContinuous-v0",
        "Taxi-v4",
        "MiniGrid-Fetch-5x5-N2-v0",
        "MiniGrid-LavaCrossingS9N2-v0",
    ],
)
def test_a_restored_batch_and_a_reset_one_go_on_exactly(name):
    spec = EnvSpec(name, kwargs={"max_episode_steps": 20})
    first, second = compiled_batch(spec, 3), compiled_batch(spec, 3)
    first.reset([4, 5, 6])
    opening = play(first, 47)
    snapshot = first.snapshot()
    expected = play(first, 70)
    assert second.restore([load(save(record)) for record in snapshot]).all()
    assert_equal(play(second, 70), expected)
    first.reset([4, 5, 6])
    assert_equal(play(first, 47), opening)


@pytest.mark.parametrize(("count", "row"), [(1, 0), (2, 1), (2, -1)])
def test_a_step_that_would_leave_its_arrays_is_refused(count, row):
    batch = compiled_batch(EnvSpec("CartPole-v1"), 2)
    batch.reset([0, 1])
    with pytest.raises(ValueError, match="do not fit"):
        batch.step(np.zeros((count, 1), np.float32), batch.allocate(1), row)


class HeavyCartPole(CartPoleEnv):
    def __init__(self):
        super().__init__()
        self.gravity = 20


@pytest.mark.parametrize(
    "change",
    [
        {"entry_point": HeavyCartPole},
        {"entry_point": f"{__name__}:HeavyCartPole"},
        {"additional_wrappers": (ClipReward.wrapper_spec(min_reward=0, max_reward=0.5),)},
    ],
)
def test_a_known_id_registered_as_something_else_runs_upstream(monkeypatch, change):
    changed = replace(gymnasium.spec("CartPole-v1"), **change)
    monkeypatch.setitem(gymnasium.registry, "CartPole-v1", changed)
    assert compiled_batch(EnvSpec("CartPole-v1"), 1) is None


def test_a_known_class_registered_again_keeps_its_new_settings(monkeypatch):
    mine = replace(
        gymnasium.spec("Pendulum-v1"), id="Mine-v0", max_episode_steps=7, kwargs={"g": 2}
    )
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", mine)
    assert compare(EnvSpec("Mine-v0"), [0], 21).truncated.sum() == 3


def run_python(code, **variables):
    command, environment = [sys.executable, "-c", code], os.environ | variables
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]


def test_what_is_not_equivalent_runs_upstream_without_numba():
    code = """
import sys
import gymnasium
from minigrid.core.world_object import Ball
from oppg.envs.compiled import compiled_batch
from oppg.envs.making import EnvSpec

for spec in [
    EnvSpec(factory=lambda: gymnasium.make("CartPole-v1")),
    EnvSpec("CartPole-v1", wrappers=["gymnasium.wrappers.NormalizeObservation"]),
    EnvSpec("CartPole-v1", kwargs={"render_mode": "human"}),
    EnvSpec("Pendulum-v1", kwargs={"g": float("nan")}),
    EnvSpec("Blackjack-v1"),
    EnvSpec("Taxi-v4", kwargs={"fickle_passenger": True}),
    EnvSpec("FrozenLake-v1", kwargs={"map_name": None}),
    EnvSpec("BabyAI-GoToRedBall-v0"),
    EnvSpec("MiniGrid-Dynamic-Obstacles-5x5-v0"),
    EnvSpec("MiniGrid-KeyCorridorS3R1-v0", kwargs={"obj_type": "key"}),
    EnvSpec("MiniGrid-LavaGapS5-v0", kwargs={"obstacle_type": Ball}),
    EnvSpec("MiniGrid-Empty-5x5-v0", kwargs={"agent_view_size": 63}),
]:
    assert compiled_batch(spec, 1) is None, spec
print("numba" in sys.modules)
"""
    assert run_python(code) == "False"


FIRST_STEPS = """
import numpy as np
from oppg.envs.making import EnvSpec, make_batch

results = []
for name in NAMES:
    batch = make_batch(EnvSpec(name, backend="compiled"), 1)
    batch.reset([0])
    batch.step(np.zeros((1, 1), np.float32), outcomes := batch.allocate(1), 0)
    results.append((outcomes.rewards.item(), batch._step.stats.cache_hits.total()))
print(results)
"""


def test_another_process_loads_each_tasks_own_kernel_from_the_cache():
    names = ["CartPole-v1", "MountainCar-v0"]  # their kernels take the same types
    for name in names:
        compare(EnvSpec(name), [0], 1)
    assert run_python(f"NAMES = {names}{FIRST_STEPS}") == "[(1.0, 1), (-1.0, 1)]"


def test_it_runs_where_no_cache_can_be_written():
    read_only = """
import numba.core.caching

def refuse(locator):
    raise PermissionError

numba.core.caching._CacheLocator.ensure_cache_path = refuse
NAMES = ["CartPole-v1"]
"""
    assert run_python(read_only + FIRST_STEPS) == "[(1.0, 0)]"
