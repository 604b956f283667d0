"""What holds for every example."""

import ast
from pathlib import Path

import numpy as np
import pytest

import oppg
from oppg import parts
from oppg.agents import operators
from oppg.agents.runs.saved_policy import read_policy
from oppg.scripts.main import main

FILES = sorted((Path(__file__).parents[2] / "examples").glob("*.py"))
PUBLIC = {
    "oppg": oppg.__all__,
    "oppg.parts": parts.__all__,
    "oppg.agents": ["operators"],
    "oppg.agents.operators": operators.__all__,
}
COMMANDS = {
    "adaptive_kl": "agent=ppo projection=adaptive_kl env=cartpole",
    "lagrangian": "agent=ppo env.id=road:Road-v0 critic.learner=lagrangian",
    "grpo": "agent=grpo env.id=FrozenLake-v1 +env.kwargs.desc=[SG,HF]",
    "rnd": "agent=ppo env.id=ladder:Ladder-v0 rewards.novelty=rnd.RND",
    "next_observation": "env=cartpole losses.model=next_observation",
    "hl_gauss": "env=cartpole critic.head=hl_gauss.HLGauss critic.head.bins=11",
    "beta_policy": "agent=ppo env.id=road:Road-v0 network.distribution=beta_policy.BetaActions",
    "sgd": "env=cartpole update.optimiser=torch.optim.SGD update.optimiser.momentum=0.9",
}


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_an_example_is_short_and_uses_public_names(file):
    text = file.read_text(encoding="utf-8")
    assert len(text.splitlines()) <= 60
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("oppg"):
            assert {x.name for x in node.names} <= set(PUBLIC[node.module])
        elif isinstance(node, ast.Import):
            assert {x.name for x in node.names if x.name.startswith("oppg")} <= PUBLIC.keys()
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
            assert node.attr == "__init__" or not node.attr.startswith("_")


@pytest.mark.parametrize("name", COMMANDS)
def test_two_seeds_resume_as_if_unbroken(name, tmp_path):
    tiny = "rollout.num_envs=4 rollout.length=32 update.epochs=2 evaluation.episodes=0 seeds=2"
    command = ["train", "--config-dir", "conf", *COMMANDS[name].split(), *tiny.split()]
    assert main([*command, "total_steps=512", f"out={tmp_path / 'whole'}"]) == 0
    assert main([*command, "total_steps=256", f"out={tmp_path / 'broken'}"]) == 0
    assert main(["train", f"resume={tmp_path / 'broken'}", "total_steps=512"]) == 0
    whole, broken = (
        [read_policy(tmp_path / run / f"seed_{seed}")[0] for seed in (0, 1)]
        for run in ("whole", "broken")
    )
    np.testing.assert_equal(broken, whole)
    assert any(not np.array_equal(x, whole[1][key]) for key, x in whole[0].items())
