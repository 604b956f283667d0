"""Gives what nobody has set the default for the environment's kind of space, from kind/."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import ValidationError

from oppg.agents.runs.folder import flattened
from oppg.agents.settings import Settings
from oppg.conf.composition import Request, put
from oppg.conf.schema import PairConfig, validated

if TYPE_CHECKING:
    from oppg.envs.making import Spaces


class Settled(NamedTuple):
    values: dict[str, Any]
    spaces: Spaces | None = None  # if an environment was made, so that training need make no other


def checked[Schema: Settings](schema: type[Schema], request: Request) -> Schema:
    """Refuses what no kind makes valid, with no environment. The result may be any kind's."""
    options = (_fitted(schema, request, defaults) for defaults in request.by_kind.values())
    changed = (values for values in options if values is not request.values)
    return validated(schema, next(changed, request.values))


def settled(schema: type[PairConfig], request: Request) -> Settled:
    env = checked(schema, request).env
    if env.id is None or not any(request.by_kind.values()):
        return Settled(request.values)
    from oppg.envs.making import spaces_of

    spaces = spaces_of(env.spec())
    kind = _kind_of(spaces)
    defaults = dict(request.by_kind.get(kind, {}))
    if spaces.has_own_count:
        defaults.pop("rollout.num_envs", None)
    # The bonus would drown small rewards. And where a teacher acts, it is only a bias.
    if (kind == "grid" and spaces.has_own_rewards) or request.values.get("teacher"):
        defaults = {key: x for key, x in defaults.items() if not key.endswith("bonus.weight")}
    return Settled(_fitted(schema, request, defaults), spaces)


def _kind_of(spaces: Spaces) -> str:
    seen = {part.kind for part in spaces.observations.parts} - {"mask"}
    if "grid" in seen:
        return "grid"
    if spaces.actions.bounded:
        return "continuous"
    return "numbers" if seen == {"numbers"} else "plain"


def _fitted(
    schema: type[Settings], request: Request, defaults: Mapping[str, Any]
) -> dict[str, Any]:
    """With all of `defaults` that are neither set by the request nor in conflict with it."""
    values = request.values
    defaults = {key: value for key, value in defaults.items() if _is_free(key, request)}
    if together := _if_valid(schema, values, defaults):
        return together
    for key, value in defaults.items():
        values = _if_valid(schema, values, {key: value}) or values
    return values


def _is_free(key: str, request: Request) -> bool:
    """A schedule goes with its setting: whoever sets that decides whether it moves."""
    group, dot, _ = key.partition(".")
    if dot and not isinstance(request.values.get(group), dict):
        return False
    given = [*request.typed, *flattened({"schedule": request.values.get("schedule")})]
    taken = f"{key}.", f"{key.removeprefix('schedule.')}."
    return not any(f"{each}.".startswith(taken) for each in given)


def _if_valid(
    schema: type[Settings], values: dict[str, Any], changes: Mapping[str, Any]
) -> dict[str, Any] | None:
    groups = {key.partition(".")[0] for key in changes}
    changed = {key: _with_new_dicts(x) if key in groups else x for key, x in values.items()}
    for key, value in changes.items():
        put(changed, key, value)
    try:
        schema.model_validate(changed)
    except ValidationError:
        return None
    return changed


def _with_new_dicts(value: Any) -> Any:
    """Returns a copy in which a user's objects are still the same ones."""
    return {k: _with_new_dicts(x) for k, x in value.items()} if type(value) is dict else value
