"""Question 1: does the sampled gradient estimate the pair's own exact gradient?"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from oppg.agents.analysis.validation.intervals import Comparison
from oppg.agents.analysis.validation.sampling import REPLICATES, Sampler, changed, learnt_critic
from oppg.agents.analysis.validation.subject import Subject

Verdict = Literal["pass", "fail", "undecided"]
POINTS = "z = π", "z ≠ π"
_LEAST_LOOKS = 3  # so that there is a trend to see
_PLAYS_AS_TRAINED = 2


class Look(NamedTuple):
    steps: int
    comparisons: Sequence[Comparison]  # for each of `POINTS`
    verdict: Verdict


def with_exact_critics(subject: Subject, false_alarm: float) -> list[Look]:
    """Doubles the sample until it tells. All intervals hold, but with chance `false_alarm`."""
    settings = subject.settings
    ideal = changed(
        settings, state_weighting="discounted", advantage={"centre": False}, update={"entropy": 0.0}
    )
    sampler = Sampler(subject, ideal, [subject.logits, subject.near], stream=1)
    play_steps = REPLICATES * settings.rollout.num_envs * subject.play_length
    most = math.ceil(settings.max_steps / play_steps)
    plays = [min(2**look, most) for look in range(math.ceil(math.log2(most)) + 1)]
    looks: list[Look] = []
    for count in plays:
        while sampler.steps < count * play_steps:
            sampler.play()
        found = sampler.compared(miss=false_alarm / (len(plays) * len(POINTS)))
        looks.append(Look(sampler.steps, found, _verdict(found, settings.tolerance)))
        if looks[-1].verdict != "undecided" and len(looks) >= _LEAST_LOOKS:
            break
    return looks


def as_trained(subject: Subject) -> list[Comparison]:
    """With a learnt critic, the settings' own state weights, centring and bonus, and the clip."""
    sampler = Sampler(subject, subject.settings, [subject.logits, subject.far], stream=2)
    if not subject.is_episodic:
        sampler.use_critic(learnt_critic(subject, sampler))
    for _ in range(_PLAYS_AS_TRAINED):
        sampler.play()
    return sampler.compared(miss=subject.settings.false_alarm)


def _verdict(comparisons: Sequence[Comparison], tolerance: float) -> Verdict:
    if any(each.interval[0] > tolerance for each in comparisons):
        return "fail"
    return "pass" if all(each.interval[1] <= tolerance for each in comparisons) else "undecided"
