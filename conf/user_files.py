"""Hydra's source for users' own configuration folders."""

from pathlib import Path

from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigLoadError, ConfigResult
from omegaconf import OmegaConf
from yaml import YAMLError

from oppg.conf.hydra_internals import FileConfigSource
from oppg.errors import UsageError


class UserFiles(FileConfigSource):
    """Hydra's own misses a `# @package` line that follows a byte-order mark or `---`."""

    @staticmethod
    def scheme() -> str:
        return "user"

    @classmethod
    def address(cls, folder: str) -> str:
        if not Path(folder).is_dir():
            raise UsageError(f"The configuration folder {folder} does not exist.")
        Plugins.instance().register(cls)
        return f"{cls.scheme()}://{Path(folder).resolve()}"

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        if not path.is_file():
            raise ConfigLoadError(f"Config not found: {path}")
        try:
            text = path.read_text("utf-8-sig")
            config = OmegaConf.create(text)
        except (UnicodeDecodeError, YAMLError) as error:
            raise UsageError(
                f"{path} is not YAML in UTF-8: {' '.join(str(error).split())}"
            ) from None
        header = self._get_header_dict(text.lstrip().removeprefix("---"))
        return ConfigResult(self.provider, self.full_path(), config, header)
