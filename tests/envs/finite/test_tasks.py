from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from oppg.envs.finite.environment import FiniteEnv
from oppg.envs.finite.model import FiniteModel
from oppg.envs.finite.tasks import chain, drawn_grid, random_mdp
from oppg.envs.registry import register_ours
from oppg.errors import UsageError

DRAWING = "S.#\n#.G\n"


@pytest.mark.parametrize("name", ["FourRooms", "Chain", "RandomMDP"])
def test_registered_environments_follow_the_api(name):
    register_ours()
    env = gymnasium.make(f"oppg/{name}-v0")
    assert env.spec.max_episode_steps
    check_env(env.unwrapped, skip_render_check=True)


def test_outcomes_come_with_their_probabilities_from_one_draw_each():
    outcomes = [(0.2, 0, 1.0, False), (0.0, 0, 9.0, False), (0.8, 0, 2.0, False)]
    table = [[[(1.0, 0, 0.0, False)], outcomes]] * 3
    env = FiniteEnv(FiniteModel.from_table(table, [0.3, 0, 0.7], time_limit=1))
    env.reset(seed=3)
    for first, second in np.random.default_rng(3).random(401)[1:].reshape(-1, 2):
        assert env.reset()[0] == (0 if first < 0.3 else 2)
        assert env.step(1)[:4] == (0, 1.0 if second < 0.2 else 2.0, False, True)


def test_uniform_policy_earns_the_known_average_on_the_chain():
    model = chain().model
    moves = np.zeros((5, 5))
    np.add.at(moves, (model.pair // 2, model.next_state), model.probability / 2)
    stationary = np.linalg.matrix_power(moves, 50)[0]
    assert stationary[model.pair // 2] @ (model.probability * model.reward) / 2 == pytest.approx(
        1.3125
    )


def test_random_mdp_follows_its_seed():
    first, again, other = (random_mdp(seed=seed).model.reward.tolist() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    "saved", [DRAWING, "\ufeffS.#\r\n#.G", "\n  s.#  \n  #.g\t\n\n", "S.#\r#.G\r"]
)
def test_drawn_grid_as_users_save_it(tmp_path, saved):
    (tmp_path / "grid.txt").write_bytes(saved.encode())
    model = drawn_grid(tmp_path / "grid.txt").model
    assert model.start.tolist() == [1, 0, 0, 0]
    assert model.next_state.reshape(4, 4)[:3].tolist() == [[0, 0, 0, 1], [2, 0, 1, 1], [2, 2, 1, 3]]
    assert model.reward.nonzero()[0].tolist() == [11]
    assert model.terminated[:12].nonzero()[0].tolist() == [11]


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (b"S.#\n#xG", "'x' on line 2"),
        (b"S. G", "' ' on line 1"),
        (b"S.#\n\n#G", "2 cells on line 3"),
        (b"S..", "no G"),
        (b"", "no S"),
        (DRAWING.encode("utf-16"), "not UTF-8"),
        (None, "Cannot read"),
    ],
)
def test_bad_grid_is_refused(tmp_path, saved, message):
    if saved is not None:
        (tmp_path / "grid.txt").write_bytes(saved)
    with pytest.raises(UsageError, match=message):
        drawn_grid(tmp_path / "grid.txt")


@pytest.mark.parametrize(
    ("field", "change", "message"),
    [
        ("start", 0.1, "start probabilities"),
        ("probability", 0.1, "each state and action"),
        ("next_state", 1, "next states"),
        ("reward", np.nan, "finite rewards"),
    ],
)
def test_bad_model_is_refused(field, change, message):
    model = chain().model
    with pytest.raises(UsageError, match=message):
        replace(model, **{field: getattr(model, field) + change})
