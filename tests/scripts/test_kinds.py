"""Defaults that follow from an environment's spaces."""

import subprocess
import sys
from pathlib import Path

import gymnasium
import pytest
import yaml
from gymnasium.envs.registration import EnvSpec
from minigrid.envs import EmptyEnv

from oppg.agents.runs.folder import RunFolder, flattened
from oppg.scripts.main import main

GRID, PENDULUM = "env.id=MiniGrid-Empty-5x5-v0", "env.id=Pendulum-v1"
BRIEF = ["total_steps=1", "evaluation.episodes=0", "compile=false"]
KINDS = {
    "grid": {"gamma": 0.5, "update": {"entropy": 0.3}},
    "numbers": {"gamma": 0.6},
    "continuous": {
        "gamma": 0.7,
        "rollout": {"num_envs": 3, "length": 8},
        "update": {"minibatches": 12, "epochs": 1, "sequence": 2},
        "network": {"hidden": [8], "memory": 4},
        "schedule": {"update": {"learning_rate": {"to": 0, "shape": "cosine"}}},
    },
}


def write(name, values):
    (file := Path("mine", f"{name}.yaml")).parent.mkdir(parents=True, exist_ok=True)
    file.write_text("# @package _global_\n" + yaml.safe_dump(values))


@pytest.fixture(autouse=True)
def _own_kinds(tmp_path, monkeypatch):
    """In mine/, so that tuning the packaged ones breaks no test."""
    monkeypatch.chdir(tmp_path)
    for kind, values in KINDS.items():
        write(f"kind/{kind}", values)


@pytest.fixture
def shown(capsys):
    def show(arguments, command="train"):
        assert main([command, "--show", "-cd", "mine", *arguments.split()]) == 0
        return flattened(yaml.safe_load(capsys.readouterr().out))

    return show


@pytest.mark.parametrize(
    ("arguments", "gamma"),
    [
        (GRID, 0.5),
        (PENDULUM, 0.7),
        ("env.id=CartPole-v1", 0.6),
        ("env.id=FrozenLake-v1", 0.99),
        (f"{GRID} env.wrappers=[minigrid.wrappers.RGBImgObsWrapper]", 0.99),
        (f"{GRID} gamma=0.99", 0.99),
        (f"{GRID} +preset=plain_gamma", 0.99),
        (f"{GRID} +like=sb3", 0.99),
        (f"{GRID} kind=plain", 0.99),
        (f"{PENDULUM} kind=grid", 0.5),
    ],
)
def test_the_spaces_choose_and_all_else_wins(shown, arguments, gamma):
    write("preset/plain_gamma", {"gamma": 0.99})
    assert shown(arguments)["gamma"] == gamma


@pytest.mark.parametrize(("command", "gamma"), [("tune", 0.5), ("validate", 0.5), ("exact", 0.99)])
def test_commands_that_learn_from_rollouts_take_them(shown, command, gamma):
    assert shown(GRID, command)["gamma"] == gamma


def test_a_default_that_conflicts_gives_way_alone(shown):
    small = shown(f"{PENDULUM} rollout.num_envs=1 rollout.length=4")
    assert (small["update.minibatches"], small["gamma"]) == (2, 0.7)
    replayed = shown(f"{PENDULUM} agent=mpo_dual")
    assert (replayed["network.memory"], replayed["network.hidden"]) == (0, [8])


def test_a_request_may_rely_on_its_kinds_defaults(shown):
    write("kind/continuous", {"rollout": {"length": 128}})
    assert shown(f"{PENDULUM} update.minibatches=1024")["rollout.length"] == 128
    assert main(["train", "-cd", "mine", "env.id=CartPole-v1", "update.minibatches=1024"]) == 2


def test_a_schedule_goes_with_its_setting(shown):
    key = "schedule.update.learning_rate"
    assert shown(f"{PENDULUM} schedule.gamma=0.9")[f"{key}.shape"] == "cosine"
    assert shown(f"{PENDULUM} {key}=1e-4")[f"{key}.shape"] == "linear"
    assert f"{key}.to" not in shown(f"{PENDULUM} update.learning_rate=1e-3")


@pytest.mark.parametrize("values", [{"gamma": 2}, {"seed": 1}, {"schedule": {"target.alpha": 1}}])
def test_a_wrong_file_is_named(capsys, values):
    write("kind/grid", values)
    assert main(["train", "-cd", "mine", GRID]) == 2
    assert "kind/grid.yaml" in capsys.readouterr().err


def test_a_stored_run_keeps_its_values(shown, capsys):
    command = ["train", "-cd", "mine", PENDULUM, *BRIEF, "out=a"]
    assert main(command) == main(command) == 0
    assert "already finished" in capsys.readouterr().err
    write("kind/continuous", {"gamma": 0.1, "schedule": {"gamma": 0.2}})
    for arguments in "resume=a", "-cd a -cn config":
        values = shown(arguments)
        assert values["gamma"] == 0.7 and "schedule.gamma.to" not in values


def test_each_job_of_a_sweep_gets_its_own():
    ids = "env.id=Pendulum-v1,CartPole-v1"
    assert main(["train", "-m", "-cd", "mine", ids, "env.backend=gymnasium", *BRIEF, "out=s"]) == 0
    assert [RunFolder(job).config()["gamma"] for job in sorted(Path("s").glob("env*"))] == [
        0.6,
        0.7,
    ]


def test_a_function_is_called_once_more_than_training_needs(train):
    made = []

    def make():
        made.append(gymnasium.make("Pendulum-v1"))
        return made[-1]

    run = train(make, config_dir="mine", total_steps=1, update={"epochs": 8}, compile=False)
    config = RunFolder(run.path).config()
    assert (config["gamma"], config["update"]["epochs"], len(made)) == (0.7, 8, 3 + 1)


def test_a_vector_environment_keeps_its_count(train):
    def make():
        return gymnasium.make_vec("Pendulum-v1", 16, vectorization_mode="sync")

    run = train(make, config_dir="mine", total_steps=1, compile=False)
    assert run.summary["steps"] == 16 * 8


class Walled(EmptyEnv):
    def _gen_grid(self, width, height):
        super()._gen_grid(width, height)
        self.grid.horz_wall(1, 2, 2)


class Stingy(EmptyEnv):
    def _reward(self):
        return 0.01


@pytest.mark.parametrize(
    ("arguments", "weight"),
    [
        (GRID, 0.1),
        (f"{GRID} env.backend=workers env.wrappers=[minigrid.wrappers.FullyObsWrapper]", 0.1),
        ("env.id=BabyAI-GoToRedBall-v0", 0.1),
        ("env.id=Walled-v0", 0.1),
        ("env.id=Stingy-v0", 0),
        ("env.id=Stingy-v0 bonus.weight=0.2", 0.2),
        (f"{GRID} env.wrappers=[gymnasium.wrappers.NormalizeReward]", 0),
        (GRID + " env.wrappers=[{name:gymnasium.wrappers.ClipReward,kwargs:{max_reward:0.01}}]", 0),
        (f"{GRID} teacher=a", 0),
    ],
)
def test_the_bonus_is_only_for_minigrids_own_rewards(shown, monkeypatch, arguments, weight):
    write("kind/grid", {"bonus": {"weight": 0.1}})
    for task in Walled, Stingy:
        name = f"{task.__name__}-v0"
        monkeypatch.setitem(gymnasium.registry, name, EnvSpec(name, task))
    assert shown(arguments)["bonus.weight"] == weight


def test_a_refusal_imports_neither_torch_nor_the_environment():
    code = f"import sys; from oppg.scripts.main import main; print(main(['train', '{GRID}', "
    code += "'seed=-1']), {'torch', 'gymnasium'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "2 set()\n"


@pytest.mark.parametrize("env", ["MiniGrid-Empty-5x5-v0", "Pendulum-v1"])
def test_the_packaged_defaults_suit_every_way_to_learn(train, env):
    """Some conflicts show only once the learner is built, too late for a default to give way."""
    brief = {"total_steps": 1, "compile": False, "update": {"epochs": 1}}
    small = {**brief, "rollout": {"num_envs": 2, "length": 8}}
    teacher = train(env, "trpo", **small).path
    runs = [
        train(env, "epps", **small),
        train(env, "mpo_dual", **small),
        train(env, "alpha", teacher=teacher, **small),
        train(env, "alpha", formulation="trajectory", rollout={"length": 200}, **brief),
    ]
    assert all(run.summary["steps"] > 0 for run in runs)
