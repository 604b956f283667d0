"""The description of an environment, and the making of one copy."""

import copy
import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec as Registration
from gymnasium.vector import VectorEnv

from oppg.envs.registry import find_registration, import_plugin
from oppg.envs.spaces import Env
from oppg.errors import OppgError, UsageError, how_to_install

_LOG = logging.getLogger(__name__)
BACKENDS = ("auto", "compiled", "gymnasium", "workers", "envpool")

# A dotted path, {"name": a dotted path, "kwargs": {...}}, or a callable that takes the environment.
WrapperSpec = str | Mapping[str, Any] | Callable[..., Any]


@dataclass(frozen=True)
class EnvSpec:
    id: str | None = None
    factory: Callable[..., Any] | None = None  # called with `kwargs`
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    wrappers: Sequence[WrapperSpec] = ()  # the innermost first
    backend: str = "auto"
    masks: bool = True  # whether to obey the action masks that the environment gives

    def __post_init__(self) -> None:
        if (self.id is None) == (self.factory is None):
            raise UsageError("Name one environment: an id, such as CartPole-v1, or a function.")
        if not (isinstance(self.id, str) or callable(self.factory)):
            raise UsageError(
                f"{self.id or self.factory} is neither an environment's id nor a function that "
                "makes a new environment at each call."
            )
        if self.backend not in BACKENDS:
            raise UsageError(f"env.backend is {self.backend!r}, not one of {', '.join(BACKENDS)}.")
        if isinstance(self.wrappers, str | Mapping):
            raise UsageError(f"env.wrappers must be a list: write [{self.wrappers}].")

    @property
    def name(self) -> str:
        return self.id or _name(self.factory)

    @property
    def is_users_own(self) -> bool:
        """Whether it runs code that we know nothing of, which may drive something unique."""
        sources = [self.factory or find_registration(self.name).entry_point]
        sources += [_wrapper(entry).func for entry in self.wrappers]
        return self.factory is not None or not all(map(_is_known, sources))


def make_env(spec: EnvSpec) -> Env:
    """The upstream environment with its wrappers, whatever the backend."""
    env: Env | VectorEnv[Any, Any, Any] = env_maker(spec)()
    if isinstance(env, VectorEnv):
        env.close()
        raise UsageError(f"{spec.name} is a vector environment, and this needs a single one.")
    return env


def opened(spec: EnvSpec, env: Env | None = None) -> AbstractContextManager[Env]:
    """To look into: `env` if one is open already, and otherwise a new one, which is closed."""
    if env is None:
        return closing(make_env(spec))
    # Looking into a MiniGrid rearranges it.
    return nullcontext(copy.deepcopy(env) if hasattr(env.unwrapped, "gen_obs_grid") else env)


def env_maker(spec: EnvSpec, count: int = 1) -> Callable[[], Any]:
    """With every name looked up, so that a worker can call it with nothing registered."""
    wrappers = [_wrapper(entry) for entry in spec.wrappers]
    if spec.factory is not None:
        return partial(_make, spec.name, spec.factory, spec.factory, dict(spec.kwargs), wrappers)
    found = find_registration(spec.name)
    create = partial(_from_registration, spec.name, found, count)
    return partial(_make, spec.name, create, found.entry_point, dict(spec.kwargs), wrappers)


def _from_registration(env_id: str, found: Registration, count: int, /, **kwargs: Any) -> Any:
    if found.id not in gymnasium.registry:  # as in a new worker
        with suppress(UsageError):  # the parent's own script registered it
            find_registration(env_id)
        gymnasium.registry.setdefault(found.id, found)
    if str(found.entry_point).startswith("gymnasium.envs.mujoco") and find_spec("mujoco"):
        _warn_once_for_mujoco()
    if found.entry_point is None:
        return gymnasium.make_vec(found, count, **kwargs)
    # Batches reset before they step and check the data themselves, at far less cost.
    return gymnasium.make(replace(found, order_enforce=False, disable_env_checker=True), **kwargs)


def _warn_once_for_mujoco() -> None:
    """It would repeat a warning for each environment, and leave a log in the working folder."""
    import mujoco

    if mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(cache(partial(_LOG.warning, "MuJoCo: %s")))


def _make(
    name: str,
    create: Callable[..., Any],
    source: object,
    kwargs: Mapping[str, Any],
    wrappers: Sequence[partial[Any]],
) -> Env | VectorEnv[Any, Any, Any]:
    with explained(f"Cannot make {name}", source, kwargs):
        env = _checked(create(**kwargs), name)
    for wrapper in wrappers:
        with explained(f"Cannot apply {_name(wrapper.func)}", wrapper.func, wrapper.keywords):
            env = _checked(wrapper(env), _name(wrapper.func))
    return env


def _checked(env: object, maker: str) -> Env | VectorEnv[Any, Any, Any]:
    if not isinstance(env, gymnasium.Env | VectorEnv):
        raise UsageError(f"{maker} returned {type(env)}, not a gymnasium.Env or VectorEnv.")
    return env


def _wrapper(entry: WrapperSpec) -> partial[Any]:
    fields = dict(entry) if isinstance(entry, Mapping) else {"name": entry}
    wrapper, kwargs = fields.pop("name", None), fields.pop("kwargs", None) or {}
    if isinstance(wrapper, str) and (path := re.fullmatch(r"(.+)[.:](\w+)", wrapper)):
        wrapper = getattr(import_plugin(path[1]), path[2], None)
        if wrapper is None:
            raise UsageError(f"The module {path[1]} has no wrapper {path[2]!r}.")
    if fields or not callable(wrapper) or not isinstance(kwargs, Mapping):
        raise UsageError(
            f"Cannot read the wrapper {entry!r}. Give a dotted path, such as "
            "gymnasium.wrappers.FlattenObservation, or {name: a dotted path, kwargs: {...}}."
        )
    return partial(wrapper, **kwargs)


def _is_known(source: object) -> bool:
    module = source if isinstance(source, str) else getattr(source, "__module__", None) or ""
    return module.startswith(("gymnasium.", "minigrid.", "oppg."))


def _name(function: object) -> str:
    return getattr(function, "__name__", None) or _name(getattr(function, "func", type(function)))


@contextmanager
def explained(failure: str, source: object, kwargs: Mapping[str, Any]) -> Iterator[None]:
    """Turns what the settings caused into a message. A user's own bug keeps its traceback."""
    try:
        yield
    except OppgError:
        raise
    except Exception as error:
        cause = str(error).partition(" was raised from the environment creator")[0]
        if isinstance(error, gymnasium.error.DependencyNotInstalled):
            # Gymnasium's own advice for Box2D fails inside pip's isolated build.
            if (missing := getattr(error.__cause__, "name", None)) in ("Box2D", "mujoco"):
                cause = f"it needs {missing}, {how_to_install(missing, missing.lower())}"
            raise UsageError(f"{failure}: {cause}") from error
        if isinstance(error, ModuleNotFoundError):
            raise UsageError(f"{failure}: {cause}. Install that package.") from error
        if isinstance(error, TypeError) and "reset() got an unexpected keyword" in cause:
            raise UsageError(f"{failure}: {cause}. Define reset(*, seed, options).") from error
        if isinstance(error, TypeError) and _is_about_arguments(error, kwargs):
            raise UsageError(f"{failure}: {cause}. Check its kwargs.") from error
        if _is_known(source):
            settings = f" with {dict(kwargs)}" if kwargs else ""
            raise UsageError(f"{failure}{settings}: {type(error).__name__}: {cause}") from error
        raise


def _is_about_arguments(error: BaseException, kwargs: Mapping[str, Any]) -> bool:
    if any(f"argument {key!r}" in str(error) for key in kwargs):
        return True
    # A call that lacks an argument fails in the caller's frame, which is ours or Gymnasium's.
    trace = (error.__cause__ or error).__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    callers = (__name__, gymnasium.make.__module__)
    return trace is not None and trace.tb_frame.f_globals.get("__name__") in callers
