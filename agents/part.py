"""The base class of every replaceable part, and the rules for a part that a user wrote."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

if TYPE_CHECKING:
    from oppg.agents.experience import Batch
    from oppg.agents.networks.critics import Critic
    from oppg.agents.networks.policy import Policy
    from oppg.agents.operators import Distribution, ImprovementTarget
    from oppg.agents.training.settings import LearningSettings
    from oppg.envs.actions import ActionLayout
    from oppg.envs.observations import ObservationLayout

# The layers of torch that oppg's own networks are made of.
_LAYERS = nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.Linear, nn.Conv2d, nn.Flatten
_ACTIVATIONS = nn.Tanh, nn.ReLU, nn.ELU, nn.SiLU


@dataclass(frozen=True)
class Spaces:
    """The environment's spaces, and the number of `features` that a part will be given."""

    observations: ObservationLayout
    actions: ActionLayout
    features: int = 0


@dataclass(frozen=True, kw_only=True)
class Setup(Spaces):
    """What a part outside the networks may ask of the run. `features` are the policy's."""

    settings: LearningSettings  # a number that has a schedule is a tensor, changed in place
    policy: Policy
    target: ImprovementTarget
    needs_q: bool  # whether the operators or the solver need Q at several actions of a state
    make_critic: Callable[[bool], Critic]  # as the settings describe it; given True, with Q


@dataclass(frozen=True)
class Report:
    """What one iteration did, for one seed."""

    steps: int  # of the environments, so far
    metrics: Mapping[str, float]  # the episodes' logged numbers, such as return_mean
    batch: Batch  # the last that was learnt from; its `policy` is the one before the update
    fitted: Distribution  # the policy after the update, at the batch's observations


class Part(nn.Module):
    """A component of an agent that is built for each seed, checkpointed, logged and scheduled.

    A user's part runs as plain PyTorch. A class may set `traceable = True` in its own body, which
    promises that its methods only do tensor operations on their inputs, parameters and buffers,
    and lets the accelerator record them.
    """

    info_keys: tuple[str, ...] = ()  # the numbers in each step's `info` that it reads

    def build_for(self, setup: Any) -> None:
        """Makes whatever depends on the run. Networks get `Spaces`, and other parts a `Setup`."""

    def end_iteration(self, report: Report) -> Mapping[str, float | Tensor] | None:
        """Runs after each update, and may return numbers to log."""
        return None


def is_ours(module: nn.Module) -> bool:
    """Tells whether calling a module runs only oppg's code, its children aside."""
    kind, own = type(module), vars(module)
    is_altered = own["_forward_hooks"] or own["_forward_pre_hooks"] or "forward" in own
    is_shipped = kind in _LAYERS + _ACTIVATIONS or kind.__module__.startswith("oppg.")
    return is_shipped and not (is_altered or own.get("_calls_user_code"))


def is_traceable(module: nn.Module) -> bool:
    """Tells whether a module's own class promises pure tensor code. oppg's do unless they say."""
    return bool(vars(type(module)).get("traceable", is_ours(module)))


def user_modules(module: nn.Module, path: str = "") -> Iterator[tuple[str, nn.Module]]:
    """Yields the outermost modules that hold a user's code, with their dotted paths."""
    if not is_ours(module):
        yield path, module
        return
    for name, child in module.named_children():
        yield from user_modules(child, f"{path}.{name}" if path else name)


def enter_eval_mode(module: nn.Module) -> None:
    """Puts a new module in evaluation mode, and notes which submodules its author had left so."""
    for each in module.modules():
        vars(each).setdefault("_stays_in_eval", not each.training)
    module.eval()


def set_training(module: nn.Module, training: bool) -> None:
    """Sets a module's mode, except in the submodules that `enter_eval_mode` noted."""
    module.train(training)
    for each in module.modules() if training else ():
        if vars(each).get("_stays_in_eval"):
            each.eval()
