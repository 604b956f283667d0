"""What a run writes, what it refuses, and the everyday features around the loop."""

import copy
import json
import pickle
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import oppg
from oppg.agents.operators import KLProjection, PolynomialTarget, Projection
from oppg.agents.runs.checkpoints import last_step, newest_states
from oppg.agents.runs.folder import RunFolder
from oppg.agents.runs.observers import LAYOUT
from oppg.agents.runs.saved_policy import read_policy
from oppg.errors import RunError, UsageError
from tests.agents.runs.test_resume import SMALL, rows
from tests.tiny_envs import ONLY_STATE, Aim, Gamble, OneState, Toll, share_of


class Paying(OneState):
    """Every episode lasts `length` steps that each pay `wage`."""

    def __init__(self, wage=7.0, length=3):
        self.wage, self.length = wage, length

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.steps += 1
        return (
            ONLY_STATE,
            self.wage,
            self.steps == self.length,
            False,
            {"is_success": True, "name": "x"},
        )


def test_the_folder_holds_raw_returns_and_every_chart(train):
    run = train(
        Paying,
        "alpha",
        **SMALL
        | {
            "total_steps": 130,
            "rollout": {"num_envs": 2, "length": 16},
            "evaluation": {"episodes": 3},
        },
    )
    table = rows(run.path)
    assert [row["steps"] for row in table] == ["32", "64", "96", "128", "160"]
    assert [row["return_mean"] for row in table] == ["", *["21.0"] * 4]  # none before 20 episodes
    assert table[-1]["info/is_success"] == "1.0"
    assert json.loads((run.path / "summary.json").read_text()) == run.summary
    assert (run.summary["steps"], run.summary["eval_return_mean"]) == (160, 21)
    tags = EventAccumulator(str(run.path)).Reload().Tags()
    assert set(tags["tensors"]) == {"configuration", "custom_scalars__config__"}
    for charts in (LAYOUT[name] for name in ("Episodes", "Operators", "Critic and speed")):
        for title, (pattern, *_) in charts.items():
            if title != "Explained variance":  # undefined where returns do not vary
                assert any(tag.startswith(pattern) for tag in tags["scalars"]), title


def test_projecting_lowers_the_divergence_and_an_undefined_number_is_left_out(train):
    for agent in "alpha", "ppo", "mpo":
        last = rows(train(Toll, agent, total_steps=1024).path)[-1]
        assert (
            0
            < float(last["projection/divergence_after"])
            < float(last["projection/divergence_before"])
        )
        assert ("target/effective_sample_size" in last) == (agent != "ppo")


def test_rewards_and_observations_in_other_units_give_the_same_policy(train):
    def rescaled():
        env = gymnasium.wrappers.TransformReward(Aim(), lambda reward: 1024 * reward)
        space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
        return gymnasium.wrappers.TransformObservation(env, lambda x: x / 64, space)

    usual, other = (read_policy(train(env, **SMALL).path)[0] for env in (Aim, rescaled))
    assert other["policy.head.weight"] == pytest.approx(usual["policy.head.weight"], abs=1e-4)


def test_a_next_step_vector_environment_adds_no_false_steps(train):
    class NextStep(gymnasium.vector.VectorWrapper):
        """Hides that the environments could be reset one by one."""

        def reset(self, *, seed=None, options=None):
            return self.env.reset(seed=seed)

        @property
        def unwrapped(self):
            return self

    def make():
        return NextStep(SyncVectorEnv([Paying] * 4, autoreset_mode=AutoresetMode.NEXT_STEP))

    run = train(make, **SMALL | {"gamma": 0.0, "evaluation": {"episodes": 6}})
    last = rows(run.path)[-1]
    assert (last["return_mean"], last["length_mean"], run.summary["eval_return_mean"]) == (
        "21.0",
        "3.0",
        21,
    )
    [state] = newest_states([RunFolder(run.path)])
    assert state.arrays["agent.estimator.critic.returns.mean"] == pytest.approx(7)
    assert state.arrays["agent.estimator.critic.returns.count"] == 640 * 3 / 4


def test_evaluation_has_its_own_kwargs_keeps_the_best_and_changes_no_weight(train):
    evaluation = {"episodes": 4, "every_steps": 256, "kwargs": {"wage": 1.0}}
    run = train(Paying, **SMALL | {"evaluation": evaluation})
    scores = {
        row["steps"]: row["eval_return_mean"] for row in rows(run.path) if row["eval_return_mean"]
    }
    assert scores == {"256": "3.0", "512": "3.0", "640": "3.0"}

    run = train(Toll, **SMALL | {"evaluation": evaluation | {"kwargs": {}}})
    scored = [
        (float(r["eval_return_mean"]), -int(r["steps"]))
        for r in rows(run.path)
        if r["eval_return_mean"]
    ]
    notes = read_policy(run.path, best=True)[1]
    assert (notes["eval_return_mean"], -notes["steps"]) == max(scored)
    unwatched = train(Toll, **SMALL).path / "policy.safetensors"
    assert unwatched.read_bytes() == (run.path / "policy.safetensors").read_bytes()


def test_evaluation_of_an_endless_episode_is_cut_off(train):
    env = {"id": Paying, "kwargs": {"length": 10**9}}
    run = train(env, **SMALL | {"evaluation": {"episodes": 2, "max_steps": 25}})
    assert run.summary["eval_return_mean"] == 175


def test_init_starts_from_another_runs_policy(train):
    first = train(Toll, "ppo", total_steps=5000)
    second = train(Toll, "mpo", init=first.path, total_steps=1)
    assert share_of(oppg.load(second.path), 0, 0) > 0.85
    with pytest.raises(UsageError, match=r"network\.hidden"):
        train(Toll, init=first.path, network={"hidden": [8]})
    with pytest.raises(UsageError, match="spaces"):
        train(Gamble, init=first.path)


def test_no_run_overwrites_another(train, tmp_path, monkeypatch):
    run = train(Gamble, **SMALL)
    written = (run.path / "progress.csv").read_bytes()
    assert train(Gamble, out=run.path, **SMALL).summary == run.summary
    with pytest.raises(UsageError, match="seed is 0, not 1"):
        train(Gamble, out=run.path, seed=1, **SMALL)
    with pytest.raises(UsageError, match="not a run"):
        train(Gamble, out=tmp_path, **SMALL)
    assert (run.path / "progress.csv").read_bytes() == written
    monkeypatch.chdir(tmp_path)
    assert len({RunFolder.fresh("same").path for _ in range(3)}) == 3


def test_two_writers_cannot_share_a_run(train, tmp_path):
    def second_writer(metrics):
        with pytest.raises(UsageError, match="Another process"):
            train(Gamble, out=tmp_path / "a", **SMALL)
        return True

    assert train(Gamble, out=tmp_path / "a", callback=second_writer, **SMALL).summary["steps"] == 64


def test_bad_data_stops_the_run_with_its_checkpoint_intact(train, tmp_path):
    class Souring(Paying):
        paid = 0

        def step(self, action):
            self.paid += 1
            self.wage = np.nan if self.paid > 70 else 1.0
            return super().step(action)

    with pytest.raises(RunError, match=r"Souring.*step"):
        train(Souring, out=tmp_path / "a", **SMALL)
    assert last_step(RunFolder(tmp_path / "a")) == 256
    assert "nan" in (tmp_path / "a/error.txt").read_text().lower()


def test_a_nan_loss_stops_the_run(train):
    class Faulty(KLProjection):
        def forward(self, improved, fitted):
            return Projection(super().forward(improved, fitted).loss * torch.nan)

    with pytest.raises(RunError, match=r"Gamble.*NaN or infinite in the update at step 64"):
        train(Gamble, target="polynomial", projection=Faulty(), **SMALL)


def test_operators_of_the_wrong_shape_are_refused_before_anything_is_written(train, tmp_path):
    class Flat(PolynomialTarget):
        def forward(self, evaluation):
            return super().forward(evaluation).replace(baseline=evaluation.q)

    class Averaged(KLProjection):
        def forward(self, improved, fitted):
            return Projection(super().forward(improved, fitted).loss.mean())

    with pytest.raises(UsageError, match="baseline has shape"):
        train(Gamble, target=Flat(), projection="kl")
    with pytest.raises(UsageError, match="one number for each state"):
        train(Gamble, projection=Averaged())
    assert not list(tmp_path.iterdir())


def test_a_run_from_python_objects_resumes_only_with_them(train):
    run = train(Gamble, target=PolynomialTarget(0.5), **SMALL)
    assert RunFolder(run.path).config()["projection"]["alpha"] == 0.5
    with pytest.raises(UsageError, match="Python object"):
        oppg.train(resume=run.path, total_steps=700)
    again = oppg.train(Gamble, target=PolynomialTarget(0.5), resume=run.path, total_steps=700)
    assert again.summary["steps"] == 704


def test_loading_imports_nothing_that_the_run_names(train, tmp_path, monkeypatch):
    (tmp_path / "named.py").write_text(
        "from tests.tiny_envs import Toll\nimport gymnasium\ngymnasium.register('Named-v0', Toll)"
    )
    monkeypatch.chdir(tmp_path)
    run = train("named:Named-v0", **SMALL)
    del sys.modules["named"]
    policy = oppg.load(run.path)
    assert {policy.act(0, action_mask=[0, 1]) for _ in range(30)} == {1}
    assert "named" not in sys.modules


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_loaded_policy_acts_like_it(copied):
    policy = oppg.load(Path(__file__).with_name("format_1"))
    observations = np.random.default_rng(0).normal(size=(20, 4))
    unused = copied(policy)
    expected = [policy.act(each, deterministic=True) for each in observations]
    assert set(expected) == {0, 1}
    for other in unused, copied(policy):
        assert [other.act(each, deterministic=True) for each in observations] == expected


def test_training_leaves_the_callers_torch_state_alone(train):
    before = torch.get_rng_state()
    oppg.load(train(Gamble, threads=4, **SMALL).path)
    assert torch.equal(torch.get_rng_state(), before)
    assert torch.get_num_threads() == 1


def test_nested_kwargs_arrive_whole_and_evaluations_are_laid_over_them(train):
    given = []

    def make(rules):
        given.append(rules)
        return Gamble()

    rules = {1: {(0, 1): 2}, "a.b": 3, "size": 4}
    evaluation = {"episodes": 1, "kwargs": {"rules": {"size": 5}}}
    run = train({"id": make, "kwargs": {"rules": rules}}, total_steps=1, evaluation=evaluation)
    assert given[0] == rules and rules | {"size": 5} in given
    assert RunFolder(run.path).config()["env"]["kwargs"]["rules"]["a.b"] == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": PolynomialTarget}, "an object such as"),
        ({"agent": PolynomialTarget(1.0)}, "not a name"),
        ({"resume": "a", "agent": "ppo", "out": None}, "keeps the stored agent"),
        ({"resume": "a"}, "keeps the stored out"),
        ({"encoder": lambda shapes: torch.nn.Identity()}, "The encoder gave dict"),
    ],
)
def test_no_python_argument_is_ignored(train, arguments, message):
    with pytest.raises(UsageError, match=message):
        train(Gamble, total_steps=1, **arguments)


def test_evaluation_may_not_share_trainings_environment(train):
    only = gymnasium.make_vec("CartPole-v1", 4)
    with pytest.raises(UsageError, match="one environment twice"):
        train(lambda: only, **SMALL | {"evaluation": {"every_steps": 64}})


def test_init_leaves_a_critic_that_was_fitted_on_another_trunk(train):
    frozen = {"update": {"learning_rate": 0}, "total_steps": 1, "network": {"shared": True}}
    runs = train(Toll, init=train(Toll, total_steps=1).path, **frozen), train(Toll, **frozen)
    tuned, fresh = newest_states([RunFolder(run.path) for run in runs])
    name = "agent.estimator.critic.head.weight"
    assert np.array_equal(tuned.arrays[name], fresh.arrays[name])


def test_a_path_may_start_with_a_tilde(train, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    train(Gamble, out="~/a", total_steps=1)
    assert oppg.train(Gamble, resume="~/a", total_steps=513).path == tmp_path / "a"
    assert oppg.load("~/a").act(ONLY_STATE) in (0, 1)
