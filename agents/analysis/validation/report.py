"""Asks both questions on each MDP, and gives the verdicts."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from oppg.agents.analysis.validation.direction import Direction, directions
from oppg.agents.analysis.validation.estimator import Look, as_trained, with_exact_critics
from oppg.agents.analysis.validation.intervals import Comparison
from oppg.agents.analysis.validation.probes import Problem
from oppg.agents.analysis.validation.settings import ValidationSettings
from oppg.agents.analysis.validation.subject import Subject
from oppg.agents.operators import Claim
from oppg.agents.operators.claims import claim_of
from oppg.agents.solvers.interface import Descent
from oppg.agents.training.wiring import Method

log = logging.getLogger(__name__)
_EXIT_STATUS = {"FAIL": 1, "UNDECIDED": 3}


class Findings(NamedTuple):
    name: str  # the MDP's
    looks: Sequence[Look]
    as_trained: Sequence[Comparison]
    directions: Sequence[Direction]


class Answer(NamedTuple):
    verdict: str
    reason: str


@dataclass(frozen=True)
class Report:
    names: tuple[str, str]  # the target's class and the projection's
    claim: Claim | None
    settings: ValidationSettings
    findings: Sequence[Findings]

    @property
    def estimator(self) -> Answer:
        """Question 1: PASS, FAIL, UNDECIDED, or BIASED where that is declared."""
        tolerance = f"{100 * self.settings.tolerance:g}%"
        failed, undecided = (
            ", ".join(each.name for each in self.findings if each.looks[-1].verdict == verdict)
            for verdict in ("fail", "undecided")
        )
        if failed and self.claim and self.claim.biased:
            return Answer("BIASED", f"as declared, the bias is above {tolerance} on {failed}")
        if failed:
            return Answer("FAIL", f"the bias is above {tolerance} on {failed}")
        if undecided:
            advice = "Raise max_steps or tolerance"
            return Answer("UNDECIDED", f"the sample is too small to tell on {undecided}. {advice}")
        return Answer("PASS", f"the bias is within {tolerance} on every MDP")

    @property
    def direction(self) -> Answer:
        """Question 2: PASS, FAIL, or UNDECLARED where the pair says nothing."""
        follows = not any(each.strays for found in self.findings for each in found.directions)
        fact = "it follows ∇J" if follows else "it does not follow ∇J"
        if self.claim is None:
            target, projection = self.names
            line = f"claims = {{{projection}: Claim(follows_gradient=True or False)}}"
            return Answer("UNDECLARED", f"{fact}. To hold it to a claim, give {target} `{line}`")
        if self.claim.follows_gradient == follows:
            return Answer("PASS", f"{fact}, as declared")
        return Answer("FAIL", f"{fact}, but declares that it does{' not' * follows}")

    @property
    def exit_status(self) -> int:
        """0, or 1 if the pair is not what it claims, or 3 if the sample cannot tell."""
        verdicts = self.estimator.verdict, self.direction.verdict
        return min((_EXIT_STATUS[each] for each in verdicts if each in _EXIT_STATUS), default=0)

    @property
    def passed(self) -> bool:
        return self.exit_status == 0

    def __str__(self) -> str:
        return "\n".join([*self._estimator_table(), "", *self._direction_table()])

    def _estimator_table(self) -> list[str]:
        columns = f"{'bias':>7} {'interval':>14} {'cosine':>7} {'variance':>8}"
        lines = [
            "1. Does the sampled gradient estimate the pair's exact gradient?",
            "   Bias and variance are relative to it. The chance of a false alarm is below "
            f"{100 * self.settings.false_alarm:g}%.",
            "",
            f"{'':14}{' z = π ':─^39}  {' z ≠ π ':─^39}",
            f"{'steps':>12}  {columns}  {columns}",
        ]
        for found in self.findings:
            lines.append(f"{found.name}: {found.looks[-1].verdict}")
            lines += [_row(f"{look.steps:,}", look.comparisons) for look in found.looks]
            lines.append(_row("as trained", found.as_trained))
        return [
            *lines,
            "",
            "   As trained, which never fails: training's critic, weights, centring, bonus and "
            "clip.",
            "   {}: {}.".format(*self.estimator),
        ]

    def _direction_table(self) -> list[str]:
        width = max(len(found.name) for found in self.findings)
        fixed = {True: "is a fixed point", False: "moves", None: "is not random: no verdict"}
        lines = [
            "2. Does that exact gradient follow ∇J at z = π?",
            "",
            f"{'':{width}}  policy  angle to ∇J  its best policy",
        ]
        for found in self.findings:
            for policy, angle, keeps_best in found.directions:
                shown = "∇J is 0" if angle is None else f"{math.degrees(angle):.4f}°"
                lines.append(f"{found.name:{width}}  {policy:6}  {shown:>11}  {fixed[keeps_best]}")
        return [*lines, "", "   {}: {}.".format(*self.direction)]


def validate(method: Method, settings: ValidationSettings, problems: Sequence[Problem]) -> Report:
    subjects = [Subject(problem, method, settings) for problem in problems]  # any refusal is here
    if type(method.solver) is not Descent:
        log.warning("Only the pair is validated: %s is not run.", type(method.solver).__name__)
    if unused := sorted(method.parts.keys() - subjects[0].method.parts.keys()):
        log.warning("Only the pair and its estimator are validated, without %s.", ", ".join(unused))
    findings = []
    for subject in subjects:
        log.info("Sampling %s…", subject.problem.name)
        looks = with_exact_critics(subject, settings.false_alarm / len(subjects))
        findings.append(
            Findings(subject.problem.name, looks, as_trained(subject), directions(subject))
        )
    names = type(method.target).__name__, type(method.projection).__name__
    return Report(names, claim_of(method.target, method.projection), settings, findings)


def _row(label: str, comparisons: Sequence[Comparison]) -> str:
    cells = []
    for each in comparisons:
        interval = "too few" if each.margin == math.inf else "{:.1%}–{:.1%}".format(*each.interval)
        cells.append(f"{each.bias:7.1%} {interval:>14} {each.cosine:7.4f} {each.variance:8.1e}")
    return "  ".join([f"{label:>12}", *cells])
