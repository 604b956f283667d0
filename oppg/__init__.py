"""Policy-gradient methods as two swappable operators."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from oppg.api import load, train, validate

__all__ = ["load", "train", "validate"]


def __getattr__(name: str) -> Any:
    # On first use, so that `oppg --help` and worker processes never import torch.
    if name in __all__:
        return getattr(importlib.import_module("oppg.api"), name)
    raise AttributeError(f"module 'oppg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
