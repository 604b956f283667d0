import io

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import oppg
from oppg.agents.analysis.board_drawing import Painter
from oppg.agents.analysis.pictures import TAG, Pictures
from oppg.agents.operators import ExponentialTarget, PolynomialTarget
from oppg.envs.boards import find_board
from oppg.envs.making import EnvSpec, make_env
from oppg.envs.spaces import layouts
from oppg.errors import UsageError

TINY = {
    "total_steps": 64,
    "rollout": {"num_envs": 2, "length": 16},
    "update": {"epochs": 1},
    "evaluation": {"episodes": 0},
    "compile": False,
}
DRAWN = {"pictures": True, "truth": False}


@pytest.mark.parametrize(
    "spec",
    [
        EnvSpec("oppg/FourRooms-v0"),
        EnvSpec("FrozenLake-v1", kwargs={"is_slippery": False}),
        EnvSpec("CliffWalking-v1"),
    ],
)
def test_arrows_point_where_the_environment_goes(spec):
    board, env, moved = find_board(spec), make_env(spec), set()
    state, _ = env.reset(seed=0)
    assert board.cells[*board.places[state]] == "S"
    for action in np.random.default_rng(0).integers(4, size=200).tolist():
        after, reward, ended, *_ = env.step(action)
        if after != state and reward != -100:
            assert tuple(board.places[after] - board.places[state]) == board.moves[action]
            moved.add(action)
        state = env.reset()[0] if ended else after
    assert len(moved) == 4


def test_a_minigrid_board_holds_what_the_agent_would_see():
    spec = EnvSpec("MiniGrid-DoorKey-5x5-v0")
    board, env = find_board(spec), make_env(spec)
    layout, core, flat = layouts(env)[0], env.unwrapped, np.zeros_like(board.observations[0])
    env.reset(seed=0)
    for action in 0, 2, 0, 2, 1, 2, 1, 1, 2:
        layout.encode(env.step(action)[0], flat)
        place = board.places.tolist().index([*core.agent_pos[::-1], core.agent_dir])
        assert board.observations[place].tolist() == flat.tolist()


def test_an_arrow_is_drawn_on_its_side_of_the_cell():
    board = find_board(EnvSpec("FrozenLake-v1"))
    right, down = np.eye(4)[[2] * 16], np.eye(4)[[1] * 16]
    pixels = np.array(Painter(board).overview(right, down, np.arange(16.0)))[22:, :, 0]
    assert (pixels[30, 45], pixels[45, 30]) == (0, 255)  # the first cell is 60 pixels a side
    assert (pixels[30, 252 + 45], pixels[45, 252 + 30]) == (255, 0)


def test_the_target_favours_the_step_into_the_goal(tmp_path, monkeypatch):
    measured, measure = [], Pictures.measure
    monkeypatch.setattr(
        Pictures, "measure", lambda *a: measured.append(measure(*a)) or measured[-1]
    )
    (tmp_path / "grid.txt").write_text("S.G")
    env = {"id": "oppg/Grid-v0", "kwargs": {"path": str(tmp_path / "grid.txt")}}
    run = oppg.train(env, "alpha", seeds=2, logging=DRAWN, out=tmp_path / "run", **TINY)
    policy, target, _ = measured[0]
    assert target.sum(-1).numpy() == pytest.approx(1, abs=1e-5)
    assert (target / policy)[:, 1].argmax(-1).tolist() == [3, 3]
    images = EventAccumulator(str(run.seeds[1].path)).Reload().Images(TAG)
    assert [image.step for image in images] == [32, 64]
    assert Image.open(io.BytesIO(images[-1].encoded_image_string)).format == "PNG"


class Learning(ExponentialTarget):
    def __init__(self):
        super().__init__(beta=1.0)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, evaluation):
        self.calls += 1
        return super().forward(evaluation.replace(q=evaluation.q * self.calls))


class OneActionOnly(PolynomialTarget):
    linear_power = 1.0

    def forward(self, evaluation):
        assert evaluation.q.shape[-1] == 1
        return super().forward(evaluation)


@pytest.mark.parametrize("target", [Learning(), OneActionOnly(1.0)])
def test_drawing_leaves_training_as_it_was(tmp_path, target):
    for drawn in True, False:
        settings = TINY | {"logging": DRAWN | {"pictures": drawn}, "out": tmp_path / str(drawn)}
        oppg.train("CliffWalking-v1", target=target, projection="kl", **settings)
    assert len({file.read_bytes() for file in tmp_path.glob("*/policy.safetensors")}) == 1


def test_pictures_of_what_is_no_grid_are_refused(tmp_path):
    with pytest.raises(UsageError, match="FrozenLake"):
        oppg.train("oppg/Chain-v0", logging=DRAWN, out=tmp_path, **TINY)
