"""The typed settings of each command, and one clear message where they are wrong."""

import difflib
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, ValidationError, model_validator
from pydantic.fields import FieldInfo

from oppg.agents.analysis.search_space import TuningSettings
from oppg.agents.analysis.validation.settings import ValidationSettings
from oppg.agents.exact.settings import ExactSettings
from oppg.agents.runs.settings import TrainingSettings
from oppg.agents.settings import AnyCase, Count, Natural, NonNegative, Settings
from oppg.errors import UsageError

if TYPE_CHECKING:
    from oppg.envs.making import EnvSpec


class EnvSettings(Settings):
    id: Any = Field(None, description="a Gymnasium id, or module:Id")
    kwargs: dict[str, Any] = Field(default_factory=dict)
    wrappers: list[Any] = Field(default_factory=list, description="dotted paths, or {name, kwargs}")
    backend: Annotated[str, AnyCase] = Field(
        "auto", description="auto, compiled, gymnasium, workers or envpool"
    )
    masks: bool = Field(True, description="obey the action masks that the environment gives")

    def spec(self) -> EnvSpec:
        from oppg.envs.arguments import with_declared_types
        from oppg.envs.making import EnvSpec

        if self.id is None:
            raise UsageError(
                "Name an environment: env.id=CartPole-v1, or a preset like env=cartpole."
            )
        source = {"factory": self.id} if callable(self.id) else {"id": self.id}
        spec = EnvSpec(**source, **{key: value for key, value in self if key != "id"})
        return with_declared_types(spec)


class PairConfig(Settings):
    """What every command that runs a pair of operators has."""

    method: str | None = Field(None, description="its name in reports; by default the agent's")
    target: Any = None
    projection: Any = None
    solver: Any = None
    env: EnvSettings = Field(default_factory=EnvSettings)
    out: str | None = Field(None, description="the folder to write; by default a new one in runs/")


class TrainConfig(TrainingSettings, PairConfig):
    resume: str | None = Field(None, description="a run or study to go on with")


FOR_ROLLOUTS = TrainingSettings.model_fields.keys() - ExactSettings.model_fields.keys()


class ExactConfig(ExactSettings, PairConfig):
    @model_validator(mode="before")
    @classmethod
    def _without_rollout_settings(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Presets are shared with training, and bring its settings along."""
        return {key: value for key, value in values.items() if key not in FOR_ROLLOUTS}


FOR_RUNS = TrainingSettings.model_fields.keys() - ValidationSettings.model_fields.keys()


class ValidateConfig(ValidationSettings, PairConfig):
    @model_validator(mode="before")
    @classmethod
    def _without_run_settings(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in values.items() if key not in FOR_RUNS}


class FiguresConfig(Settings):
    out: str = Field("figures", description="the folder to draw into")
    iterations: Count = 30
    seeds: Natural = Field(3, description="runs from rollouts for each sampled curve; 0 for none")


class EvaluateConfig(Settings):
    run: str = Field(description="the run's folder")
    episodes: Count = 100
    seed: Natural = 0
    best: bool = Field(False, description="the best policy that evaluation kept, not the last")
    max_steps: Count | None = Field(None, description="null follows evaluation.max_steps")
    env: dict[str, Any] = Field(default_factory=dict, description="changes, as env.kwargs.size=9")
    video: str | None = Field(None, description="a .gif or .mp4 file to record an episode in")


class ExportConfig(Settings):
    run: str = Field(description="the run's folder")
    format: Annotated[Literal["onnx"], AnyCase] = "onnx"
    best: bool = Field(False, description="the best policy that evaluation kept, not the last")
    deterministic: bool = Field(True, description="the likeliest action; false draws one")


class ReportConfig(Settings):
    folder: str = Field(description="where to look for runs; folder= may be left out")
    thresholds: dict[str, float] = Field(default_factory=dict, description="a return for each task")
    ranges: dict[str, tuple[float, float]] = Field(
        default_factory=dict, description="for each task, the returns that score 0 and 1"
    )
    out: str | None = Field(None, description="the folder to write; by default the same")


class TuneConfig(TuningSettings, TrainConfig):
    seeds: Count = Field(4, description="that each trial is scored on, in one process")


class RaySettings(Settings):
    address: str
    cpus: NonNegative  # for each job
    gpus: NonNegative


def fields_of(schema: type[Settings], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every single setting, by its dotted key."""
    for name, field in schema.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
            yield from fields_of(field.annotation, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", field


def validated[Schema: Settings](schema: type[Schema], values: Mapping[str, Any]) -> Schema:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        known = [key for key, _ in fields_of(schema)]
        problems: dict[str, str] = {}
        for problem in error.errors():
            key, message = _explained(problem, known)
            problems[key] = f"{problems[key]} Or: {problem['msg']}." if key in problems else message
        raise UsageError(" ".join(problems.values())) from None


def _explained(problem: Mapping[str, Any], known: list[str]) -> tuple[str, str]:
    key, given = ".".join(map(str, problem["loc"])), problem["input"]
    if problem["type"] == "extra_forbidden":
        while isinstance(given, Mapping) and given:
            name, given = next(iter(given.items()))
            key += f".{name}"
        near = [other for other in known if other.endswith(f".{key.lower()}")]
        near = near or difflib.get_close_matches(key.lower(), known, 1)
        hint = f"Did you mean {' or '.join(near)}?" if near else "--help lists them."
        return key, f"There is no setting {key}. {hint}"
    if problem["type"] == "missing":
        return key, f"{key} is needed: add {key}=…"
    if problem["type"] == "value_error":
        return key, str(problem["ctx"]["error"])
    if problem["type"] == "model_type":
        inner = [other for other in known if other.startswith(f"{key}.")]
        return key, f"{key} is a group of settings, not {given!r}. Set one of {', '.join(inner)}."
    # Beyond a setting's own key, the location only names a member of its type.
    key = next(
        (other for other in known if key.startswith(f"{other}.") and other != "schedule"), key
    )
    return key, f"{key} is {given!r}. {problem['msg'].replace('Input', 'It')}."
