"""The random generators that an environment may draw from besides its `np_random`."""

import hashlib
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oppg.envs.replay import pack, unpack
from oppg.envs.spaces import Env, layers


def global_state() -> NDArray[np.uint8]:
    """Of `random`, NumPy and, if anything has imported it, torch."""
    state: dict[str, Any] = {"random": random.getstate(), "numpy": np.random.get_state(False)}
    if torch := sys.modules.get("torch"):
        state["torch"] = torch.get_rng_state().numpy().tobytes().hex()
    return pack(state)


def set_global_state(packed: NDArray[np.uint8]) -> None:
    state = unpack(packed)
    version, numbers, gauss = state["random"]
    random.setstate((version, tuple(numbers), gauss))
    np.random.set_state(state["numpy"])
    if "torch" in state and (torch := sys.modules.get("torch")):
        torch.set_rng_state(torch.frombuffer(bytearray.fromhex(state["torch"]), dtype=torch.uint8))


def seed_globals(entropy: Sequence[int]) -> None:
    # The key keeps these streams apart from those of the environments with the same seeds.
    seeds = np.random.SeedSequence([*map(int, entropy)], spawn_key=[1]).generate_state(3).tolist()
    random.seed(seeds[0])
    np.random.seed(seeds[1])
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seeds[2])


def global_digest() -> int:
    """A seed that follows from the global generators, without a draw from them."""
    return int.from_bytes(hashlib.sha256(global_state().tobytes()).digest())


@contextmanager
def keeping_globals() -> Iterator[None]:
    state = global_state()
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
