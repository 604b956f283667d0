"""The base classes and records with which to replace any part of training.

The operators are in `oppg.agents.operators`.
"""

from oppg.agents.collectors.collector import Collector, EpisodeCollector
from oppg.agents.estimators.estimator import Estimator
from oppg.agents.estimators.gae import GAE
from oppg.agents.estimators.returns import discounted_sums, td_errors
from oppg.agents.estimators.rewards import IntrinsicReward
from oppg.agents.experience import Batch, Experience
from oppg.agents.networks.actions import ActionDistribution
from oppg.agents.networks.critics import ValueHead
from oppg.agents.networks.moments import RunningMoments
from oppg.agents.networks.trunk import Network
from oppg.agents.part import Part, Report, Setup, Spaces
from oppg.agents.training.agent import ExtraLoss
from oppg.envs.making import EnvSpec, make_batch

__all__ = [
    "GAE",
    "ActionDistribution",
    "Batch",
    "Collector",
    "EnvSpec",
    "EpisodeCollector",
    "Estimator",
    "Experience",
    "ExtraLoss",
    "IntrinsicReward",
    "Network",
    "Part",
    "Report",
    "RunningMoments",
    "Setup",
    "Spaces",
    "ValueHead",
    "discounted_sums",
    "make_batch",
    "td_errors",
]
