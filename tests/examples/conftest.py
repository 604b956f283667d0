import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def copy_of_examples(tmp_path_factory):
    examples = Path(__file__).parents[2] / "examples"
    return shutil.copytree(examples, tmp_path_factory.mktemp("user") / "examples")


@pytest.fixture(autouse=True)
def examples(copy_of_examples, monkeypatch):
    """Each test works in a copy of the examples, outside the checkout."""
    monkeypatch.chdir(copy_of_examples)
    monkeypatch.syspath_prepend(copy_of_examples)
    return copy_of_examples
