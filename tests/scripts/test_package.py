"""What the package offers, and what it asks for."""

import tomllib
from importlib.metadata import requires
from pathlib import Path

from packaging.requirements import Requirement

import oppg

ROOT = Path(__file__).parents[2]


def test_dir_lists_the_python_interface():
    assert {"load", "train", "validate", "__name__"} <= set(dir(oppg))


def test_the_oldest_onnxscript_allowed_is_one_that_torch_works_with():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extra = map(Requirement, project["optional-dependencies"]["onnx"])
    [ours] = [each for each in extra if each.name == "onnxscript"]
    [oldest] = [bound.version for bound in ours.specifier if bound.operator == ">="]
    for stated in map(Requirement, requires("torch")):
        assert stated.name != "onnxscript" or oldest in stated.specifier
    # torch may state nothing, and import what it needs. So allow none older than is tested.
    assert f"onnxscript=={oldest}" in (ROOT / "constraints.txt").read_text("utf-8")


def test_every_subpackage_is_listed_and_no_other():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]
    folders = ROOT / "agents", ROOT / "conf", ROOT / "envs", ROOT / "scripts"
    found = {file.parent.relative_to(ROOT) for top in folders for file in top.rglob("*.py")}
    assert set(settings["packages"]) == {"oppg", *(".".join(["oppg", *x.parts]) for x in found)}
