import gymnasium


class Reporting(gymnasium.Wrapper):
    def step(self, action):
        *step, _ = super().step(action)
        return *step, {"cost": 1.0} | ({"fell": 1.0} if step[2] else {})


def test_only_an_info_key_that_never_comes_is_warned_of_and_once(train, caplog):
    train(
        lambda: Reporting(gymnasium.make("CartPole-v1")),
        rollout={"num_envs": 2, "length": 4, "info": ["cost", "fell", "cots"]},
        total_steps=240,
        compile=False,
    )
    [warning] = [message for message in caplog.messages if "info[" in message]
    assert "info['cots']" in warning
