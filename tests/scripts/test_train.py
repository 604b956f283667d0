"""The command line, as users type it."""

import csv
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from oppg.scripts.main import main

EXAMPLES = Path(__file__).parents[2] / "examples"
BRIEF = ["total_steps=1e3", "evaluation.episodes=2"]


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shown(capsys, *arguments):
    assert main(["train", "--show", *arguments]) == 0
    return yaml.safe_load(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Name an environment"),
        ("env=cartpol", "Choose from .*cartpole"),
        ("env.id=CartPol-v1", "CartPole"),
        ("env=cartpole agent=pop", "Choose from .*ppo"),
        ("env=cartpole +typo=1", "no setting typo"),
        ("env=cartpole update.epoch=3", "Did you mean update.epochs"),
        ("env=cartpole learning_rate=3", "Did you mean update.learning_rate"),
        ("env=cartpole gamma=1.5", "gamma is 1.5.*less than or equal to 1"),
        ("env=cartpole gamma=nan", "gamma is nan"),
        ("env=cartpole total_steps=1.5", "total_steps is 1.5"),
        ("env=cartpole rollout=3", "rollout is a group"),
        ("env=cartpole target.alpha=2", "alpha must be"),
        ("env=cartpole target.alpha=big", "not a number"),
        ("env=cartpole agent=alpha target.beta=2", "takes target.alpha"),
        ("env=cartpole target._target_=os.getcwd", "no ImprovementTarget"),
        ("env=cartpole seed=1,2", "Add -m"),
        ("env=cartpole gamma", "key=value"),
        ("env=cartpole device=tpu9", "device=tpu9"),
        ("env=cartpole update.minibatches=1e5", "only 512 steps"),
        ("env=cartpole rollout.length=1e9", "GB"),
        ("env=cartpole schedule.gamma=2", "ends out of range"),
        ("env=cartpole schedule.rollout.length=64", "These can move"),
        (
            "env=pendulum target=softmax projection=kl",
            "SoftmaxTarget with KLProjection.*reverse_kl",
        ),
        ("env=cartpole target=null", "chooses nothing"),
        ("env=cartpole network.encoder=os.path", "no class or function"),
        ("env=cartpole evaluation.episodes=0 evaluation.every_steps=9", "episodes above 0"),
        ("resume=nowhere logging={every_steps:5}", "each setting by itself"),
        ("resume=nowhere", "not a run"),
        ("resume=nowhere gamma=0.9", "keeps the stored gamma"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(capsys, tmp_path, arguments, message):
    assert main(["train", *arguments.split()]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert re.search(message, line), line
    assert not list(tmp_path.iterdir())


def test_values_as_people_type_them(capsys):
    typed = (
        "total_steps=1e6",
        "update.max_kl=None",
        "network.activation=Tanh",
        "out=runs/lr=0.1/é(1)",
    )
    config = shown(capsys, *typed, "target.alpha=0.1")
    assert (config["total_steps"], config["update"]["max_kl"]) == (1_000_000, None)
    assert (config["network"]["activation"], config["out"]) == ("tanh", "runs/lr=0.1/é(1)")
    assert config["projection"]["alpha"] == 0.1


def test_a_swapped_operator_inherits_nothing(capsys):
    swapped = shown(capsys, "agent=alpha", "env=doorkey", "projection=kl")
    named = shown(capsys, "agent=op_reinforce", "env=doorkey")
    assert swapped | {"method": None} == named | {"method": None}
    assert (named["target"]["alpha"], swapped["method"]) == (1, "polynomial-kl")


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n"), ("---\n", "\n")])
def test_a_users_file_wins_over_a_packaged_one(capsys, tmp_path, start, newline):
    (tmp_path / "mine/env").mkdir(parents=True)
    text = "# @package _global_\nenv:\n  id: Acrobot-v1\ntotal_steps: 2e3\n"
    (tmp_path / "mine/env/cartpole.yaml").write_text(start + text, "utf-8", newline=newline)
    config = shown(capsys, "--config-dir", "mine", "env=cartpole")
    assert (config["env"]["id"], config["total_steps"]) == ("Acrobot-v1", 2000)


def test_train_evaluate_and_repeat(capsys, tmp_path):
    assert main(["train", "agent=ppo", "env=cartpole", "out=a", *BRIEF]) == 0
    assert re.fullmatch(r"Evaluation return [\d.]+ .*: a", capsys.readouterr().out.splitlines()[-1])
    assert main(["train", "-cd", "a", "-cn", "config", "out=b"]) == 0
    first, second = ((tmp_path / run / "policy.safetensors").read_bytes() for run in "ab")
    assert first == second
    capsys.readouterr()
    assert shown(capsys, "resume=a")["method"] == "ppo"
    outputs = [(main(["evaluate", "run=a", "episodes=5"]), capsys.readouterr().out) for _ in "ab"]
    assert outputs[0] == outputs[1] and outputs[0][0] == 0


def test_the_examples_run_from_their_folder(tmp_path):
    command = [Path(sys.executable).with_name("oppg"), "train", "--config-dir", "conf"]
    pair = "target=rank", "projection=kl", "target.sharpness=2"
    env = "env.id=corridor:Corridor-v0", "+env.kwargs.size=5"
    subprocess.run(
        [*command, *pair, *env, "total_steps=1e4", f"out={tmp_path}"], cwd=EXAMPLES, check=True
    )
    with (tmp_path / "progress.csv").open() as file:
        last = list(csv.DictReader(file))[-1]
    assert float(last["info/is_success"]) >= 0.95
    assert 0 <= float(last["target/typical_rank"]) <= 0.25


def test_a_users_exception_keeps_its_traceback(tmp_path):
    (tmp_path / "faulty.py").write_text(
        "import gymnasium\nfrom tests.tiny_envs import OneState\n"
        "class Faulty(OneState):\n    def step(self, action):\n        return 1 / 0\n"
        "gymnasium.register('Faulty-v0', Faulty)\n"
    )
    with pytest.raises(ZeroDivisionError) as raised:
        main(["train", "env.id=faulty:Faulty-v0"])
    assert raised.traceback[-1].path.name == "faulty.py"


def test_help_lists_choices_and_settings_without_importing_torch():
    code = "import sys; from oppg.scripts.main import main; main(['train', '-h'])\n"
    code += "print('torch' in sys.modules)"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "op_reinforce" in output and "update.learning_rate=" in output
    assert output.endswith("False\n")


def test_the_python_interface_works_inside_a_users_hydra(train, tmp_path):
    import hydra

    (tmp_path / "theirs.yaml").write_text("answer: 42\n")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert train("cartpole", total_steps=1).summary["steps"] > 0
        assert hydra.compose("theirs").answer == 42
