"""What the command line and YAML cannot write reaches a constructor as it declares it."""

import gymnasium
import numpy as np
import pytest

from oppg.conf.composition import Composer
from oppg.conf.schema import EnvSettings, TrainConfig, validated
from oppg.envs.making import make_env
from oppg.scripts.main import main


class Base(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(
        self,
        count: int | None = None,
        size=3,
        scale: float = 1,
        either: int | float = 1,
        cell: tuple[int, int] | None = None,
        limits=(0.0, 1.0),
        walls: list[tuple[int, int]] | None = None,
        goal: np.ndarray | None = None,
        unknown=None,
    ):
        self.given = locals()


class Task(Base):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)


def made(*overrides, folders=()):
    request = Composer(TrainConfig, "train", folders).compose(overrides)
    return make_env(validated(TrainConfig, request.values).env.spec())


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("count", 1e3, 1000),
        ("count", 2.5, 2.5),
        ("size", 1e3, 1000),
        ("scale", 1e3, 1000.0),
        ("either", 1e3, 1000.0),
        ("cell", [1e1, 2], (10, 2)),
        ("limits", [1.0, 1e3], (1.0, 1000.0)),
        ("walls", [[1, 2], [3, 4]], [(1, 2), (3, 4)]),
        ("goal", [0.5, 1], np.array([0.5, 1])),
        ("unknown", [1.0, 2], [1.0, 2]),
    ],
)
def test_a_value_takes_the_declared_type(name, given, expected):
    env = make_env(EnvSettings(id=Task, kwargs={name: given}).spec())
    assert repr(env.given[name]) == repr(expected)


def test_a_callers_list_stays_the_same_object():
    log = []
    assert make_env(EnvSettings(id=Task, kwargs={"unknown": log}).spec()).given["unknown"] is log


def test_minigrid_from_the_command_line():
    kwargs = "env.kwargs.agent_pos=[2,3]", "env.kwargs.max_steps=1e3"
    env = made("env.id=MiniGrid-FourRooms-v0", *kwargs).unwrapped
    env.reset(seed=0)
    assert (env.agent_pos, env.max_steps) == ((2, 3), 1000)
    assert made("env.id=MiniGrid-DoorKey-5x5-v0", "env.kwargs.size=1e1").unwrapped.width == 10


def test_a_preset_and_its_wrappers(tmp_path):
    (tmp_path / "env").mkdir()
    (tmp_path / "env/mine.yaml").write_text(
        "id: CartPole-v1\nkwargs: {max_episode_steps: 1e3}\n"
        "wrappers: [{name: gymnasium.wrappers.FrameStackObservation, kwargs: {stack_size: 1e1}}]"
    )
    env = made("env=mine", folders=[str(tmp_path)])
    assert env.observation_space.shape == (10, 4) and env.spec.max_episode_steps == 1000


def test_training_resuming_and_evaluating(tmp_path, capsys):
    tiny = "rollout.num_envs=1 rollout.length=8 total_steps=8 evaluation.episodes=0 compile=false"
    task = "env.id=MountainCar-v0 env.backend=gymnasium env.kwargs.max_episode_steps=1e1"
    assert main(["train", f"out={tmp_path}", *task.split(), *tiny.split()]) == 0
    assert main(["train", f"resume={tmp_path}", "total_steps=16"]) == 0
    assert main(["evaluate", f"run={tmp_path}", "episodes=1"]) == 0
    assert "Evaluation return -10" in capsys.readouterr().out
    assert main(["evaluate", str(tmp_path), "episodes=1", "env.kwargs.max_episode_steps=2e1"]) == 0
    assert "Evaluation return -20" in capsys.readouterr().out
