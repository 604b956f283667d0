"""The random generators that users' code may draw from, besides an environment's `np_random`."""

import hashlib
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from oppg.envs.replay import pack
from oppg.envs.spaces import Env, layers


def global_state() -> list[Any]:
    """Returns the state of `random`, NumPy and, if anything has imported it, torch and its GPUs."""
    of_torch = []
    if torch := sys.modules.get("torch"):
        of_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        of_torch = [state.numpy() for state in (torch.get_rng_state(), *of_gpus)]
    return [random.getstate(), np.random.get_state(legacy=False), of_torch]


def set_global_state(state: Sequence[Any]) -> None:
    """Takes what `global_state` gave, also with lists in place of its tuples and arrays."""
    (version, numbers, gauss), of_numpy, of_torch = state
    random.setstate((version, tuple(numbers), gauss))
    np.random.set_state(of_numpy)
    if of_torch and (torch := sys.modules.get("torch")):
        of_cpu, *of_gpus = (torch.tensor(each, dtype=torch.uint8) for each in of_torch)
        torch.set_rng_state(of_cpu)
        if of_gpus and torch.cuda.is_available():
            torch.cuda.set_rng_state_all(of_gpus[: torch.cuda.device_count()])


def seed_globals(entropy: Sequence[int]) -> None:
    # The key keeps these streams apart from those of the environments with the same seeds.
    seeds = np.random.SeedSequence([*map(int, entropy)], spawn_key=[1]).generate_state(3).tolist()
    _seed(*seeds)


def _seed(for_random: int, for_numpy: int, for_torch: int) -> None:
    random.seed(for_random)
    np.random.seed(for_numpy % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(for_torch % 2**64)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(for_torch % 2**64)


def global_digest() -> int:
    """A seed that follows from the global generators, without a draw from them."""
    return int.from_bytes(hashlib.sha256(pack(global_state()).tobytes()).digest())


@contextmanager
def forked_generators(seed: int | None = None) -> Iterator[None]:
    """Seeds the global generators for the block, if `seed` is given, and then puts them back."""
    state = global_state()
    if seed is not None:
        _seed(seed, seed, seed)
    try:
        yield
    finally:
        set_global_state(state)


@contextmanager
def keeping_generators(env: Env) -> Iterator[None]:
    """Puts back each generator that is an attribute of `env` or of one of its wrappers."""
    with ExitStack() as stack:
        for layer in layers(env):
            for name, value in vars(layer).items():
                if put_back := _restorer(value):
                    stack.callback(setattr, layer, name, value)
                    stack.callback(put_back)
        yield


def _restorer(value: Any) -> Callable[[], object] | None:
    state: Any
    torch = sys.modules.get("torch")
    if isinstance(value, np.random.Generator):
        state = value.bit_generator.state
        return lambda: setattr(value.bit_generator, "state", state)
    if type(value) is random.Random:
        state = value.getstate()
        return lambda: value.setstate(state)
    if isinstance(value, np.random.RandomState) or (torch and isinstance(value, torch.Generator)):
        state = value.get_state()
        return lambda: value.set_state(state)
    return None
