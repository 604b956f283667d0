"""Records an episode as a GIF or a video."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from oppg.agents.analysis.board_drawing import Painter
from oppg.agents.runs.saved_policy import SavedPolicy
from oppg.envs.boards import find_board
from oppg.envs.making import EnvSpec, make_env
from oppg.envs.normalisers import Normalisers, take_earned
from oppg.envs.opengl import choose_opengl
from oppg.envs.spaces import Env
from oppg.envs.values import as_array, as_flag
from oppg.errors import UsageError, require

_MOST_GIF_FRAMES = 1000  # Pillow holds them all in memory
_GRID_FPS = 8


def record(policy: SavedPolicy, spec: EnvSpec, file: Path, seed: int, max_steps: int) -> str:
    """Plays as the headline evaluation does, and says what the recording shows."""
    is_gif = file.suffix.lower() == ".gif"
    if not is_gif:
        require("imageio_ffmpeg", "video")
    env, draw = _with_camera(spec)
    rewards: list[float] = []
    limit = min(max_steps, _MOST_GIF_FRAMES) if is_gif else max_steps
    with closing(env):
        frames = (draw() for _ in _episode(policy, env, seed, limit, rewards))
        first, fps = next(frames), env.metadata.get("render_fps") or _GRID_FPS
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            (_write_gif if is_gif else _write_video)(file, first, frames, fps)
        except OSError as error:
            raise UsageError(f"Cannot write {file}: {error.strerror or error}") from None
    return f"{len(rewards)} steps that earned {sum(rewards):.4g}"


def _with_camera(spec: EnvSpec) -> tuple[Env, Callable[[], Image.Image]]:
    with closing(make_env(spec)) as plain:
        renders = "rgb_array" in plain.metadata.get("render_modes", ())
        if renders:
            choose_opengl(plain)
    if renders:
        env = make_env(replace(spec, kwargs={**spec.kwargs, "render_mode": "rgb_array"}))
        return env, lambda: Image.fromarray(np.asarray(env.render(), np.uint8)).convert("RGB")
    if board := find_board(spec):
        env, painter = make_env(spec), Painter(board)
        return env, lambda: painter.with_agent(env.get_wrapper_attr("state"))
    raise UsageError(f"{spec.name} cannot be recorded: rgb_array is not among its render_modes.")


def _episode(
    policy: SavedPolicy, env: Env, seed: int, limit: int, rewards: list[float]
) -> Iterator[None]:
    """Pauses at each state, from the first to the last, and adds to `rewards`."""
    tap = Normalisers(policy.restore_normalisers(env)).tap()
    observation, info = env.reset(seed=seed)
    if tap:
        take_earned(tap)
    policy.reset(seed)
    deterministic = not policy.network.action_layout.counts
    yield
    for _ in range(limit):
        mask = _mask(env, info) if policy.network.observation_layout.masked else None
        observation, reward, *ends, info = env.step(policy.act(observation, deterministic, mask))
        rewards.append(as_array(take_earned(tap) if tap else reward).item())
        yield
        if any(map(as_flag, ends)):
            return


def _mask(env: Env, info: dict[str, Any] | None) -> Any:
    has_method = env.has_wrapper_attr("action_masks")
    return env.get_wrapper_attr("action_masks")() if has_method else (info or {}).get("action_mask")


def _write_gif(file: Path, first: Image.Image, rest: Iterator[Image.Image], fps: float) -> None:
    # Browsers slow down a GIF whose frames last under 20 ms.
    first.save(file, save_all=True, append_images=rest, duration=max(20, 1000 / fps), loop=0)


def _write_video(file: Path, first: Image.Image, rest: Iterator[Image.Image], fps: float) -> None:
    from imageio_ffmpeg import write_frames

    file.write_bytes(b"")  # ffmpeg would fail on a bad path without a word
    writer = write_frames(str(file.absolute()), first.size, fps=fps, macro_block_size=2)
    with closing(writer):
        writer.send(None)
        for frame in itertools.chain([first], rest):
            writer.send(frame.tobytes())
