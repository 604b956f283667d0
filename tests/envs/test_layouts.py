import subprocess
import sys
from collections import OrderedDict

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Text, Tuple
from minigrid import wrappers

from oppg.envs.actions import ActionLayout
from oppg.envs.missions import MISSION_VOCABULARY, TOKENS, mission_tokens, words
from oppg.envs.observations import ObservationLayout
from oppg.envs.spaces import action_layout, layouts, observation_layout
from oppg.errors import RunError, UsageError

HUGE = np.finfo(np.float32).max
ACTION_SPACES = [
    Discrete(3, start=-1),
    Discrete(3, start=2**40),
    MultiDiscrete([[2, 3], [4, 5]], np.int32, start=[[1, -1], [0, 7]]),
    MultiBinary([2, 2]),
    Box(-2, 3, ()),
    Box(0.1, 0.7, (2, 2), np.float16),
    Box(-np.inf, np.inf, (1,), np.float16),
    Box(np.float32([0.1, -np.inf, 5, -HUGE, 2]), np.float32([0.3, -4, np.inf, HUGE, 2])),
    Box(np.finfo(float).min, np.finfo(float).max, (1,), np.float64),
    Box(0, 255, (2,), np.uint8),
    Box(-np.inf, np.inf, (2,), np.int64),
    Box(0, 1, (2,), np.bool_),
    Dict(z=Box(0, 1, (2,)), a=Tuple([Discrete(2), Dict(b=MultiBinary(2))])),
    Tuple([Discrete(2)]),
]


def encode(layout, observation, **options):
    row = np.full(layout.size, 99, layout.dtype)
    ObservationLayout.from_json(layout.to_json()).encode(observation, row, **options)
    return row.tolist()


@pytest.mark.parametrize("space", ACTION_SPACES, ids=str)
@pytest.mark.filterwarnings("error")
def test_every_vector_decodes_into_the_space(space):
    layout, generator = action_layout(space), np.random.default_rng(0)
    assert ActionLayout.from_json(layout.to_json()) == layout
    indices = generator.integers(layout.counts, size=(60, len(layout.counts)))
    spreads = np.resize([0.5, 3, 1e30], (60, 1))
    numbers = generator.normal(size=(60, len(layout.bounded))) * spreads
    for action in layout.decode_batch(np.hstack([indices, numbers], dtype=np.float32)):
        assert action in space
        assert space.dtype is None or action.dtype == space.dtype


def test_hybrid_action_has_choices_first_and_then_numbers():
    space = Dict(OrderedDict(z=Box(0, 10, (2,)), a=Tuple([Discrete(3, start=5), MultiBinary(2)])))
    layout = action_layout(space)
    assert (layout.counts, layout.bounded) == ((3, 2, 2), (True, True))
    action = layout.decode(np.float32([2, 0, 1, -0.5, 7]))
    np.testing.assert_equal(action, {"z": [2.5, 10], "a": (7, [0, 1])})


def test_only_two_real_bounds_rescale():
    low, high = np.float32([2, -np.inf, 5, -HUGE, -np.inf]), np.float32([6, -4, np.inf, HUGE, 9])
    layout = action_layout(Box(low, high))
    assert layout.bounded == (True, False, False, False, False)
    assert layout.decode(np.full(5, 0.5, np.float32)).tolist() == [5, -4, 5.5, 0.5, 0.5]
    assert layout.decode(np.full(5, -2, np.float32)).tolist() == [2, -6, 5, -2, -2]


def test_whole_numbers_get_equal_shares():
    layout = action_layout(Box(1, 4, (1,), np.int32))
    actions = layout.decode_batch(np.linspace(-0.999, 0.999, 400, dtype=np.float32)[:, None])
    assert np.bincount(np.ravel(actions)).tolist() == [0, 100, 100, 100, 100]


def test_nested_observation_is_read_by_key():
    inner = Tuple([Discrete(3, start=-1), MultiDiscrete([2, 300], start=[5, 0]), MultiBinary(2)])
    layout = observation_layout(Dict({"z": Box(-9, 9, (2, 2), np.int64), "a": inner}))
    assert [part.kind for part in layout.parts] == ["categories"] * 2 + ["numbers"] * 2
    observation = {"z": [[1, 2], [3, -4]], "a": (-1, np.array([6, 299]), [1, 0])}
    assert encode(layout, observation) == [0, 1, 299, 1, 0, 1, 2, 3, -4]


@pytest.mark.parametrize(
    ("space", "dtype"),
    [
        (Discrete(256, start=9), "uint8"),
        (Discrete(257), "float32"),
        (Tuple([MultiBinary(3), Box(0, 9, (2,), np.uint8)]), "uint8"),
        (Box(-1, 1, (2,), np.int8), "float32"),
    ],
)
def test_bytes_are_used_only_where_everything_fits(space, dtype):
    assert observation_layout(space).dtype == dtype


@pytest.mark.parametrize("shape", [(3, 8, 6), (1, 6, 6), (4, 2, 2)])
def test_images_are_stored_channels_first(shape):
    image = np.arange(np.prod(shape), dtype=np.uint8).reshape(shape)
    for given in image, image.transpose(1, 2, 0):
        layout = observation_layout(Box(0, 255, given.shape, np.uint8))
        assert (layout.parts[0].kind, layout.parts[0].shape) == ("image", shape)
        assert encode(layout, given) == image.ravel().tolist()


def test_planes_of_flags_are_not_pixels():
    assert observation_layout(Box(0, 1, (8, 8, 3), np.uint8)).parts[0].kind == "numbers"


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (Discrete(3, start=1), 0, "holds 0.*from 1 to 3"),
        (Discrete(3), np.int64(257), "holds 257"),
        (Discrete(3), 1.5, "holds 1.5"),
        (Discrete(3), np.nan, "holds nan"),
        (MultiDiscrete([2, 5]), np.array([2, 2]), "holds 2.*from 0 to 1"),
        (Box(0, 1, (2, 3)), np.zeros((3, 2)), r"shape \(3, 2\).*\(2, 3\)"),
        (Box(0, 1, (2,)), [1, [2, 3]], "unequal shapes"),
        (Box(0, 1, (2,)), None, "not numbers"),
        (Box(0, 255, (2,), np.uint8), np.array([0.5, 1]), "holds 0.5"),
        (Box(0, 255, (2,), np.uint8), np.array([1, 300]), "holds 300"),
        (Dict(a=Discrete(2)), {"b": 1}, r"observation\['a'\] is missing"),
    ],
)
def test_observation_outside_its_space_is_refused(space, observation, message):
    with pytest.raises(RunError, match=message):
        encode(observation_layout(space), observation)


def test_masks():
    layout = observation_layout(Discrete(5), mask_counts=(2, 3))
    assert encode(layout, 4) == [4, 1, 1, 1, 1, 1]
    assert encode(layout, 4, mask=[True, False, False, True, True]) == [4, 1, 0, 0, 1, 1]
    assert encode(layout, 4, mask=(np.int8([0, 1]), np.int8([1, 0, 0]))) == [4, 0, 1, 1, 0, 0]
    assert encode(layout, 4, mask=[0, 0, 1, 0, 0], final=True) == [4, 1, 1, 1, 0, 0]
    for mask, message in [
        ([0, 0, 1, 0, 0], "allows nothing"),
        ([1, 1], "must be 5 flags"),
        ([0, -np.inf, 0, 0, -np.inf], "only 0 and 1"),
    ]:
        with pytest.raises(RunError, match=message):
            encode(layout, 4, mask=mask)


def test_other_spaces_are_refused_by_name():
    with pytest.raises(UsageError, match=r"Text observation space at \['a'\]\[1\]"):
        observation_layout(Dict(a=Tuple([Discrete(2), Text(5)])))
    with pytest.raises(UsageError, match="Sequence action space"):
        action_layout(Sequence(Discrete(2)))


@pytest.mark.parametrize(
    ("stack", "expected"),
    [
        ([], [("categories", ()), ("grid", (7, 7, 3))]),
        ([wrappers.ImgObsWrapper], [("grid", (7, 7, 3))]),
        ([wrappers.FullyObsWrapper, wrappers.ImgObsWrapper], [("grid", (5, 5, 3))]),
        ([wrappers.RGBImgPartialObsWrapper, wrappers.ImgObsWrapper], [("image", (3, 56, 56))]),
        ([wrappers.OneHotPartialObsWrapper, wrappers.ImgObsWrapper], [("numbers", (7, 7, 20))]),
    ],
)
def test_minigrid_codes_are_told_from_pixels(stack, expected):
    env = gymnasium.make("MiniGrid-DoorKey-5x5-v0")
    for wrapper in stack:
        env = wrapper(env)
    layout, _ = layouts(env)
    assert [(part.kind, part.shape) for part in layout.parts] == expected
    assert max(encode(layout, env.reset(seed=0)[0])) > 0


@pytest.mark.parametrize(
    ("name", "varies"),
    [
        ("MiniGrid-Fetch-5x5-N2-v0", True),
        ("MiniGrid-LockedRoom-v0", True),
        ("MiniGrid-ObstructedMaze-1Dl-v0", False),
        ("MiniGrid-MemoryS7-v0", False),
        ("BabyAI-MiniBossLevel-v0", True),
    ],
)
def test_mission_is_kept_whole_where_it_varies(name, varies):
    env = gymnasium.make(name)
    layout, _ = layouts(env)
    observations = [env.reset(seed=seed)[0] for seed in range(8)]
    assert (len({observation["mission"] for observation in observations}) > 1) == varies
    assert (layout.parts[-1].kind == "mission") == varies
    spelling = {token: word for word, token in TOKENS.items()}
    for observation in observations if varies else []:
        tokens = encode(layout, observation)[-layout.parts[-1].size :]
        assert [spelling[token] for token in tokens if token] == words(observation["mission"])


def test_saved_layouts_work_alike_in_a_process_without_gymnasium():
    tokens = mission_tokens("Get the zebra", 4).tolist()
    assert len(TOKENS) < tokens[2] < MISSION_VOCABULARY
    program = (
        "import sys, oppg.envs.actions; from oppg.envs.missions import mission_tokens;"
        "print(mission_tokens('get the zebra', 4).tolist(), 'gymnasium' in sys.modules)"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", program], text=True) == f"{tokens} False\n"
    )
