import itertools

from oppg.envs.finite.choices import every_result


def test_a_shuffle_gives_each_order_once():
    def shuffled(choices):
        choices.shuffle(items := [0, 1, 2])
        return tuple(items)

    assert sorted(every_result(shuffled)) == [(1 / 6, o) for o in itertools.permutations(range(3))]


def test_a_choice_that_depends_on_another():
    found = list(every_result(lambda choices: choices.choice("ab"[: choices.integers(1, 3)])))
    assert found == [(0.5, "a"), (0.25, "a"), (0.25, "b")]
