"""Signals runs that are stuck in a step, each in its own manner, and prints their statuses."""

import ctypes
import json
import multiprocessing
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import gymnasium

import oppg
from oppg.agents.runs import checkpoints
from oppg.envs import watchdog
from oppg.errors import Interrupted
from tests.tiny_envs import Gamble

SIGNALS = dict.fromkeys(["python", "retrying", "worker", "async"], signal.SIGTERM)
SIGNALS["c"] = signal.SIGINT


def in_python():
    while True:
        pass


def in_c():
    lock = ctypes.create_string_buffer(128)
    for _ in range(2):
        ctypes.CDLL(None).pthread_mutex_lock(lock)


def retrying():
    while True:
        with suppress(BaseException):
            time.sleep(60)


class Stuck(Gamble):
    """Hangs in its 16th rollout, in a worker or in the process that trains."""

    def __init__(self, manner, folder, parent):
        self.manner, self.flag, self.steps = manner, Path(folder, "stuck"), 0
        self.hangs = (os.getpid() != parent) == (manner in ("worker", "async"))

    def step(self, action):
        self.steps += 1
        if self.hangs and self.steps == 15 * 8 + 3 and not self.flag.exists():
            self.flag.touch()
            {"c": in_c, "retrying": retrying}.get(self.manner, in_python)()
        return super().step(action)


def train(manner, folder, **more):
    def one():
        return Stuck(manner, folder, parent)

    def vector():
        return gymnasium.vector.AsyncVectorEnv([one, one], context="fork")

    parent = os.getpid()
    backend = "workers" if manner == "worker" else "auto"
    settings = {"rollout": {"num_envs": 2, "length": 8}, "evaluation": {"episodes": 0}}
    env = {"id": vector if manner == "async" else one, "backend": backend}
    return oppg.train(env, compile=False, update={"epochs": 1}, **settings, **more)


def train_until_stopped(manner, folder):
    try:
        train(manner, folder, out=folder / "run")
    except Interrupted as stop:
        sys.exit(128 + stop.signal_number)


def main(root):
    checkpoints._MOMENT, watchdog.PATIENCE = 1e9, 0.5  # every iteration counts as quick
    train("python", root, out=root / "first", total_steps=1)  # so that forks have nothing to load
    processes = {}
    for manner in SIGNALS:
        (root / manner).mkdir()
        processes[manner] = multiprocessing.get_context("fork").Process(
            target=train_until_stopped, args=(manner, root / manner)
        )
        processes[manner].start()
    for manner, process in processes.items():
        while not (root / manner / "stuck").exists() and process.is_alive():
            time.sleep(0.05)
        os.kill(process.pid, SIGNALS[manner])
    for process in processes.values():
        process.join(15)
        process.kill()
    print(json.dumps({manner: process.exitcode for manner, process in processes.items()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
