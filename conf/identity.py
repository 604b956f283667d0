"""A run's identity: the content of the code and objects that its settings name or hold."""

import json
import logging
import re
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from oppg.agents.runs.folder import RunFolder
from oppg.agents.settings import Settings
from oppg.conf.arguments import imported
from oppg.conf.contents import SCALARS, Contents, Name, Node
from oppg.conf.sources import digest, is_library
from oppg.envs.registry import find_registration
from oppg.errors import UsageError

log = logging.getLogger(__name__)
# What lies deeper, or has more members, is kept as one digest.
_DEEPEST, _WIDEST = 5, 64
_TRANSPARENT = "tuple", "list", "dict", "numpy.ndarray", "torch.Tensor", "functools.partial"
_SECRET = re.compile(r"key|token|secret|pass|pw|auth|credential|://", re.IGNORECASE)


@dataclass
class Identity:
    """Each part is a number, a short text or a digest, under a dotted path from its setting."""

    arguments: dict[str, Any] = field(default_factory=dict)  # what the objects were made with
    others: dict[str, Any] = field(default_factory=dict)  # code, globals, weights and so on
    types: list[tuple[list[Name], str]] = field(default_factory=list)  # of what YAML makes plain
    is_resumed: bool = False
    _told: set[str] = field(default_factory=set)  # as each seed's folder is checked

    def strict(self) -> Identity:
        """Returns the same for a command that has no `resume=` to vouch for an edit."""
        return Identity(self.arguments | self.others)

    def to_json(self) -> bytes:
        parts = {"arguments": self.arguments, "others": self.others, "types": self.types}
        return json.dumps(parts, indent=1).encode() + b"\n"

    def check(self, folder: RunFolder, stored: Mapping[str, Any]) -> None:
        """Refuses a folder of other content. `resume=` vouches for all but the arguments."""
        old, new = stored["arguments"] | stored["others"], self.arguments | self.others
        changed = [key for key in new | old if old.get(key, ...) != new.get(key, ...)]
        changed.sort(key=lambda key: not (key in old and key in new))
        firm = [key for key in changed if key in stored["arguments"] and key in self.arguments]
        absent = [key for key in stored["arguments"] if key not in new and _is_root(key, old)]
        if absent and self.is_resumed:
            raise UsageError(
                f"This run was given its {absent[0]} as a Python object. Pass it again."
            )
        said = "; ".join(
            f"{key} has changed"
            if "#" in f"{old.get(key, '#')}{new.get(key, '#')}"
            else f"{key} is {old[key]}, not {new[key]}"
            for key in (firm or changed)[:3]
        )
        if firm:
            raise UsageError(
                f"{folder.path} holds another run: its {said}. Choose another out, or delete that "
                f"folder. If that makes no difference, delete its {folder.identity_file.name}."
            )
        if changed and not self.is_resumed:
            raise UsageError(
                f"{folder.path} holds another run: its {said}. Choose another out, or delete that "
                f"folder. To go on with that run all the same, give resume={folder.path} for out."
            )
        if changed and said not in self._told:
            self._told.add(said)
            log.warning("Since %s was started, its %s. It goes on with that.", folder.path, said)


def identity_of(settings: Mapping[str, Any], contents: Contents | None = None) -> Identity:
    """`contents` has the objects as they were before an environment was first made from them."""
    identity, contents = Identity(), contents or Contents()
    for path, value in _leaves(settings, []):
        key = ".".join(map(str, path))
        if type(value) is tuple or isinstance(value, PurePath):
            identity.types.append((path, "tuple" if type(value) is tuple else "path"))
        elif isinstance(value, np.number | np.bool_) and type(value.item()) in SCALARS:
            identity.types.append((path, value.dtype.name))
        elif isinstance(value, str):
            if (code := _named_code(path, value)) is not None:
                parts = _parts(Contents(as_written=True).of(code), key.removesuffix("._target_"))
                identity.others |= {place: text for place, text, _ in [*parts][1:]}
        elif type(value) not in SCALARS:
            for place, text, is_argument in _parts(contents.of(value), key):
                (identity.arguments if is_argument else identity.others)[place] = text
    return identity


def stored_settings(folder: RunFolder) -> dict[str, Any]:
    """Returns a run's settings, with its tuples, paths and NumPy scalars as they were given."""
    values = folder.config()
    for path, kind in (folder.identity() or {"types": []})["types"]:
        with suppress(LookupError, TypeError, ValueError):  # config.yaml may have been edited
            holder: Any = reduce(lambda inner, name: inner[name], path[:-1], values)
            convert: Any = {"tuple": tuple, "path": Path}.get(kind) or np.dtype(kind).type
            holder[path[-1]] = convert(holder[path[-1]])
    return values


def _leaves(value: Any, path: list[Name]) -> Iterator[tuple[list[Name], Any]]:
    """Also yields each tuple, after its items."""
    if isinstance(value, Settings):
        value = dict(value)
    if isinstance(value, Mapping) and all(type(key) in (str, int) for key in value):
        for key, item in value.items():
            yield from _leaves(item, [*path, key])
    elif type(value) in (list, tuple):
        for place, item in enumerate(value):
            yield from _leaves(item, [*path, place])
        if type(value) is tuple:
            yield path, value
    else:
        yield path, value


def _named_code(path: list[Name], name: str) -> Any:
    """Returns the user's class or function that a setting names, if it does."""
    with suppress(UsageError):  # whatever uses the name says so better
        if path == ["env", "id"]:
            found = find_registration(name)
            maker = found.entry_point or found.vector_entry_point
            if isinstance(maker, str):
                if _is_installed(maker):
                    return None
                maker = imported(maker, "env.id")
            return None if is_library(getattr(maker, "__module__", None)) else maker
        module = re.fullmatch(r"([\w.]+)[.:]\w+", name)
        if not module or len(path) == 1 or "kwargs" in path or _is_installed(name):
            return None
        if module[1] in sys.modules or "wrappers" in path or path[-1] == "_target_":
            return imported(name, "")
    return None


def _is_installed(name: str) -> bool:
    package = re.split("[.:]", name)[0]
    return package in sys.modules and is_library(package)


def _is_root(key: str, parts: Mapping[str, Any]) -> bool:
    return not any(key.startswith(f"{other}.") for other in parts)


def _parts(root: Node, key: str) -> Iterator[tuple[str, Any, bool]]:
    """Yields each part's place and text, and whether it is an argument. The nearest come first."""
    firsts: dict[tuple[int, str], str] = {}
    folded: dict[str, list[str]] = {}
    is_firm: dict[str, bool] = {}
    pending: deque[tuple[Node, str, int, bool, str | None]] = deque([(root, key, 0, True, None)])
    while pending:
        node, place, depth, is_argument, fold = pending.popleft()
        text, members = _shown(node, place, is_argument and not fold), node.members
        if node.is_foreign and _holds_a_handle(node):
            members = {}
        elif node.address and members:
            first = firsts.setdefault((node.address, text), place)
            if first is not place:
                text, members = f"{text}{digest(first)}", {}
        if fold:
            folded[fold].append(f"{place}={text!r}")
        elif members and (depth >= _DEEPEST or len(members) > _WIDEST or node.is_foreign):
            fold, folded[place], is_firm[place] = place, [text], is_argument
        elif "" not in members or not depth:
            yield place, text, is_argument
        for name in sorted(members, key=repr):
            inner = f"{place}.{name}" if name != "" else place + "[]" * (not depth)
            # The attributes of an object further in may be a simulator's state.
            is_open = not depth or node.text in _TRANSPARENT or "code" in members
            passes = is_argument and is_open and name not in node.incidental
            pending.append(
                (members[name], digest(inner) if fold else inner, depth + 1, passes, fold)
            )
    for place, texts in folded.items():
        yield place, texts[0] + digest("\n".join(texts)), is_firm[place]


def _shown(node: Node, place: str, is_argument: bool) -> Any:
    """A run's folder is shared, so text is kept only where it is short and hardly a secret."""
    text = node.text
    if node.is_scalar and type(text) is str:
        is_plain = is_argument and len(text) <= 24 and not _SECRET.search(f"{place} {text}")
        return text if is_plain else digest(text)
    if isinstance(text, int) and text.bit_length() > 64:
        return digest(hex(text))
    return "nan" if text != text else str(text) if isinstance(text, str) else text


def _holds_a_handle(root: Node) -> bool:
    """A library's object that holds a file or a lock is a handle too, as a logger or a client."""
    seen, pending = {root}, [root]
    for node in pending:
        if node.is_handle:
            return True
        if node.is_foreign or node.text in _TRANSPARENT:
            pending += (fresh := {*node.members.values()} - seen)
            seen |= fresh
    return False
