"""The independent random streams that one seed stands for."""

import numpy as np


class Streams:
    """No two seeds share a stream, as they would if environment i took `seed + i`."""

    def __init__(self, seed: int, held_out: bool = False) -> None:
        """`held_out` evaluates on episodes that no run, of any seed, has evaluated on."""
        self.seed = seed
        spawned = np.random.SeedSequence(seed).spawn(5)
        self._weights, self._learning, self._envs, self._trials, self._trial_envs = spawned
        if held_out:
            self._trials, self._trial_envs = self._trials.spawn(2)

    @property
    def weights_seed(self) -> int:
        """For the global generators, from which the first weights and users' parts draw."""
        return int(self._weights.generate_state(1)[0])

    def learning(self) -> np.random.Generator:
        return np.random.default_rng(self._learning)

    def training_envs(self, count: int) -> list[int]:
        return [int(seed) for seed in self._envs.generate_state(count)]

    def evaluation(self) -> np.random.Generator:
        return np.random.default_rng(self._trials)

    def evaluation_envs(self, count: int) -> list[int]:
        return [int(seed) for seed in self._trial_envs.generate_state(count)]
