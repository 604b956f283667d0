"""Each kind of space trains to its known best policy: name the cue that the observation hides."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import oppg
from oppg.errors import UsageError


def picture(cue, shape):
    return np.full(shape, 40 + 150 * cue, np.uint8)


# A space, and how it shows a cue of 0 or 1.
OBSERVATIONS = {
    "far off": (
        spaces.Box(-np.inf, np.inf, (2, 2), np.float64),
        lambda c: np.full((2, 2), 1e4 + 50 * c),
    ),
    "integers": (spaces.Box(-9, 9, (), np.int16), lambda c: np.array(c - 5, np.int16)),
    "channels first": (
        spaces.Box(0, 255, (3, 10, 10), np.uint8),
        lambda c: picture(c, (3, 10, 10)),
    ),
    "channels last": (spaces.Box(0, 255, (12, 10, 1), np.uint8), lambda c: picture(c, (12, 10, 1))),
    "discrete": (spaces.Discrete(3, start=-1), lambda c: c - 1),
    "multi-discrete": (spaces.MultiDiscrete([2, 4], start=[0, 3]), lambda c: np.array([0, 3 + c])),
    "binary": (spaces.MultiBinary(2), lambda c: np.array([1, c], np.int8)),
    "nested": (
        spaces.Dict(z=spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1)]), a=spaces.Discrete(2)),
        lambda c: {"z": (c, np.zeros(1, np.float32)), "a": 0},
    ),
}
# A space, and how well an action names a cue, up to 1.
ACTIONS = {
    "discrete": (spaces.Discrete(3, start=5), lambda a, c: a == 5 + c),
    "multi-discrete": (
        spaces.MultiDiscrete([3, 2], start=[1, 0]),
        lambda a, c: np.mean(a == [2 + c, 1 - c]),
    ),
    "binary": (spaces.MultiBinary(2), lambda a, c: np.mean(a == [c, 1 - c])),
    "too many to list": (spaces.MultiDiscrete([9, 9]), lambda a, c: np.mean(a == [c, 8])),
    "bounds": (
        spaces.Box(np.float32([0, -np.inf]), np.float32([10, np.inf])),
        lambda a, c: 1 - ((a[0] - 3 - 4 * c) / 5) ** 2 - (a[1] - c) ** 2,
    ),
    "hybrid": (
        spaces.Dict(turn=spaces.Box(-1, 1), gear=spaces.Tuple([spaces.Discrete(2)])),
        lambda a, c: (a["gear"][0] == c) - (a["turn"][0] - c + 0.5) ** 2,
    ),
}


class NameTheCue(gymnasium.Env):
    def __init__(self, observations="discrete", actions="discrete"):
        self.observation_space, self.show = OBSERVATIONS[observations]
        self.action_space, self.score = ACTIONS[actions]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return self.show(self.cue), {}

    def step(self, action):
        return self.show(self.cue), float(self.score(action, self.cue)), True, False, {}


def assert_names_both(policy, **kinds):
    env = NameTheCue(**kinds)
    for cue in 0, 1:
        action = policy.act(env.show(cue), deterministic=True)
        assert action in env.action_space
        assert env.score(action, cue) > 0.9


@pytest.mark.parametrize("kind", OBSERVATIONS)
def test_observations(train, kind):
    run = train({"id": NameTheCue, "kwargs": {"observations": kind}}, "alpha", total_steps=2500)
    assert_names_both(oppg.load(run.path), observations=kind)


@pytest.mark.parametrize("agent", ["alpha", "ppo", "mpo"])
@pytest.mark.parametrize("kind", ACTIONS)
def test_actions(train, kind, agent):
    run = train({"id": NameTheCue, "kwargs": {"actions": kind}}, agent, total_steps=6000)
    assert_names_both(oppg.load(run.path), actions=kind)


class Masked(NameTheCue):
    """The cue rules out one action of 1,500, and all but three never work."""

    def __init__(self, choices=1500):
        super().__init__()
        self.action_space = spaces.Discrete(choices)

    def action_masks(self):
        mask = np.zeros(self.action_space.n, bool)
        mask[[self.cue, 2]] = True
        return mask

    def step(self, action):
        assert self.action_masks()[action]
        return self.show(self.cue), float(action == self.cue), True, False, {}


@pytest.mark.parametrize(
    ("pair", "choices", "memory"),
    [
        (("softmax", "reverse_kl"), 1500, 0),
        (("polynomial", "alpha"), 5, 8),
        (("softmax", "kl"), 5, 0),
    ],
)
def test_a_masked_action_is_never_taken(train, pair, choices, memory):
    settings = {"network": {"memory": memory}, "rollout": {"length": 8}, "total_steps": 1500}
    policy = oppg.load(train(lambda: Masked(choices), None, *pair, **settings).path)
    env = Masked(choices)
    for env.cue in 0, 1:
        policy.reset()
        assert policy.act(env.show(env.cue), True, env.action_masks()) == env.cue


def test_the_mission_is_read(train):
    from minigrid.core.mission import MissionSpace

    words = ["red ball next to the blue key", "blue ball next to the red key"]
    space = MissionSpace(lambda thing: f"go to the {thing}", [words])

    class Told(NameTheCue):
        def __init__(self):
            super().__init__()
            self.observation_space = spaces.Dict(mission=space)
            self.show = lambda cue: {"mission": f"go to the {words[cue]}"}

    policy = oppg.load(train(Told, "ppo", total_steps=3000).path)
    assert [policy.act(Told().show(cue), deterministic=True) for cue in (0, 1)] == [5, 6]


class Squares(torch.nn.Module):
    def __init__(self, shapes):
        super().__init__()
        self.layer = torch.nn.GRU(shapes["observation"][0], 8)  # which vmap cannot map

    def forward(self, parts):
        return self.layer(parts["observation"].unsqueeze(0))[0].squeeze(0)


def test_a_custom_encoder_trains_over_seeds_and_must_be_passed_to_load(train):
    env = {"id": NameTheCue, "kwargs": {"observations": "binary"}}
    study = train(env, "ppo", encoder=Squares, seeds=2, total_steps=3000)
    with pytest.raises(UsageError, match="encoder"):
        oppg.load(study.seeds[0].path)
    for run in study.seeds:
        assert_names_both(oppg.load(run.path, encoder=Squares), observations="binary")
