"""Everything that oppg needs of Hydra and that has no public call.

Hydra's public calls share one global loader, which a user's own Hydra application may be using.
"""

from collections.abc import Callable, Sequence
from typing import Any

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_store import ConfigStore

__all__ = ["FileConfigSource", "config_loader", "multirun", "store"]


def config_loader(addresses: Sequence[str]) -> ConfigLoader:
    """Returns a loader that searches `addresses` in order, and then the packaged files."""
    if type(version.getbase()) is object:  # unset, which Hydra would take for 1.1
        version.setbase(None)
    search_path = create_config_search_path("pkg://oppg.conf")
    for address in reversed(addresses):
        search_path.prepend("user", address, anchor="main")
    return ConfigLoaderImpl(search_path)


def store(name: str, values: dict[str, Any], group: str | None = None) -> None:
    """Stores a configuration over any of that name, which not every Hydra has an option for."""
    configs = ConfigStore.instance()
    (configs.repo.get(group, {}) if group else configs.repo).pop(f"{name}.yaml", None)
    configs.store(name, values, group)


def multirun(
    loader: ConfigLoader, primary: str, task: Callable[[Any], int], overrides: list[str]
) -> list[int]:
    """Runs a sweep with the launcher that `overrides` choose, and returns each job's result."""
    batches = Hydra("oppg", loader).multirun(primary, task, overrides, False)
    return [job.return_value for batch in batches for job in batch]
