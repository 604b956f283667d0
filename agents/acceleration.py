"""The one door to the accelerator."""

import logging
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial

from oppg.agents.population import Population
from oppg.errors import RunError

log = logging.getLogger(__name__)
type MakePopulation = Callable[..., Population]


def population_for(compile: bool | str, second_thread: Executor | None = None) -> MakePopulation:
    """Returns the class of population that the setting `compile` asks for."""
    if compile is False:
        return Population
    try:
        from oppg.agents.accelerate.population import AcceleratedPopulation
    except Exception as error:  # it leans on torch's internals, and on numba
        if compile is True:
            raise RunError(f"compile=true, but the accelerator cannot start: {error!r}") from error
        log.warning("Running as plain PyTorch, as the accelerator cannot start: %r", error)
        return Population
    return partial(AcceleratedPopulation, second_thread=second_thread, is_required=compile is True)
