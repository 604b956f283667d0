"""What --help and --show print."""

import json
import sys
from typing import Any, Literal, get_args, get_origin

import yaml

from oppg.agents.settings import Settings
from oppg.conf.composition import Composer
from oppg.conf.schema import PairConfig, fields_of, validated


def reference(schema: type[Settings], composer: Composer) -> str:
    lines = []
    if issubclass(schema, PairConfig):
        lines.append("choices:")
        for group in "agent", "target", "projection", "solver", "env", "kind":
            lines.append(f"  {group + '=':13}{', '.join(composer.options(group))}")
        lines.append(
            "  Their own settings follow their role: target.alpha, projection.clip, solver.kl.\n"
        )
    lines.append("settings, with their defaults before any kind's or preset's:")
    for key, field in fields_of(schema):
        if key not in ("target", "projection", "solver"):
            default = field.get_default(call_default_factory=True)
            shown = "…" if field.is_required() else json.dumps(default, separators=(",", ":"))
            is_choice = get_origin(field.annotation) is Literal
            notes = [field.description, " | ".join(get_args(field.annotation)) if is_choice else ""]
            setting = f"{key}={shown}".replace('"', "")
            lines.append(f"  {setting:31} {': '.join(filter(None, notes))}".rstrip())
    return "\n".join(lines) + "\n"


def settings(schema: type[Settings], values: dict[str, Any]) -> str:
    checked = validated(schema, values).model_dump()
    # Where the terminal would spell a letter out, YAML's own escapes keep the value.
    takes_unicode = (sys.stdout.encoding or "utf").lower().startswith("utf")
    return yaml.safe_dump(checked, sort_keys=False, allow_unicode=takes_unicode)
