"""Runs of other content are kept apart, and the same content is always the same run."""

import argparse
import collections
import dataclasses
import enum
import functools
import itertools
import json
import logging
import os
import re
import subprocess
import sys
import threading
import weakref
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from omegaconf import OmegaConf

import oppg
from oppg.agents.analysis.report.finding import find_runs
from oppg.agents.analysis.report.grouping import grouped
from oppg.conf.contents import watched
from oppg.conf.identity import identity_of
from oppg.errors import UsageError
from oppg.scripts.main import main
from tests.stored.parts import Penalty
from tests.tiny_envs import Gamble

TINY = {"rollout": {"num_envs": 2, "length": 8}, "total_steps": 16, "compile": False}


def parts(value):
    found = identity_of({"x": value})
    return json.loads(json.dumps(found.arguments | found.others))


def closure(value):
    return lambda: value


def script(text, x):
    names = {"__name__": "a_script"}
    exec(text.replace("X", str(x)), names)
    return names["make"]


def spike(x, module=np):
    numbers = module.zeros(5000)
    numbers[2500] = x
    return numbers


def operator(change):
    def make(x):
        change(module := Penalty(), x)
        return module

    return make


def chain(x):
    return functools.reduce(lambda inner, _: SimpleNamespace(next=inner), range(3000), x)


class Slotted:
    __slots__ = ("_size",)

    def __init__(self, size):
        self._size = size


@dataclasses.dataclass(frozen=True)
class Wall:
    place: int


Colour = enum.Enum("Colour", ["RED", "BLUE"])
SCRIPTS = [
    "make = lambda: X",
    "def make(g=X): return g",
    "def make(*, g=X): return g",
    "G = X\ndef make(): return [G for _ in 'a']",
    "def helper(): return X\ndef make(): return helper()",
    "import functools\n@functools.cache\ndef helper(): return X\ndef make(): return helper()",
    "class make:\n size = X",
    "class Base:\n def step(self): return X\nclass make(Base): pass",
    "class make:\n @property\n def size(self): return X",
    "class Task:\n @classmethod\n def new(cls): return X\nmake = Task.new",
    "settings = {'g': X}\ndef make(): return settings['g']",
    "settings = {'g': X}\ndef make(): return settings.get('g')",
]
MAKERS = [
    *(functools.partial(script, text) for text in SCRIPTS),
    closure,
    spike,
    chain,
    Slotted,
    lambda x: spike(x, torch).bfloat16(),
    lambda x: spike(x, torch).to_sparse(),
    lambda x: np.array([None, x]),
    lambda x: closure([0] * 500 + [x]),
    lambda x: closure({(0, 1): x}),
    lambda x: closure({Wall(x), Wall(7)}),
    lambda x: closure("text" * 50 + str(x)),
    lambda x: closure(Colour(x)),
    lambda x: closure(re.compile("a" * x)),
    lambda x: closure(range(x)),
    lambda x: closure(OmegaConf.create({"size": x})),
    lambda x: closure([torch.tanh, torch.relu][x - 1]),
    lambda x: closure(np.random.default_rng(x)),
    lambda x: closure(gymnasium.spaces.Box(0, x, (3,))),
    lambda x: closure(SimpleNamespace(lock=threading.Lock(), size=x)),
    lambda x: functools.partial(gymnasium.make, "Pendulum-v1", g=x),
    lambda x: [{"aux": Slotted(x)}],
    operator(lambda module, x: setattr(module, "_hidden", x)),
    operator(lambda module, x: module.register_buffer("scale", spike(x, torch))),
    operator(lambda module, x: setattr(module, "scale", torch.nn.Parameter(spike(x, torch)))),
    operator(lambda module, x: setattr(module, "inner", torch.nn.Dropout(x / 4))),
]


@pytest.mark.parametrize("make", MAKERS)
def test_content_and_nothing_else_tells_objects_apart(make):
    assert parts(make(1)) == parts(make(1)) != parts(make(2))


def test_lambdas_on_one_line_differ():
    makers = [lambda: 1, lambda: 2, lambda: lambda: 1, lambda: 1]
    first, second, third, fourth = map(parts, makers)
    assert first == fourth != second != third != first


def test_what_differs_in_every_process_does_not_count(tmp_path):
    def make(number):
        with (tmp_path / str(number)).open("w") as file:
            handles = file, threading.Event(), logging.getLogger(str(number)), os.environ
        arguments = argparse.Namespace(size=3, out=number)
        fresh = np.random.default_rng(), object(), (x for x in "a"), float("nan")
        (space := gymnasium.spaces.Box(0, 1)).seed(number)
        hydra = OmegaConf.create({"env": {"size": 3}, "out": number})
        return lambda part=hydra.env: (handles, fresh, space, arguments.size, hydra.env.size)

    assert parts(make(1)) == parts(make(2))


def test_a_captured_secret_is_not_stored():
    api_key, address = "hunter2", "db://me:hunter2@host"
    assert "hunter2" not in str(parts(lambda: (api_key, address)))


def test_a_description_keeps_no_object_alive():
    simulator = Gamble()
    with watched(closure(simulator)):
        simulator.steps = 1
    reference = weakref.ref(simulator)
    del simulator
    assert reference() is None


def maker(gravity):
    return lambda: gymnasium.make("Pendulum-v1", g=gravity)


def with_map(walls):
    return Gamble()


@pytest.mark.parametrize(
    ("make", "message", "label"),
    [
        (maker, "env.id.gravity is 1, not 2", "gravity=2"),
        (lambda x: {"id": with_map, "kwargs": {"walls": [0, int, str][x]}}, "int, not str", "=str"),
        (
            lambda x: {"id": with_map, "kwargs": {"walls": spike(x)}},
            "walls",
            "walls[]=float64[5000]",
        ),
    ],
)
def test_other_content_is_refused_and_reported_apart(train, tmp_path, make, message, label):
    run = train(make(1), **TINY)
    for where in {"out": run.path}, {"out": None, "resume": run.path}:
        with pytest.raises(UsageError, match=message):
            train(make(2), **TINY | where)
    train(make(1), seed=1, **TINY), train(make(2), **TINY)
    entries = grouped(find_runs(tmp_path))
    assert [entry.run.status for entry in entries] == ["finished"] * 3
    assert entries[0].task == entries[1].task != entries[2].task
    assert label in entries[2].task


def test_operators_that_differ_in_private_are_two_methods(train, tmp_path):
    for hidden in 1, 2:
        projection = Penalty()
        projection._hidden = hidden
        train(Gamble, target="softmax", projection=projection, **TINY)
    methods = [entry.method for entry in grouped(find_runs(tmp_path))]
    assert methods == [f"SoftmaxTarget-Penalty projection._hidden={x}" for x in (1, 2)]


def test_a_run_without_an_identity_is_compared_by_name(train, tmp_path):
    old = train(maker(1), **TINY)
    (old.path / "identity.json").unlink()
    assert train(maker(2), out=old.path, **TINY).summary == old.summary
    train(maker(2), seed=1, **TINY)
    assert len({entry.task for entry in grouped(find_runs(tmp_path))}) == 1


def test_exact_does_not_skip_an_operator_that_was_edited(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(tmp_path)
    command = ["exact", "env.id=FrozenLake-v1", "iterations=1", f"out={tmp_path / 'a'}"]
    for size, status in (1, 0), (1, 0), (20, 2):
        sys.modules.pop("mine", None)
        (tmp_path / "mine.py").write_text(
            "from oppg.agents.operators import PolynomialTarget\n"
            f"class Mine(PolynomialTarget):\n    size = {size}\n"
        )
        assert main([*command, "target._target_=mine.Mine"]) == status
    assert "target.size has changed" in capsys.readouterr().err


def test_a_captured_seed_does_not_part_a_task(train, tmp_path):
    for seed in 0, 1:
        train(lambda seed=seed: Gamble(), seed=seed, **TINY)
    assert len({entry.task for entry in grouped(find_runs(tmp_path))}) == 1


def test_state_that_training_changes_is_no_other_content(train, tmp_path, caplog):
    calls, counts, clock, seen = [], collections.Counter(), itertools.count(), np.zeros(2)
    simulator, steps, last, given = SimpleNamespace(size=1), 0, None, {"made": []}

    class Busy(Gamble):
        opened = 0

        def __init__(self, log):
            Busy.opened += 1
            log["made"].append(1)
            self.size = vars(simulator)["size"]

        def step(self, action):
            nonlocal steps, last
            steps, last, simulator.time = steps + 1, self, next(clock)
            calls.append(self)
            counts[int(action)] += 1
            seen[action] += 1
            return super().step(action)

    env = {"id": Busy, "kwargs": {"log": given}}
    with pytest.raises(ZeroDivisionError):
        train(env, out=tmp_path / "a", callback=lambda _: 1 / 0, **TINY)
    for total in 16, 32, 32:
        run = train(env, out=tmp_path / "a", **TINY | {"total_steps": total})
    assert run.summary["steps"] == 32 and "changed" not in caplog.text
    simulator.size = 2
    with pytest.raises(UsageError, match="size is 1, not 2"):
        train(env, out=tmp_path / "a", **TINY)


TASK = """
import gymnasium
from tests.tiny_envs import Gamble
LIMIT = 20
class Task(Gamble):
    steps = 0
    def step(self, action):
        Task.steps += 1
        assert Task.steps < LIMIT
        return super().step(action)
gymnasium.register("Edited-v0", Task)
"""


def test_named_code_that_was_edited_goes_on_only_with_resume(train, tmp_path, monkeypatch, caplog):
    def save(text):
        sys.modules.pop("edited", None), gymnasium.registry.pop("Edited-v0", None)
        (tmp_path / "edited.py").write_text(text)

    monkeypatch.syspath_prepend(tmp_path)
    settings = TINY | {"out": tmp_path / "a", "total_steps": 32, "checkpoint": {"every_steps": 1}}
    save(TASK)
    for _ in range(2):
        with pytest.raises(AssertionError):
            train("edited:Edited-v0", **settings)
    save(TASK.replace("20", "2000"))
    with pytest.raises(UsageError, match=r"step\.LIMIT has changed.*resume="):
        train("edited:Edited-v0", **settings)
    assert oppg.train(resume=tmp_path / "a").summary["steps"] == 32
    assert caplog.text.count("LIMIT has changed") == 1
    assert train("edited:Edited-v0", **settings).summary["steps"] == 32


SCRIPT = '''
import dataclasses, enum, json
from oppg.conf.identity import identity_of
NAMES = {"north", "south", "east", "west"}
class Way(enum.Enum):
    UP = 1
@dataclasses.dataclass
class Task:
    """A task."""
    size: int = 3
    def step(self, way):
        """Moves."""
        return way in {"a", "b", "c"} or [way, NAMES, Way.UP]
found = identity_of({"env": lambda table=dict.fromkeys(NAMES): Task()})
print(json.dumps(found.arguments | found.others))
'''


def test_a_script_is_the_same_when_moved_reworded_and_run_again(tmp_path):
    reworded = "# A comment.\n\n" + SCRIPT.replace("Moves", "Walks").replace("way, N", "way,\n N")
    found = []
    for seed, text in enumerate([SCRIPT, reworded]):
        (file := tmp_path / f"script_{seed}.py").write_text(text)
        variables = os.environ | {"PYTHONHASHSEED": str(seed)}
        found.append(json.loads(subprocess.check_output([sys.executable, file], env=variables)))
    assert found[0] == found[1] and "env.Task.step.code" in found[0]


class Typed(Gamble):
    def __init__(self, shape, scale, file):
        assert (shape, type(scale), file) == ((1, (2, 3)), np.float32, Path("maze"))


gymnasium.register("Typed-v0", Typed)


@pytest.mark.parametrize(
    "env",
    [
        {"id": "Pendulum-v1", "kwargs": {"g": np.float32(9.7)}},
        {
            "id": "Typed-v0",
            "kwargs": {"shape": (1, (2, 3)), "scale": np.float32("nan"), "file": Path("maze")},
        },
    ],
)
def test_tuples_and_numpy_scalars_come_back_as_they_were_given(train, env):
    run, whole = train(env, **TINY), train(env, **TINY | {"total_steps": 32})
    oppg.train(resume=run.path, total_steps=32)
    assert len({(each.path / "policy.safetensors").read_bytes() for each in (run, whole)}) == 1
