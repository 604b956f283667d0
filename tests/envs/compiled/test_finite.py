import pytest

from oppg.envs.making import EnvSpec
from tests.envs.compiled.differential import compare


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        ("oppg/Chain-v0", {}),
        ("oppg/FourRooms-v0", {"max_episode_steps": -1}),
        ("oppg/RandomMDP-v0", {"states": 300, "outcomes": 5, "seed": 2}),
        ("FrozenLake-v1", {}),
        ("FrozenLake-v1", {"desc": ["SFG", "HSF"], "success_rate": 0.6}),
        ("CliffWalking-v1", {}),
        ("CliffWalkingSlippery-v1", {"max_episode_steps": 50}),
        ("Taxi-v4", {"is_rainy": True}),
    ],
)
def test_equals_upstream(name, kwargs):
    outcomes = compare(EnvSpec(name, kwargs=kwargs), range(8), 1000)
    assert len(set(outcomes.rewards.ravel())) > 1


@pytest.mark.parametrize("masks", [True, False])
def test_taxi_equals_upstream_with_and_without_its_mask(masks):
    outcomes = compare(EnvSpec("Taxi-v4", masks=masks), range(8), 1500)
    assert outcomes.next_observations.shape[-1] == (7 if masks else 1)
    assert (outcomes.rewards == (20 if masks else -10)).any()  # a delivery, or a forbidden move
    assert outcomes.truncated.any()


def test_a_drawn_grid_equals_upstream(tmp_path):
    (path := tmp_path / "grid.txt").write_text("#####\n#S.G#\n#...#\n#####\n")
    assert compare(EnvSpec("oppg/Grid-v0", kwargs={"path": path}), range(4), 200).terminated.any()


def test_an_action_outside_the_table_is_refused():
    with pytest.raises(ValueError, match="outside the action space"):
        compare(EnvSpec("oppg/Chain-v0"), [0], 1, lambda *_: [2])
