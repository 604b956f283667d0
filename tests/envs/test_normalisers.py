import csv
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

import oppg
from oppg.envs.making import EnvSpec, make_batch
from oppg.envs.normalisers import frozen
from oppg.errors import UsageError
from oppg.scripts.main import main
from tests.envs.toys import Walk, assert_plays_like, roll

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
MEAN, VAR, COUNT = (f"normaliser/observation/0/{key}" for key in ("mean", "var", "count"))
SMALL = {"total_steps": 64, "rollout": {"num_envs": 2, "length": 16}, "compile": False}
SMALL |= {"update": {"epochs": 1, "minibatches": 1}}


class Far(Walk):
    """Five steps that pay 100 each, seen at about 1,000."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, render_mode=None):
        super().__init__(reuse=False)
        self.render_mode = render_mode

    def observe(self):
        return self.buffer + 1000

    def step(self, action):
        observation, _, *rest = super().step(1)
        return observation, 100.0, *rest

    def render(self):
        return np.zeros((4, 4, 3), np.uint8)


gymnasium.register("toys/Far-v0", Far)


def stack(env):
    env = wrappers.NormalizeObservation(wrappers.RecordEpisodeStatistics(env))
    env = wrappers.TransformObservation(env, lambda x: x.clip(-10, 10), env.observation_space)
    return wrappers.TransformReward(wrappers.NormalizeReward(env), lambda x: np.clip(x, -10, 10))


def far():
    return stack(Far())


def vector_stack():
    env = wrappers.vector.NormalizeObservation(SyncVectorEnv([Far] * 2))
    return wrappers.vector.ClipReward(wrappers.vector.NormalizeReward(env), -10, 10)


SINGLES = [EnvSpec(factory=far, backend=name) for name in ("gymnasium", "workers")]
VECTORS = [
    EnvSpec(factory=vector_stack),
    EnvSpec(factory=lambda: VectorWrapper(SyncVectorEnv([far] * 2))),
    EnvSpec(factory=partial(AsyncVectorEnv, [far] * 2)),
]


@pytest.mark.parametrize("spec", SINGLES + VECTORS)
def test_raw_rewards_pooling_freezing_and_restoring(spec):
    with make_batch(spec, 2) as batch:
        batch.reset([0, 1])
        outcomes, idle = batch.allocate(12), np.zeros((12, 2), bool)
        for row in range(12):
            idle[row] = False if batch.restarting is None else batch.restarting
            batch.step(np.ones((2, 1), np.float32), outcomes, row)
        np.testing.assert_allclose(outcomes.raw_rewards, 100 * ~idle)
        assert outcomes.rewards.max() == 10

        snapshot, own = batch.snapshot(), batch.statistics()
        [statistics] = batch.pooled_statistics(1)
        assert statistics[MEAN][0] == pytest.approx(1002.5, abs=0.5)
        batch.set_statistics([frozen(statistics)] * 2)
        batch.reset([2, 3])
        first = Far().reset(seed=2)[0]
        expected = (first - statistics[MEAN]) / np.sqrt(statistics[VAR])
        np.testing.assert_allclose(batch.observations[0], expected, rtol=1e-5)
        roll(batch, 3)
        np.testing.assert_equal(batch.statistics()[1][COUNT], statistics[COUNT])
        batch.restore(snapshot)
        np.testing.assert_equal(batch.statistics(), own)


def test_pooled_statistics_are_those_of_all_that_each_seed_saw():
    batch = make_batch(EnvSpec(factory=lambda: stack(Walk())), 4)
    plain = make_batch(EnvSpec(factory=Walk), 4)
    assert_plays_like(lambda: stack(Walk()), batch, range(4))
    plain.reset(range(4))
    observed, _, following, _, terminated, truncated = roll(plain, 40)
    for seed, statistics in enumerate(batch.pooled_statistics(2)):
        own = slice(2 * seed, 2 * seed + 2)
        finals = following[:, own][(terminated | truncated)[:, own]]
        seen = np.vstack([*observed[:, own], finals, plain.observations[own]])
        np.testing.assert_allclose(statistics[MEAN], seen.mean(0), rtol=1e-4)
        np.testing.assert_allclose(statistics[VAR], seen.var(0), rtol=1e-4)


@pytest.mark.parametrize("steps", [2, 13])
def test_a_new_batch_goes_on_exactly(steps):
    first, second = (make_batch(SINGLES[0], 2) for _ in range(2))
    first.reset([0, 1])
    roll(first, steps)
    assert second.restore(first.snapshot()).all()
    np.testing.assert_equal(second.snapshot(), first.snapshot())
    np.testing.assert_equal(roll(second, 12), roll(first, 12))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    env = {"id": "toys/Far-v0", "wrappers": [f"{__name__}.stack"], "backend": "gymnasium"}
    evaluation = {"episodes": 2, "every_steps": 64}
    settings = SMALL | {"total_steps": 128, "evaluation": evaluation}
    return oppg.train(env, out=tmp_path_factory.mktemp("far"), **settings)


def test_every_reported_return_is_raw(run, capsys, tmp_path):
    assert run.summary["return_mean"] == run.summary["eval_return_mean"] == 500
    with (run.path / "progress.csv").open() as file:
        assert {row["eval_return_mean"] for row in csv.DictReader(file)} - {""} <= {"500", "500.0"}
    assert main(["evaluate", str(run.path), "episodes=2", f"video={tmp_path}/a.gif"]) == 0
    printed = capsys.readouterr().out
    assert "Evaluation return 500" in printed
    assert "5 steps that earned 500" in printed


def test_evaluation_and_the_saved_policy_see_what_training_saw(train):
    last = []

    class Watched(gymnasium.ObservationWrapper):
        def observation(self, observation):
            last[:] = self.unwrapped.observe(), observation
            return observation

    policy = oppg.load(train(lambda: Watched(far()), **SMALL, evaluation={"episodes": 1}).path)
    raw, evaluated = last
    assert policy.statistics[COUNT] == pytest.approx(32 + 7, abs=0.01)  # steps and resets
    env = policy.restore_normalisers(wrappers.NormalizeObservation(Far()))
    np.testing.assert_array_equal([env.observation(raw), env.observation(raw)], [evaluated] * 2)
    with pytest.raises(UsageError, match="lacks that wrapper"):
        policy.restore_normalisers(Far())


def test_the_best_policy_has_the_statistics_of_its_own_time(run):
    assert oppg.load(run.path, best=True).statistics[COUNT] == pytest.approx(32 + 7, abs=0.01)
    assert oppg.load(run.path).statistics[COUNT] == pytest.approx(64 + 13, abs=0.01)


def test_init_goes_on_from_them_and_a_teacher_keeps_them(run, train):
    before = oppg.load(run.path).statistics
    tuned = oppg.load(train(far, init=run.path, **SMALL).path).statistics
    assert tuned[COUNT] == pytest.approx(before[COUNT] + 32 + 7)
    pupil = oppg.load(train(far, target="teacher", teacher=run.path, **SMALL).path).statistics
    np.testing.assert_allclose(pupil[MEAN], before[MEAN], rtol=1e-12)
    with pytest.raises(UsageError, match="NormalizeObservation"):
        train(Far, init=run.path, **SMALL)
