"""The commands in a pipe, on a terminal that takes only ASCII, and with no display."""

import io
import os
import subprocess
import sys
from ctypes.util import find_library
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from PIL import Image

from oppg.envs.opengl import choose_opengl
from oppg.errors import UsageError
from oppg.scripts.main import COMMANDS, main

TINY = {"total_steps": 8, "rollout": {"num_envs": 1, "length": 8}, "compile": False}


def command(*arguments, variables=(), **options):
    variables = {k: x for k, x in (os.environ | dict(variables)).items() if x is not None}
    line = [sys.executable, "-m", "oppg", *map(str, arguments)]
    return subprocess.run(line, env=variables, stderr=subprocess.PIPE, text=True, **options)


@pytest.mark.parametrize(
    ("arguments", "unbuffered"), [("--help", ""), ("train --help", "1"), ("report --help", "")]
)
def test_a_reader_that_leaves_ends_the_command_quietly(arguments, unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    ended = command(*arguments.split(), variables={"PYTHONUNBUFFERED": unbuffered}, stdout=writer)
    os.close(writer)
    assert ended.stderr == "" and ended.returncode in (0, 141)


def in_ascii(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert main(arguments) == 0
    return sys.stdout.buffer.getvalue().decode("ascii")


@pytest.mark.parametrize("name", COMMANDS)
def test_each_help_is_spelt_out_in_ascii(monkeypatch, name):
    text = in_ascii(monkeypatch, name, "--help")
    assert "examples:" in text and "\\u" not in text and "\\x" not in text


def test_symbols_are_spelt_out_in_ascii(monkeypatch):
    in_ascii(monkeypatch, "report", "--help")
    print("∇J ± 2° at λ, é, 中")
    assert sys.stdout.buffer.getvalue().endswith(b"grad J +- 2deg at lambda, e, \\u4e2d\n")


def test_shown_settings_keep_their_values_in_ascii(monkeypatch):
    assert yaml.safe_load(in_ascii(monkeypatch, "train", "--show", "method='é'"))["method"] == "é"


def test_a_study_trains_and_is_reported_in_the_c_locale(tmp_path):
    variables = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONIOENCODING": None}
    tiny = "env=chain seeds=2 total_steps=8 rollout.num_envs=1 rollout.length=8 compile=false"
    options = {"variables": variables, "stdout": subprocess.PIPE}
    trained = command("train", *tiny.split(), "evaluation.episodes=1", f"out={tmp_path}", **options)
    assert "2 seeds x 8 steps" in trained.stdout, trained.stderr
    reported = command("report", tmp_path, **options)
    assert reported.returncode == 0 and reported.stdout.isascii(), reported.stderr


def test_a_mujoco_video_needs_no_display(train, tmp_path):
    pytest.importorskip("mujoco")
    kwargs = {"width": 64, "height": 48, "max_episode_steps": 3}
    run = train({"id": "InvertedPendulum-v5", "kwargs": kwargs, "backend": "gymnasium"}, **TINY)
    unset = dict.fromkeys(["DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL", "PYOPENGL_PLATFORM"])
    file = tmp_path / "play.gif"
    ended = command("evaluate", run.path, "episodes=1", f"video={file}", variables=unset)
    if ended.returncode == 2 and not find_library("OSMesa"):
        assert ended.stderr.count("\n") == 1 and "apt install libosmesa6" in ended.stderr
    else:
        assert ended.returncode == 0 and "Traceback" not in ended.stderr, ended.stderr
        with Image.open(file) as video:
            assert video.size == (64, 48) and np.ptp(np.asarray(video.convert("L"))) > 50


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere MuJoCo needs no display")
@pytest.mark.parametrize(("chosen", "advice"), [("", "libosmesa6"), ("egl", "MUJOCO_GL=egl")])
def test_where_mujoco_cannot_render_the_error_says_what_to_do(monkeypatch, chosen, advice):
    monkeypatch.setattr("oppg.envs.opengl._TRIAL", "raise ImportError")
    monkeypatch.setenv("MUJOCO_GL", chosen)
    with pytest.raises(UsageError, match=advice):
        choose_opengl(SimpleNamespace(unwrapped=SimpleNamespace(mujoco_renderer=None)))
