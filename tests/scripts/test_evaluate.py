import re

import gymnasium
import numpy as np
import pytest
from PIL import Image

from oppg.scripts.main import main

TINY = "total_steps=8 rollout.num_envs=1 rollout.length=8 update.epochs=1 compile=false "
TINY += "evaluation.episodes=0 logging.truth=false env.backend=gymnasium"


class Dusk(gymnasium.Env):
    """Gets darker for four steps, and then pays 0 or 1 at random. Only action 1 is allowed."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, {"action_mask": np.array([0, 1])}

    def step(self, action):
        assert action == 1
        self.time += 1
        ended = self.time == 4
        reward = float(ended and self.np_random.random() < 0.5)
        return 0, reward, ended, False, {"action_mask": np.array([0, 1])}

    def render(self):
        return np.full((16, 20, 3), 200 - 40 * self.time, np.uint8)


def trained(folder, env_id):
    assert main(["train", f"env.id={env_id}", f"out={folder}", *TINY.split()]) == 0
    return str(folder)


@pytest.fixture(scope="module")
def dusk(tmp_path_factory):
    gymnasium.register("Dusk-v0", Dusk)
    yield trained(tmp_path_factory.mktemp("dusk"), "Dusk-v0")
    del gymnasium.registry["Dusk-v0"]


def test_the_interval_is_that_of_a_fair_coin(dusk, capsys):
    assert main(["evaluate", f"run={dusk}", "episodes=160"]) == 0
    found = re.search(r"95% interval (\S+) to (\S+)\)", capsys.readouterr().out)
    low, high = map(float, found.groups())
    assert low < 0.5 < high
    assert high - low == pytest.approx(2 * 1.96 * 0.5 / 160**0.5, rel=0.1)


def test_a_gif_has_every_state(dusk, tmp_path):
    assert main(["evaluate", dusk, "episodes=1", f"video={tmp_path}/new/é=1.GIF"]) == 0
    with Image.open(tmp_path / "new" / "é=1.GIF") as gif:
        shades = [gif.seek(n) or gif.convert("L").getpixel((0, 0)) for n in range(gif.n_frames)]
    assert shades == [200, 160, 120, 80, 40]


def test_a_video_has_every_state(dusk, tmp_path):
    ffmpeg = pytest.importorskip("imageio_ffmpeg")
    assert main(["evaluate", dusk, "episodes=1", f"video={tmp_path}/a.mp4"]) == 0
    about, *frames = ffmpeg.read_frames(str(tmp_path / "a.mp4"))
    assert (about["size"], about["fps"]) == ((20, 16), 10)
    assert [frame[0] for frame in frames] == pytest.approx([200, 160, 120, 80, 40], abs=5)


def test_our_grids_are_recorded_and_what_cannot_be_seen_is_refused(tmp_path, capsys):
    options = "episodes=1", "max_steps=20", f"video={tmp_path}/a.gif"
    assert main(["evaluate", trained(tmp_path / "rooms", "oppg/FourRooms-v0"), *options]) == 0
    with Image.open(tmp_path / "a.gif") as gif:
        assert gif.n_frames > 1
    assert main(["evaluate", trained(tmp_path / "chain", "oppg/Chain-v0"), *options]) == 2
    assert main(["evaluate", str(tmp_path / "rooms"), "video=a.avi"]) == 2
    assert re.search("render_modes.*\n.*ends in .gif", capsys.readouterr().err)
