"""Steps a compiled batch beside the plain one, which runs upstream's own code."""

from dataclasses import replace

import numpy as np
from numpy.testing import assert_array_equal

from oppg.envs.compiled import compiled_batch
from oppg.envs.making import make_batch


def random_actions(batch, random):
    """Any choice that the mask allows, or a number that is often out of bounds."""
    count, counts = len(batch.observations), batch.action_layout.counts
    if not counts:
        return random.normal(size=(count, 1))
    scores = random.random((count, counts[0]))
    if batch.observation_layout.masked:
        scores *= batch.observations[:, -counts[0] :]
    return scores.argmax(1)


def compare(spec, seeds, steps, policy=random_actions):
    """Requires every number to be equal, and gives the outcomes. `policy` sees the plain batch."""
    compiled = compiled_batch(spec, len(seeds))
    plain = make_batch(replace(spec, backend="gymnasium"), len(seeds))
    assert (compiled.backend, plain.backend) == ("compiled", "gymnasium")
    assert compiled.observation_layout == plain.observation_layout
    assert compiled.action_layout == plain.action_layout
    compiled.reset(seeds)
    plain.reset(seeds)
    random = np.random.default_rng(0)
    ours, theirs = compiled.allocate(steps), plain.allocate(steps)
    for row in range(steps):
        if not np.array_equal(compiled.observations, plain.observations):
            assert_array_equal(compiled.observations, plain.observations, f"before step {row}")
        actions = np.array(policy(plain, random), np.float32).reshape(-1, 1)
        compiled.step(actions, ours, row)
        plain.step(actions, theirs, row)
    for name, found, expected in zip(ours._fields, ours, theirs, strict=True):
        assert_array_equal(found, expected, name, strict=True)
    return ours
