"""Chooses how MuJoCo renders, so that it also does without a display."""

import os
import subprocess
import sys

from oppg.envs.spaces import Env
from oppg.errors import UsageError

_TRIAL = "import mujoco; mujoco.Renderer(mujoco.MjModel.from_xml_string('<mujoco/>'), 8, 8).close()"


def choose_opengl(env: Env) -> None:
    """Sets MUJOCO_GL to a backend that works, if MuJoCo renders `env`. The user's choice stays."""
    if sys.platform != "linux" or not hasattr(env.unwrapped, "mujoco_renderer"):
        return
    if chosen := os.environ.get("MUJOCO_GL"):
        if not _works(chosen):
            raise UsageError(
                f"MuJoCo cannot render with MUJOCO_GL={chosen}. Unset it, and oppg chooses."
            )
        return
    has_display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    for backend in ("glfw", "egl", "osmesa") if has_display else ("egl", "osmesa"):
        if _works(backend):
            os.environ["MUJOCO_GL"] = backend
            return
    raise UsageError(
        "MuJoCo needs a display, EGL or OSMesa to render. Install OSMesa: apt install libosmesa6"
    )


def _works(backend: str) -> bool:
    """Tries it in another process, as each has only one try, and a failure may be a crash."""
    variables = os.environ | {"MUJOCO_GL": backend}
    trial = subprocess.run([sys.executable, "-P", "-c", _TRIAL], env=variables, capture_output=True)
    return trial.returncode == 0
