"""Sound pairs pass, and each planted fault is caught by the question that should see it."""

import itertools

import pytest
import torch

from oppg.agents import operators as op
from oppg.agents.analysis.validation.direction import directions
from oppg.agents.analysis.validation.estimator import with_exact_critics
from oppg.agents.analysis.validation.probes import PROBES, Problem
from oppg.agents.analysis.validation.report import validate
from oppg.agents.analysis.validation.sampling import Sampler
from oppg.agents.analysis.validation.settings import ValidationSettings
from oppg.agents.analysis.validation.subject import Subject
from oppg.agents.estimators.gae import GAE
from oppg.agents.networks.policy import Policy
from oppg.agents.operators.claims import claim_of
from oppg.agents.training import loop
from oppg.agents.training.agent import Agent
from oppg.agents.training.wiring import Method
from oppg.envs.finite.environment import FiniteEnv
from oppg.envs.finite.model import FiniteModel
from oppg.envs.making import EnvSpec
from oppg.errors import UsageError

TIME_LIMIT, DISCOUNT, LUCK = PROBES
FOUR_ROOMS = Problem("four rooms", EnvSpec("oppg/FourRooms-v0"), 0.99)
ALPHA = Method(op.PolynomialTarget(0.25), op.AlphaProjection(0.25))
AGENTS = {
    "op_reinforce": Method(op.PolynomialTarget(), op.KLProjection()),
    "alpha": ALPHA,
    "ppo": Method(op.SoftmaxTarget(), op.ReverseKLProjection(0.2)),
    "mpo": Method(op.ExponentialTarget(2.0), op.KLProjection()),
}


def last_look(method, problem, **changes):
    settings = ValidationSettings(**{"max_steps": 131_072, **changes})
    return with_exact_critics(Subject(problem, method, settings), settings.false_alarm)[-1]


def bandit(*arms):
    return Problem(
        "bandit", EnvSpec(factory=lambda: FiniteEnv(FiniteModel.from_table([arms], [1]))), 0.5
    )


@pytest.mark.parametrize("problem", PROBES, ids=lambda problem: problem.name)
@pytest.mark.parametrize("agent", ["op_reinforce", "alpha", "ppo"])  # mpo: test_validate.py
def test_each_agent_is_unbiased_on_each_probe(agent, problem):
    assert last_look(AGENTS[agent], problem, max_steps=1_000_000).verdict == "pass"


def planted(monkeypatch, before=lambda batch: batch, after=lambda batch: batch):
    sound = GAE.estimate
    monkeypatch.setattr(GAE, "estimate", lambda self, batch: after(sound(self, before(batch))))


def test_a_dropped_discount_is_caught(monkeypatch):
    planted(monkeypatch, after=lambda batch: batch.replace(state_weight=batch.state_weight**0))
    look = last_look(ALPHA, DISCOUNT)
    assert look.verdict == "fail"
    assert look.comparisons[0].cosine < 0.95  # no mere change of size


def test_truncation_taken_for_termination_is_caught(monkeypatch):
    planted(monkeypatch, before=lambda batch: batch.replace(terminated=batch.ended))
    assert last_look(ALPHA, TIME_LIMIT).verdict == "fail"


def test_a_baseline_that_depends_on_the_action_is_caught(monkeypatch):
    planted(monkeypatch, after=lambda x: x.replace(advantages=x.advantages - x.actions[:, 0]))
    assert last_look(AGENTS["ppo"], TIME_LIMIT).verdict == "fail"


class LuckSeeker(op.ExponentialTarget):
    linear_power = 1.0  # untrue, so it is given noisy returns in place of a Q critic


def test_a_noisy_return_inside_exp_is_caught():
    assert last_look(Method(LuckSeeker(2.0), op.KLProjection()), LUCK).verdict == "fail"


def test_a_bias_that_is_declared_is_measured_and_does_not_fail():
    class Declared(LuckSeeker):
        claims = {op.KLProjection: op.Claim(follows_gradient=False, biased=True)}  # noqa: RUF012

    settings = ValidationSettings(max_steps=1)
    report = validate(Method(Declared(2.0), op.KLProjection()), settings, [LUCK])
    assert (report.estimator.verdict, report.passed) == ("BIASED", True)


class AsPrinted(op.PolynomialTarget):
    """Weighs states by d · Z."""

    claims = {op.AlphaProjection: op.Claim(follows_gradient=True)}  # noqa: RUF012
    linear_power = None

    def forward(self, evaluation):
        weight = evaluation.state_weight * evaluation.v ** (1 / self.alpha)
        return super().forward(evaluation).replace(state_weight=weight, normaliser_power=1.0)


def test_the_weight_d_times_z_is_caught_by_the_second_question_alone():
    method = Method(AsPrinted(0.5), op.AlphaProjection(0.5))
    report = validate(method, ValidationSettings(max_steps=131_072), [TIME_LIMIT])
    assert (report.estimator.verdict, report.direction.verdict) == ("PASS", "FAIL")
    assert report.exit_status == 1
    assert report.findings[0].directions[0].keeps_best is False


def test_wrong_action_noise_is_caught(monkeypatch):
    sound = Policy.noise
    monkeypatch.setattr(Policy, "noise", lambda *args: 0.7 * sound(*args))
    assert last_look(ALPHA, TIME_LIMIT).verdict == "fail"


def test_an_ignored_mask_is_caught(monkeypatch):
    monkeypatch.setattr(Policy, "outputs", lambda self, features, _: self.head(features))
    assert last_look(ALPHA, DISCOUNT).verdict == "fail"


def test_a_fault_that_vanishes_at_the_current_policy_is_caught_away_from_it():
    class WithoutRho(op.ReverseKLProjection):
        power = 0.0

        def forward(self, improved, fitted):
            evaluation = improved.evaluation
            if evaluation.q.shape[-1] > 1:
                return super().forward(improved, fitted)
            gain = (evaluation.log_rho(fitted) * improved.advantage).sum(-1)
            return op.Projection(-improved.weight * gain)

    here, away = last_look(Method(op.SoftmaxTarget(), WithoutRho()), TIME_LIMIT).comparisons
    assert here.interval[1] < 0.1 < away.interval[0]


def test_an_operators_learnt_state_is_held_fixed():
    class Warming(op.ExponentialTarget):
        def __init__(self):
            super().__init__()
            self.register_buffer("temperature", torch.tensor(0.5))

        def forward(self, evaluation):
            self.temperature.mul_(2)
            return super().forward(evaluation).replace(temperature=self.temperature.clone())

    assert last_look(Method(Warming(), op.KLProjection()), LUCK).verdict == "pass"


def test_too_small_a_sample_does_not_pass():
    report = validate(ALPHA, ValidationSettings(max_steps=1, tolerance=0.02), [LUCK])
    assert (report.estimator.verdict, report.exit_status) == ("UNDECIDED", 3)
    assert "too small to tell" in str(report)


def test_a_prize_too_rare_to_be_seen_raises_no_false_alarm():
    lottery = [(1e-9, 0, 1e9, True), (1 - 1e-9, 0, 0.0, True)]
    look = last_look(AGENTS["ppo"], bandit([(1.0, 0, 0.5, True)], lottery))
    assert look.comparisons[0].cosine < 0 and look.comparisons[0].variance < 1e-3
    assert look.verdict == "undecided"


def test_an_environment_with_nothing_to_learn_is_refused():
    with pytest.raises(UsageError, match="no action is better"):
        last_look(ALPHA, bandit([(1.0, 0, 1.0, True)], [(1.0, 0, 1.0, True)]))


def test_the_floor_is_below_every_sampled_q():
    least = []
    for problem in PROBES:
        subject = Subject(problem, ALPHA, ValidationSettings())
        sampler = Sampler(subject, subject.settings, [], stream=0)
        for rollout in sampler.rollouts():
            batch = loop.estimate(sampler._learner, rollout)
            improved, _ = sampler._learner.population.run(Agent.improve, batch)
            least.append(improved.evaluation.q.min().item())
    assert min(least) > 0


def test_every_shipped_pair_claims_what_is_true():
    targets = [
        op.PolynomialTarget(1.0),
        op.PolynomialTarget(0.5),
        op.ExponentialTarget(2.0),
        op.SoftmaxTarget(),
        op.SoftmaxTarget(2.0),
        op.GreedyTarget(),
    ]
    projections = [
        op.KLProjection(),
        op.AlphaProjection(0.5),
        op.RenyiProjection(0.5),
        op.ReverseKLProjection(0.2),
    ]
    for pair in itertools.product(targets, projections):
        found = directions(Subject(TIME_LIMIT, Method(*pair), ValidationSettings()))
        assert claim_of(*pair).follows_gradient != any(each.strays for each in found), pair


def test_in_four_rooms_alpha_keeps_the_best_shared_policy_and_mpo_does_not():
    for agent, keeps in ("alpha", True), ("mpo", False):
        shared, _ = directions(Subject(FOUR_ROOMS, AGENTS[agent], ValidationSettings()))
        assert shared.keeps_best is keeps
