"""Learning from the rollouts of a saved run."""

import json

import numpy as np
import pytest

import oppg
from oppg.errors import UsageError
from oppg.scripts.main import main
from tests.tiny_envs import Aim, Toll

QUICK = {"evaluation": {"episodes": 0}, "logging": {"truth": False}}


@pytest.fixture(scope="module")
def marksman(tmp_path_factory):
    out = tmp_path_factory.mktemp("teacher") / "run"
    return oppg.train(Aim, "alpha", total_steps=6000, out=out, **QUICK).path


@pytest.mark.parametrize("projection", ["alpha", "reverse_kl"])
def test_a_pupil_of_another_shape_imitates(train, marksman, projection):
    settings = {"network": {"hidden": [16]}, "update": {"learning_rate": 0.01}, "total_steps": 3000}
    run = train(Aim, None, "teacher", projection, teacher=marksman, **settings)
    teacher, pupil = oppg.load(marksman), oppg.load(run.path)
    for shown in np.float32([[-0.7], [0.7]]):
        expected = teacher.act(shown, deterministic=True)
        assert pupil.act(shown, deterministic=True) == pytest.approx(expected, abs=0.1)
    assert run.summary["return_mean"] is None  # the episodes were the teacher's


def test_rollouts_and_the_exact_path_take_the_teachers_one_step(train, tmp_path):
    """However long the pupil learns, it gets one improvement of the teacher, and no more."""
    chain = {"env": "chain", "agent": "op_reinforce", "gamma": 0.9}
    teacher = train(**chain, total_steps=1, update={"learning_rate": 0}, **QUICK).path
    command = [f"{k}={x}" for k, x in (chain | {"iterations": 2, "out": tmp_path / "e"}).items()]
    assert main(["exact", *command, f"teacher={teacher}"]) == 0
    start, first, second = json.loads((tmp_path / "e/summary.json").read_text())["returns"]
    assert second == pytest.approx(first) and first > start + 0.1

    found = []
    train(
        **chain,
        teacher=teacher,
        total_steps=20_000,
        advantage={"floor": 0.0},
        update={"entropy": 0.0},
        schedule={"update.learning_rate": 0},
        callback=lambda metrics: found.append(metrics.get("truth/return")),
    )
    assert found[-1] == pytest.approx(first, abs=(first - start) / 3)


def test_refusals(train, marksman):
    for env, settings, message in [
        (Aim, {"target": "teacher"}, "teacher=RUN"),
        (Toll, {"teacher": marksman}, "other observation or action spaces"),
        (Aim, {"teacher": marksman, "network": {"memory": 4}}, "never acts"),
        (Aim, {"teacher": marksman, "agent": "line_search"}, "solver=adam"),
        (Aim, {"teacher": marksman, "agent": "mpo_dual"}, "ReplayCollector"),
    ]:
        with pytest.raises(UsageError, match=message):
            train(env, **settings)
