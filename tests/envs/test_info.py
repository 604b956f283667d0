from functools import partial

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers.vector import DictInfoToList

from oppg.envs.making import EnvSpec, make_batch
from oppg.errors import RunError, UsageError
from tests.envs.toys import Walk


class Costly(Walk):
    """A step costs its time, but the second says nothing. Only seed 1 gives `rare`."""

    def reset(self, *, seed=None, options=None):
        self.is_rare = seed == 1
        return super().reset(seed=seed)[0], {"cost": 99.0, "never": 1.0}

    def step(self, action):
        *result, info = super().step(action)
        info |= {"rare": True} if self.is_rare else {}
        return *result, info | ({} if info["time"] == 2 else {"cost": float(info["time"])})


def vector(wrapper, mode):
    members = [partial(Costly, 3, reuse=False)] * 2
    return EnvSpec(factory=lambda: wrapper(SyncVectorEnv(members, autoreset_mode=mode)))


def played(batch, steps):
    batch.reset([0, 1])
    outcomes = batch.allocate(steps)
    outcomes.info[:] = -1
    for row in range(steps):
        batch.step(np.ones((2, 1), np.float32), outcomes, row)
    return outcomes.info


@pytest.mark.parametrize(
    "spec",
    [
        *(EnvSpec(factory=partial(Costly, 3), backend=name) for name in ("gymnasium", "workers")),
        *(vector(kind, mode) for kind in (VectorWrapper, DictInfoToList) for mode in AutoresetMode),
    ],
)
def test_each_steps_own_info_is_collected(spec):
    with make_batch(spec, 2, info_keys=("cost", "never", "rare")) as batch:
        info = played(batch, 6)
        costs = [1, 0, 3, 1, 0, 3] if batch.restarting is None else [1, 0, 3, 0, 1, 0]
        assert (info.dtype, info.shape) == (np.float32, (6, 2, 3))
        assert info[..., 0].T.tolist() == [costs, costs]
        assert info[:3, :, 1:].tolist() == [[[0, 0], [0, 1]]] * 3
        assert batch.unseen_info_keys() == ["never"]


def test_a_value_that_is_no_number_is_named():
    with pytest.raises(RunError, match=r"step 1: info\['note'\] is 'text', not a finite number"):
        played(make_batch(EnvSpec(factory=Walk), 2, info_keys=["note"]), 1)


def test_backends_without_info_are_passed_over_or_refuse():
    assert make_batch(EnvSpec("FrozenLake-v1"), 1, info_keys=["prob"]).backend == "gymnasium"
    for backend in "compiled", "envpool":
        with pytest.raises(UsageError, match=r"gives no info, and info\['prob'\]"):
            make_batch(EnvSpec("FrozenLake-v1", backend=backend), 1, info_keys=["prob"])
