"""A constructor's annotations mean the same however they are written."""

import sys

import pytest
import torch

from oppg.conf.arguments import arguments_for
from oppg.errors import UsageError, require

FUNCTION = "Callable[[Tensor], Tensor]"
HEADERS = {
    "imported": "from collections.abc import Callable\nfrom torch import Tensor",
    "Tensor for checkers": "from typing import Callable",
    "both for checkers": "",
    "future": "from __future__ import annotations\nfrom collections.abc import Callable",
}
ANNOTATIONS = [
    (FUNCTION, "float"),
    (repr(FUNCTION), "'float'"),
    (f"{FUNCTION} | None", "float | None"),
    (f"Optional[{FUNCTION!r}]", "Annotated[float, 'rate']"),
    ("typing.Callable[[torch.Tensor], torch.Tensor]", "Optional[float]"),
    ("Callable", "float"),
    ("Curve", "Rate"),
]


@pytest.mark.parametrize("header", HEADERS.values(), ids=HEADERS)
@pytest.mark.parametrize(("function", "number"), ANNOTATIONS)
def test_every_style_gives_the_same_arguments(header, function, number):
    module = {}
    exec(
        f"{header}\ntype Curve = {FUNCTION}\nRate = float\n"
        f"class Mine:\n def __init__(self, f: {function}, rate: {number}, name: Unknown): ...",
        module,
    )
    settings = {"f": "torch.tanh", "rate": "1e-3", "name": "torch.tanh"}
    found = arguments_for(module["Mine"], settings, "target")
    assert found == {"f": torch.tanh, "rate": 0.001, "name": "torch.tanh"}


def test_a_library_with_no_build_names_the_python_that_has_one(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setattr(sys, "version_info", (3, 15, 1))
    with pytest.raises(UsageError, match=r"With Python 3\.14"):
        require("ray", "ray")
