import random
from unittest import mock

import numpy as np
import pytest

from oppg.envs.compiled import draws
from oppg.envs.compiled.grid_layouts import layout_maker
from oppg.envs.compiled.grid_tasks import grid_task
from oppg.envs.making import EnvSpec, make_env
from oppg.envs.spaces import layouts
from tests.envs.compiled.differential import compare
from tests.envs.compiled.explorer import Explorer


def explore(name, steps, seeds=(0, 1, 2, 3), **kwargs):
    explorers = []

    def policy(plain, _):
        if not explorers:
            explorers.extend(Explorer(env.unwrapped, random.Random(0)) for env in plain._envs)
        return [explorer() for explorer in explorers]

    return compare(EnvSpec(f"MiniGrid-{name}", kwargs=kwargs), seeds, steps, policy)


@pytest.mark.parametrize(
    "name",
    [
        "BlockedUnlockPickup-v0",
        "DoorKey-5x5-v0",
        "DoorKey-8x8-v0",
        "Empty-Random-6x6-v0",
        "FourRooms-v0",
        "KeyCorridorS3R1-v0",
        "KeyCorridorS3R3-v0",
        "LockedRoom-v0",
        "MultiRoom-N4-S5-v0",
        "ObstructedMaze-1Dlhb-v0",
        "ObstructedMaze-2Dlh-v0",
        "ObstructedMaze-2Dlhb-v1",
        "SimpleCrossingS9N3-v0",
        "Unlock-v0",
        "UnlockPickup-v0",
    ],
)
def test_equals_upstream_through_wins(name):
    assert (explore(name, 400).rewards > 0).any()


@pytest.mark.parametrize(
    "name",
    [
        "DistShift2-v0",
        "Fetch-8x8-N3-v0",
        "GoToDoor-5x5-v0",
        "GoToDoor-8x8-v0",
        "GoToObject-6x6-N2-v1",
        "LavaCrossingS9N2-v0",
        "LavaGapS6-v0",
        "MemoryS7-v0",
        "MemoryS13Random-v0",
        "RedBlueDoors-6x6-v0",
    ],
)
def test_equals_upstream_through_wins_and_losses(name):
    outcomes = explore(name, 300)
    last_rewards = outcomes.rewards[outcomes.terminated]
    assert (last_rewards > 0).any()
    assert (last_rewards == 0).any()


@pytest.mark.parametrize(
    "kwargs",
    [
        {"max_steps": 25},
        {"max_episode_steps": 25, "agent_view_size": 3},
        {"max_steps": 25, "max_episode_steps": 40, "agent_view_size": 11, "size": 6},
        {"max_steps": 25, "see_through_walls": True},
    ],
)
def test_kwargs_change_it_as_they_change_upstream(kwargs):
    outcomes = explore("DoorKey-8x8-v0", 150, **kwargs)
    assert outcomes.truncated.any()
    assert outcomes.rewards.any()


def test_starting_on_the_goal_is_no_win():
    spec = EnvSpec("MiniGrid-Empty-5x5-v0", kwargs={"agent_start_pos": (3, 3)})
    assert not compare(spec, [0], 3, lambda *_: [2]).terminated.any()


@pytest.mark.parametrize("span", [1, 2, 7, 3 * 2**30])  # the last redraws one time in four
def test_quick_integers_are_numpys(span):
    env = make_env(EnvSpec("MiniGrid-Empty-5x5-v0"))
    ours, theirs = np.random.default_rng(1), np.random.default_rng(1)
    lows, found = range(-50, 50), np.zeros(100, np.int64)

    def draw(numbers):
        numbers[:] = [env._rand_int(low, low + span) for low in lows]

    layout_maker(env, draw)(found, ours)
    assert found.tolist() == [theirs.integers(low, low + span) for low in lows]
    assert ours.bit_generator.state == theirs.bit_generator.state


@pytest.mark.parametrize(
    ("name", "is_small"),
    [
        ("DoorKey-5x5-v0", True),
        ("MemoryS7-v0", True),
        ("Empty-Random-6x6-v0", True),
        ("RedBlueDoors-6x6-v0", False),  # fills the room
        ("KeyCorridorS3R1-v0", False),
        ("SimpleCrossingS9N1-v0", False),  # draws in other ways
    ],
)
def test_remembered_layouts_are_those_that_the_generator_makes(name, is_small, monkeypatch):
    found = []
    for room in 0, 100_000:
        monkeypatch.setattr(draws, "MOST_BYTES", room)
        env, generator = make_env(EnvSpec(f"MiniGrid-{name}")), np.random.default_rng(0)
        task = grid_task(env, layouts(env, False)[0])
        states = np.tile(task.state, (400, 1))
        with mock.patch.object(env, "_gen_grid", wraps=env._gen_grid) as generate:
            for state in states:
                task.draw_spare(state, generator)
        found.append((states.tolist(), generator.random()))
    assert found[0] == found[1]
    assert (generate.call_count < len(states) / 2) == is_small
