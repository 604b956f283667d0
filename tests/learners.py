"""Builds the parts of a run directly, for tests that drive single steps of an iteration."""

from oppg.agents.population import Population
from oppg.agents.training.wiring import build_learner
from oppg.conf.composition import Composer
from oppg.conf.planning import plan
from oppg.conf.schema import TrainConfig, validated
from oppg.envs.making import make_batch


def learner_from(arguments, device="cpu"):
    """A plain learner, from the words of a command line."""
    request = Composer(TrainConfig, "train").compose(arguments.split())
    planned = plan(validated(TrainConfig, request.values))
    seeds = range(planned.settings.seeds or 1)
    envs = make_batch(planned.env, planned.settings.rollout.num_envs * len(seeds))
    return build_learner(planned.method, planned.settings, envs, seeds, Population, device)
