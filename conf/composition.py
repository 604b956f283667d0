"""From a command line's overrides to plain values, by way of Hydra's groups."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from oppg.agents.runs.folder import flattened
from oppg.agents.settings import Settings
from oppg.agents.training.settings import LearningSettings
from oppg.conf.hydra_internals import config_loader, store
from oppg.conf.schema import TrainConfig, fields_of, validated
from oppg.conf.user_files import UserFiles
from oppg.errors import UsageError

# Their values are paths, which may hold what Hydra's grammar would take for syntax.
_PATH_KEYS = "out", "run", "resume", "init", "teacher", "folder", "video"
_CLASS_PATH = r"\w+([.:]\w+)+"
_PART_KEYS = (
    r"rollout\.collector|critic\.(learner|head)|network\.(policy|critic|distribution)"
    r"|update\.optimiser|(losses|rewards)\.\w+"
)
# A default that some kind replaces is a reference into this node, until anything else sets it.
_UNSET = "oppg_unset"
# The choice of env until a preset is named, since a defaults list cannot interpolate null.
_NO_PRESET = "oppg_no_preset"


@dataclass(frozen=True)
class Request:
    """One job, before it is checked."""

    values: dict[str, Any]
    typed: Sequence[str] = ()  # the keys that the user set directly
    # For each kind of space, its defaults for the dotted keys that no other file has set.
    by_kind: dict[str, dict[str, Any]] = field(default_factory=dict)


class Composer:
    """Has a loader of its own, so that it also works inside a user's Hydra application."""

    def __init__(self, schema: type[Settings], primary: str, folders: Sequence[str] = ()) -> None:
        """Files in `folders` come before the packaged ones of the same name."""
        self.primary = primary
        self.loader = config_loader([UserFiles.address(folder) for folder in folders])
        kinds = ("grid", "continuous", "numbers") if issubclass(schema, LearningSettings) else ()
        self._kinds = {kind: self._read_kind(kind) for kind in kinds}
        replaced = {key.removeprefix("schedule.") for keys in self._kinds.values() for key in keys}
        defaults: dict[str, Any] = {}
        for key, info in fields_of(schema):
            if not info.is_required():
                default = info.get_default(call_default_factory=True)
                if key in replaced:
                    put(defaults, f"{_UNSET}.{key}", default)
                put(defaults, key, _unset(key) if key in replaced else default)
        store("oppg_schema", defaults)
        store(_NO_PRESET, {}, group="env")
        groups = {"target", "projection", "env", "solver", "formulation", "space"}
        self._values = set(schema.model_fields) - groups

    def options(self, group: str) -> list[str]:
        return _offered(self.loader.get_group_options(group))

    def part_group(self, key: str, value: Any) -> str | None:
        """Returns the group of the user's that has a file `value` for the part at `key`."""
        if not (re.fullmatch(_PART_KEYS, key) and isinstance(value, str)):
            return None
        group = re.sub(r"^(losses|rewards)\..*", r"\1", key).replace(".", "/")
        return group if value in self.options(group) else None

    def prepared(self, override: str) -> str:
        """As Hydra needs it. Any key may be set, as the schema explains a wrong one better."""
        key, equals, value = override.partition("=")
        if key.startswith(("~", "hydra.", "hydra/", "+hydra", "++hydra")):
            return override
        if not equals:
            raise UsageError(f"Cannot read {override!r}: settings are written as key=value.")
        name = key.lstrip("+")
        if name in _PATH_KEYS and value != "null" and not re.fullmatch(r"'.*'|\".*\"", value):
            value = quoted(value.replace("${", "\\${"))
        if group := self.part_group(name, value):
            return f"+{group}@_global_.{name}={value}"
        if re.fullmatch(_PART_KEYS, name) and re.fullmatch(_CLASS_PATH, value):
            name += "._target_"  # so that its own settings can follow
        if name not in self._values and self.options(name.partition("@")[0]):
            if value == "null":
                raise UsageError(f"{name}=null chooses nothing. Leave it out, or name one.")
            return f"{key}={value}"
        return f"++{name}={value}"

    def compose(self, overrides: Sequence[str], early: Mapping[str, Any] | None = None) -> Request:
        """`early` sets operators' settings, or whole operators, before interpolations resolve."""
        with explained():
            prepared = [self.prepared(override) for override in overrides]
            config = self.loader.load_configuration(self.primary, prepared, RunMode.RUN, False)
            for role, settings in (early or {}).items():
                OmegaConf.update(
                    config, role, settings, merge="_target_" not in settings, force_add=True
                )
            return _request_from(config, self._kinds)

    def _read_kind(self, kind: str) -> dict[str, Any]:
        """By dotted keys, with each schedule kept whole."""
        with explained():
            file = f"kind/{kind}.yaml"
            source = next(each for each in self.loader.get_sources() if each.is_config(file))
            values: Any = OmegaConf.to_container(source.load_config(file).config, resolve=True)
        try:
            schedules = validated(TrainConfig, values).schedule
            defaults = flattened({key: x for key, x in values.items() if key != "schedule"})
            if others := {*defaults, *schedules} - dict(fields_of(LearningSettings)).keys():
                raise UsageError(f"{min(others)} is no setting of learning. Put it in a preset.")
        except UsageError as error:
            raise UsageError(f"kind/{kind}.yaml: {error}") from None
        return defaults | {f"schedule.{key}": x.model_dump() for key, x in schedules.items()}


def _request_from(config: DictConfig, kinds: Mapping[str, Mapping[str, Any]]) -> Request:
    kept = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    values = _with_nulls(OmegaConf.to_container(kept, resolve=True, throw_on_missing=True))
    values.pop(_UNSET, None)
    typed = [key_of(override) for override in config.hydra.overrides.task]
    chosen = config.hydra.runtime.choices
    if "method" in values and values["method"] is None and chosen.get("target"):
        whole = chosen.get("agent") and not {"target", "projection"} & set(typed)
        names = [chosen["agent"]] if whole else [chosen["target"], chosen["projection"]]
        if "solver" in typed:
            names.append(chosen["solver"])
        if values.get("formulation") == "trajectory":
            names.append("trajectory")
        values["method"] = "-".join(names)
    if chosen.get("kind"):
        return Request(values, typed)
    written: Any = OmegaConf.to_container(kept)
    unset = {key for key, value in flattened(written).items() if value == _unset(key)}
    by_kind = {
        kind: {key: x for key, x in defaults.items() if key.removeprefix("schedule.") in unset}
        for kind, defaults in kinds.items()
    }
    return Request(values, typed, by_kind)


def _offered(options: Sequence[str]) -> list[str]:
    return [option for option in options if option != _NO_PRESET]


def _unset(key: str) -> str:
    return f"${{{_UNSET}.{key}}}"


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def put(values: dict[str, Any], key: str, value: Any) -> None:
    """Sets a dotted key. A mapping is laid over one that is there, and else is kept whole."""
    first, _, rest = key.partition(".")
    if rest or (isinstance(value, Mapping) and isinstance(values.get(first), dict)):
        if not isinstance(old := values.get(first), dict):
            # A part's class stays when one of its settings follows.
            is_path = isinstance(old, str) and re.fullmatch(_CLASS_PATH, old)
            values[first] = {"_target_": old} if is_path or isinstance(old, type) else {}
        for name, inner in [(rest, value)] if rest else value.items():
            put(values[first], str(name), inner)
    else:
        values[first] = value


@contextmanager
def explained() -> Iterator[None]:
    """Turns Hydra's failures into a line or two."""
    try:
        yield
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        if not (group and error.options):
            raise UsageError(str(error).partition("\n")[0]) from None
        other = f" For any Gymnasium environment, use env.id={name}." if group == "env" else ""
        raise UsageError(
            f"There is no {group}={name}. Choose from {', '.join(_offered(error.options))}.{other}"
        ) from None
    except OverrideParseException as error:
        raise UsageError(
            f"Cannot read {error.override.lstrip('+')!r}. Put a value with special characters in "
            "quotes that reach oppg, as in \"key='a=b'\"."
        ) from None
    except (HydraException, OmegaConfBaseException) as error:
        if "Ambiguous value for argument" in str(error):
            argument = str(error).split("'")[1].lstrip("+")
            raise UsageError(
                f"{argument} has several values. Add -m to sweep, or write a list as [a,b]."
            ) from None
        causes = [str(each) for each in (error, error.__cause__) if each]
        raise UsageError(" ".join(" ".join(causes).split())) from None


def _with_nulls(value: Any) -> Any:
    """Hydra reads None, as Python users type it, as text."""
    if isinstance(value, dict):
        return {key: _with_nulls(item) for key, item in value.items()}
    return None if isinstance(value, str) and value == "None" else value
