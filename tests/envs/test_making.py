import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from oppg.envs.making import EnvSpec, make_batch, make_env
from oppg.errors import UsageError
from tests.envs.toys import OwnError, Walk

EXAMPLES = Path(__file__).parents[2] / "examples"
PLUGIN = """
import gymnasium
def register():
    gymnasium.register({!r}, "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=7)
"""


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"id": "cartpole-v1"}, "Did you mean CartPole-v1"),
        ({"id": "CartPole-v9"}, "Did you mean CartPole-v"),
        ({"id": "MiniGrid-Doorkey-5x5-v0"}, "MiniGrid-DoorKey-5x5-v0"),
        ({"id": "oppg/Chian-v0"}, "oppg/Chain-v0"),
        ({"id": "not an id!"}, "no environment"),
        ({"id": "no_such.module:A-v0"}, "no module 'no_such.module'"),
        ({"id": "tasks/maze.py:A-v0"}, "not a module's name"),
        ({"id": "json:A-v0"}, "json.* was imported, but does not register"),
        ({"id": "CartPole-v1", "kwargs": {"sise": 3}}, "CartPole-v1.*'sise'"),
        ({"id": "FrozenLake-v1", "kwargs": {"map_name": "3x3"}}, "FrozenLake-v1.*3x3"),
        ({"id": "toys/Walk-v0", "kwargs": {"sise": 3}}, "'sise'"),
        ({"id": "toys/Faulty-v0"}, "missing.*'fault'"),
        ({"id": "CartPole-v1", "wrappers": ["TimeLimit"]}, "dotted path"),
        ({"id": "CartPole-v1", "wrappers": ["gymnasium.wrappers.Nope"]}, "no wrapper 'Nope'"),
        ({"id": "CartPole-v1", "wrappers": ["gymnasium.wrappers.TimeLimit"]}, "max_episode_steps"),
        ({"id": "CartPole-v1", "wrappers": [{"name": id, "kwarg": {}}]}, "Cannot read"),
        ({"id": "CartPole-v1", "wrappers": [lambda env: None]}, "NoneType"),
        ({"id": "CartPole-v1", "wrappers": "a.B"}, "must be a list"),
        ({"id": "CartPole-v1", "backend": "fast"}, "not one of auto"),
        ({"id": "CartPole-v1", "backend": "envpool"}, "MuJoCo"),
        ({"id": "toys/Walk-v0", "backend": "compiled"}, "No compiled environment"),
        ({"factory": lambda env=Walk(): env}, "one environment twice"),  # noqa: B008
        ({"factory": Walk()}, "nor a function"),
        ({}, "Name one environment"),
    ],
)
def test_bad_settings_get_a_message(settings, message):
    with pytest.raises(UsageError, match=message):
        make_batch(EnvSpec(**settings), 2)


@pytest.mark.parametrize("error", [OwnError, TypeError])
def test_own_bug_keeps_its_traceback(error):
    def broken():
        raise error("mine")

    with pytest.raises(error, match="mine"):
        make_env(EnvSpec(factory=broken))


def test_missing_dependency_is_named(tmp_path, monkeypatch):
    (tmp_path / "needy.py").write_text("import absent_simulator")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=r"needy.*absent_simulator"):
        make_env(EnvSpec("needy:A-v0"))


def test_wrappers_apply_from_the_inside_out():
    wrappers = [
        {"name": "gymnasium.wrappers.ClipReward", "kwargs": {"max_reward": 0.5}},
        lambda env: gymnasium.wrappers.TransformReward(env, lambda reward: 10 * reward),
        "gymnasium.wrappers.TimeAwareObservation",
    ]
    env = make_env(EnvSpec("CartPole", kwargs={"max_episode_steps": 1}, wrappers=wrappers))
    env.reset(seed=0)
    observation, reward, _, truncated, _ = env.step(0)
    assert (observation.shape, reward, truncated) == ((5,), 5, True)


def test_working_folder_hides_no_installed_package(tmp_path, monkeypatch):
    for folder, name in ("site", "Installed-v0"), ("work", "Local-v0"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "twin.py").write_text(PLUGIN.format(name) + "register()")
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.chdir(tmp_path / "work")
    assert make_env(EnvSpec("twin:Installed-v0")).spec.max_episode_steps == 7
    assert "Local-v0" not in gymnasium.registry


def test_installed_package_registers_through_its_entry_point(tmp_path, monkeypatch):
    (tmp_path / "shipped.py").write_text(PLUGIN.format("Shipped-v0"))
    (record := tmp_path / "shipped-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: shipped\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[oppg.envs]\ntasks = shipped:register\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert make_env(EnvSpec("Shipped-v0")).spec.max_episode_steps == 7


def test_plain_environment_loads_nothing_heavy():
    program = (
        "import sys; from oppg.envs.making import *; make_batch(EnvSpec('Blackjack-v1'), 2);"
        "print({'minigrid', 'numba', 'torch', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_following_the_corridors_sign_always_succeeds(monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    spec = EnvSpec("corridor:Corridor-v0", kwargs={"size": 5}, backend="workers")
    with make_batch(spec, 4) as batch:
        batch.reset(range(4))
        outcomes = batch.allocate(12)
        for row in range(12):
            batch.step(batch.observations[:, 1:].copy(), outcomes, row)
        infos = [info for _, info in batch.drain_infos()]
    assert len(infos) >= 16
    assert infos == [{"is_success": 1.0}] * len(infos)
    assert set(np.unique(outcomes.rewards)) == {-0.01, 1.0}
