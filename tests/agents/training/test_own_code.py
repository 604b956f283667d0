"""A user's code does in oppg what it does in plain PyTorch, and oppg leaves no trace in it."""

import collections
import copy
import itertools
import random
import threading
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn

from oppg.agents import operators as op
from oppg.agents.operators.pairs import needs_q_critic
from oppg.agents.operators.records import map_tensors
from oppg.agents.runs.saved_policy import read_policy
from oppg.agents.solvers.gradient import GradientStep
from oppg.agents.training import loop
from oppg.agents.training.settings import LearningSettings
from oppg.agents.training.wiring import Method, build_learner
from oppg.envs.generators import forked_generators, global_state, set_global_state
from oppg.envs.making import EnvSpec, make_batch
from oppg.envs.replay import pack
from oppg.errors import RunError, UsageError
from oppg.parts import ExtraLoss
from tests.agents.runs.test_resume import SMALL, assert_same_run, broken_and_resumed, rows
from tests.tiny_envs import ONLY_STATE, Aim, Gamble, OneState


def count_in(place):
    def count(self, x):
        holder = place(self)
        holder[0] = holder[0] + 1
        return float(holder[0]) / 4

    return count


def rebind_buffer(self, x):
    self.beta = self.beta * 0.9
    return self.beta


def clamp_through_data(self, x):
    self.weight.data = self.weight.data.clamp(max=0.999)
    return self.weight


def remember_input(self, x):
    before, self.last = self.last, x
    return before.mean()


# Each takes the operator and the minibatch's advantages, and gives a number for the loss.
HABITS = {
    "attribute": lambda self, x: setattr(self, "calls", self.calls + 1) or self.calls / 4,
    "dictionary": count_in(lambda self: self.table),
    "array": count_in(lambda self: self.array),
    "deque": lambda self, x: self.recent.append(x.max().item()) or sum(self.recent),
    "buffer in place": lambda self, x: self.beta.mul_(1.1).clone(),
    "rebound buffer": rebind_buffer,
    "parameter": clamp_through_data,
    "kept input": remember_input,
    "own generator": lambda self, x: self.rng.random(),
    "torch's draw": lambda self, x: torch.rand(()),
    "NumPy's draw": lambda self, x: np.random.rand(),
    "Python's draw": lambda self, x: random.random(),
    "writes to its input": lambda self, x: x.mul_(2).mean(),
    "branch": lambda self, x: 2.0 if x.mean() > x.median() else 0.5,
    "dropout": lambda self, x: self.dropout(x).mean(),
    "tensor of tensors": lambda self, x: torch.tensor([x.min(), x.std()]).sum(),
    "sparse": lambda self, x: torch.sparse.sum(x.to_sparse()) / len(x),
}
UNSTORABLE = {
    "namespace": count_in(lambda self: vars(self.namespace).setdefault("count", [0])),
    "iterator": lambda self, x: next(self.clock) / 4,
}


class Habitual(op.ProjectionLoss):
    """The ratio's gain, less the KL moved, each weighed by what its habits give."""

    power = 0.0

    def __init__(self, habits):
        super().__init__()
        self.habits, self.calls, self.table, self.array = tuple(habits), 0, {0: 0}, np.zeros(1)
        self.recent, self.rng = collections.deque(maxlen=3), np.random.default_rng(1)
        self.register_buffer("beta", torch.ones(()))
        self.weight, self.dropout, self.last = (
            nn.Parameter(torch.ones(())),
            nn.Dropout(),
            torch.ones(1),
        )
        if UNSTORABLE.keys() & habits:
            self.namespace, self.clock = SimpleNamespace(), itertools.count()
            self.lock = threading.Lock()

    def forward(self, improved, fitted):
        known = improved.evaluation
        factor = 1 + sum((HABITS | UNSTORABLE)[name](self, improved.score) for name in self.habits)
        gain = (known.log_rho(fitted).exp() * (improved.score - improved.baseline[:, None])).sum(-1)
        shaped = F.huber_loss(gain, torch.zeros_like(gain), reduction="none") + gain * gain.sgn()
        return op.Projection(factor * (known.policy.kl(fitted) - gain) + 0.01 * shaped)


@settings(max_examples=12)
@given(st.lists(st.sampled_from([*HABITS, *UNSTORABLE]), min_size=1, max_size=4), st.integers(1, 2))
@example([*HABITS, *UNSTORABLE], 1)
@example([*HABITS, *UNSTORABLE], 2)
def test_an_update_equals_one_written_by_hand(habits, seeds):
    """The reference has its own network, loop, clipping and torch's Adam, and the same batches."""
    chosen = LearningSettings(
        rollout={"num_envs": 2, "length": 8},
        network={"hidden": [8], "encoder": "flatten", "activation": "tanh"},
        update={"epochs": 2, "entropy": 0, "max_kl": None, "learning_rate": 0.01},
    )
    updates, method = [], Method(op.SoftmaxTarget(), Habitual(habits))
    with forked_generators(5), make_batch(EnvSpec("CartPole-v1"), 2 * seeds) as envs:
        learner = build_learner(method, chosen, envs, range(seeds))
        policy, fit = learner.agents[-1].policy, learner.policy_optimiser.fit
        network = copy.deepcopy(nn.Sequential(*policy.trunk.layers, policy.head))
        generators = learner.first_generators[-1]

        def noted(*given):
            updates.append(map_tensors(lambda x: x.clone(), given))
            return fit(*given)

        learner.policy_optimiser.fit = noted
        learner.reset()
        loop.train(learner, 48)
    assert learner.population.mode == "accelerated"

    projection = Habitual(habits)
    weights = [*network.parameters(), *projection.parameters()]
    optimiser = torch.optim.Adam(weights, 0.01, eps=1e-5)
    with forked_generators():
        set_global_state(generators)
        for minibatches, batch, improved in updates:
            for chosen_rows in minibatches[:, -1]:
                logits = network(batch.flat_observations[-1, chosen_rows])
                minibatch = improved.map(lambda x, some=chosen_rows: x[-1, some])
                optimiser.zero_grad()
                projection(minibatch, op.Categorical(logits.log_softmax(-1))).loss.mean().backward()
                nn.utils.clip_grad_norm_(weights, 0.5)
                optimiser.step()
    found = [*policy.parameters(), *learner.agents[-1].projection.parameters()]
    torch.testing.assert_close(found, weights, rtol=1e-3, atol=2e-4)
    assert network[-1].weight.abs().max() > 0.02  # it began below 0.01


def weights_of(run):
    return read_policy(run.path)[0]["policy.head.weight"]


def trained(train, projection, env="CartPole-v1", **changes):
    return train(env, target="softmax", projection=projection, **SMALL | changes)


@pytest.mark.parametrize("seeds", [None, 2])
def test_all_its_state_and_the_global_generators_survive_a_crash(train, tmp_path, caplog, seeds):
    own = {"target": "softmax", "projection": Habitual(HABITS), "seeds": seeds}
    whole, resumed = broken_and_resumed(train, tmp_path / "a", "CartPole-v1", None, **own)
    assert_same_run(*((run.seeds or [run])[-1].path for run in (whole, resumed)))
    assert "could not be restored" not in caplog.text


def test_a_resume_names_what_it_cannot_restore_and_takes_extra_state(train, tmp_path, caplog):
    class WithExtraState(Habitual):
        def get_extra_state(self):
            return dict(vars(self.namespace))

        def set_extra_state(self, state):
            vars(self.namespace).update(state)

    own = {"target": "softmax", "projection": WithExtraState(["namespace"])}
    whole, resumed = broken_and_resumed(train, tmp_path / "a", "CartPole-v1", None, **own)
    assert_same_run(whole.path, resumed.path)
    assert "WithExtraState.clock" in caplog.text and "WithExtraState.calls" not in caplog.text


def test_logging_and_evaluating_change_neither_its_state_nor_the_generators(train):
    watched = {"logging": {"every_steps": 1}, "evaluation": {"episodes": 1, "every_steps": 64}}
    runs = [
        trained(train, Habitual([*HABITS, *UNSTORABLE]), encoder=Noisy, **watching)
        for watching in (watched, {"logging": {"every_steps": 10**6}})
    ]
    assert np.array_equal(*map(weights_of, runs))
    assert [run.projection.calls for run in runs] == [10 * 4] * 2  # iterations × minibatches


def test_the_object_that_was_passed_is_left_as_it_was(train):
    projection = Habitual(["attribute", "array", "parameter", "rebound buffer", "iterator"])
    first, second = trained(train, projection), trained(train, projection)
    assert np.array_equal(weights_of(first), weights_of(second))
    assert (projection.calls, projection.array[0], projection.weight, projection.beta) == (
        0,
        0,
        1,
        1,
    )
    assert next(projection.clock) == 0 and projection.training
    assert (first.projection.calls, next(first.projection.clock)) == (40, 40)
    assert first.projection.weight != 1


def test_each_seed_of_a_study_has_its_own_copy_and_draws(train):
    habits = ["attribute", "torch's draw", "Python's draw"]
    study = trained(train, Habitual(habits), seeds=2)
    assert [run.projection.calls for run in study.seeds] == [40, 40]
    assert not np.allclose(*map(weights_of, study.seeds), atol=1e-4)
    alone = trained(train, Habitual(habits), seed=1)
    assert weights_of(alone) == pytest.approx(weights_of(study.seeds[1]), abs=1e-4)


@pytest.mark.parametrize(
    "kind", [op.ReverseKLProjection, type("Mine", (op.ReverseKLProjection,), {})]
)
def test_a_callback_reaches_the_object_whether_or_not_it_is_traceable(train, kind):
    projection = kind(clip=10.0)
    run = trained(train, projection, callback=lambda _: setattr(projection, "clip", 1e-9))
    clipped = [float(row["projection/clip_fraction_after"]) for row in rows(run.path)]
    assert clipped[0] == 0 and min(clipped[1:]) > 0.9 and projection.clip == 10


def test_the_global_generators_follow_the_seed_and_are_handed_back(train):
    class Drawing(OneState):
        def step(self, action):
            return ONLY_STATE, np.random.rand() + random.random() + torch.rand(()), True, False, {}

    returns = []
    for callers, seed in (1, 0), (2, 0), (1, 1):
        with forked_generators(callers):
            before = pack(global_state())
            returns.append(train(Drawing, seed=seed, **SMALL).summary["return_mean"])
            assert np.array_equal(pack(global_state()), before)
    assert returns[0] == returns[1] != returns[2]


class Cubed(op.ExponentialTarget):
    def forward(self, evaluation):
        improved = super().forward(evaluation)
        return improved.replace(score=improved.advantage**3, baseline=0 * improved.baseline)


def test_a_subclass_that_overrides_forward_inherits_no_promise():
    class Mixin:
        def forward(self, improved, fitted): ...

    class Mixed(Mixin, op.KLProjection): ...

    class Renamed(op.KLProjection): ...

    class Base(op.ProjectionLoss):  # with no forward of its own to be true of
        power = 0.0

    class Derived(Base):
        def forward(self, improved, fitted): ...

    assert needs_q_critic(Cubed(), op.ReverseKLProjection()) and not Cubed.takes_episodes
    assert [kind().power for kind in (Mixed, Renamed, Derived)] == [None, 1, 0]
    assert [kind().least_at_target for kind in (Mixed, Renamed)] == [False, True]


def test_a_curved_subclass_is_given_q_at_every_action_and_no_noisy_return(train):
    class Noting(Cubed):
        def forward(self, evaluation):
            self.actions = evaluation.q.shape[-1]
            return super().forward(evaluation)

    assert train(Gamble, target=Noting(), projection="reverse_kl", **SMALL).target.actions == 2


class Derived(op.ExponentialTarget):
    def __init__(self, beta=1.0, width=1.0):
        super().__init__(beta)
        self.width, self.inverse_width = width, 1 / width


class Inverted(op.ExponentialTarget):
    def __init__(self, beta=1.0):
        super().__init__(1 / beta)


@pytest.mark.parametrize(
    ("target", "name"), [(Derived(), "width"), ({"_target_": f"{__name__}.Inverted"}, "beta")]
)
def test_a_schedule_that_would_have_no_effect_is_refused(train, target, name):
    with pytest.raises(UsageError, match="would have no effect"):
        train(Gamble, target=target, projection="kl", schedule={f"target.{name}": 2}, **SMALL)
    run = train(Gamble, target=Derived(), projection="kl", schedule={"target.beta": 2}, **SMALL)
    assert run.target.beta == pytest.approx(1.9)


def test_a_target_may_change_its_temperature_at_no_cost(train):
    class Cooling(op.ExponentialTarget):
        linear_power = 0.0

        def forward(self, evaluation):
            self.beta *= 1.5
            return super().forward(evaluation)

    runs = [
        train(
            Gamble,
            target=Cooling(),
            projection="reverse_kl",
            **SMALL | {"total_steps": 1280},
            compile=x,
        )
        for x in (True, False)
    ]
    assert weights_of(runs[0]) == pytest.approx(weights_of(runs[1]), abs=1e-4)


def test_a_function_given_to_a_shipped_target_runs_at_every_call(train):
    calls = []
    target = op.TransformedTarget(lambda q: calls.append(len(q)) or q.sqrt())
    train(Gamble, target=target, projection="kl", **SMALL)
    assert calls.count(64) == 2 * 10  # on Q and on V, in each iteration


class Noisy(nn.Module):
    def __init__(self, shapes):
        super().__init__()
        self.calls = 0

    def forward(self, parts):
        self.calls += 1
        return parts["observation"].add_(0.01 * torch.randn(1) + 1e-4 * self.calls)


class Regularised(nn.Module):
    def __init__(self, shapes):
        super().__init__()
        self.first, self.dropout = nn.Linear(4, 32), nn.Dropout(0.2)
        self.learnt, self.frozen = nn.BatchNorm1d(32), nn.BatchNorm1d(32).eval()

    def forward(self, parts):
        return self.dropout(self.frozen(self.learnt(self.first(parts["observation"]))))


@pytest.mark.parametrize("training_mode", [None, False])
def test_modules_are_in_training_mode_only_while_they_are_fitted(train, training_mode):
    run = train(
        "CartPole-v1",
        encoder=Regularised,
        **SMALL | {"update": {"epochs": 2, "training_mode": training_mode}},
    )
    arrays = read_policy(run.path)[0]
    counts = [
        arrays[f"policy.trunk.encoder.custom.{x}.num_batches_tracked"] for x in ("learnt", "frozen")
    ]
    assert counts == [0 if training_mode is False else 10 * 4, 0]


def test_dropout_is_no_move_to_the_kl_guard(train):
    class Dropping(Regularised):
        def forward(self, parts):
            return self.dropout(self.first(parts["observation"]).tanh())

    # The guard is far below what dropout alone would show.
    run = train("CartPole-v1", encoder=Dropping, update={"max_kl": 0.01}, total_steps=30_000)
    assert run.summary["return_mean"] > 150


def test_an_encoder_cannot_change_the_stored_observations(train):
    def halving(halve):
        class Halving(Noisy):
            def forward(self, parts):
                return halve(parts["observation"], 2)

        return weights_of(train("CartPole-v1", encoder=Halving, **SMALL))

    assert np.array_equal(halving(torch.Tensor.div), halving(torch.Tensor.div_))


def test_an_encoder_that_is_handed_out_again_is_copied_for_each_seed(train):
    pretrained = Regularised({})
    before = copy.deepcopy(pretrained.state_dict())
    study = train("CartPole-v1", encoder=lambda shapes: pretrained, seeds=2, **SMALL)
    torch.testing.assert_close(pretrained.state_dict(), before)
    first, second = (
        read_policy(run.path)[0]["policy.trunk.encoder.custom.first.weight"] for run in study.seeds
    )
    assert not np.allclose(first, second) and np.allclose(first, before["first.weight"], atol=0.1)


def test_a_parameter_that_is_unfrozen_later_is_not_silently_left_out(train):
    projection = Habitual(["parameter"]).requires_grad_(False)
    with pytest.raises(RunError, match="began frozen"):
        trained(train, projection, callback=lambda _: projection.requires_grad_() and None)


def test_its_own_exception_arrives_once_and_whole(train):
    class Failing(Habitual):
        def forward(self, improved, fitted):
            if self.training:
                calls.append(1)
                raise KeyError("mine")
            return super().forward(improved, fitted)

    calls = []
    with pytest.raises(KeyError, match="mine"):
        trained(train, Failing([]))
    assert calls == [1]


def test_softmax_with_reverse_kl_runs_on_retrace_with_continuous_actions(train):
    pair = {"target": "softmax", "projection": "reverse_kl", "critic": {"learner": "retrace"}}
    assert train(Aim, total_steps=20_000, **pair).summary["return_mean"] > -5.7  # −5 is the best


@pytest.mark.parametrize(
    "sizes",
    [
        {"network": {"hidden": [200_000, 200_000]}},
        {"rollout": {"num_envs": 40, "length": 128}},
    ],
)
def test_what_would_not_fit_in_memory_is_refused_first(train, monkeypatch, sizes):
    class Camera(OneState):
        observation_space = gymnasium.spaces.Box(0, 255, (96, 96, 3), np.uint8)

        def reset(self, *, seed=None, options=None):
            return np.zeros((96, 96, 3), np.uint8), {}

    monkeypatch.setattr("oppg.agents.runs.resources.memory_limit", lambda: 3e9)
    with pytest.raises(UsageError, match="this machine has 3 GB"):
        train(Camera, **sizes)


class Closing(ExtraLoss):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(16, 1)
        self.predict = lambda features: self.layer(features)
        self.average = [copy.deepcopy(self.layer)]  # in a list, so that it is not trained

    def forward(self, batch, fitted):
        return (self.predict(batch.features) - self.average[0](batch.features) - 1).square().mean()

    def end_iteration(self, report):
        self.average[0].bias.data += 0.1


def test_a_copy_takes_along_its_closures_and_a_resume_its_unregistered_modules(train, tmp_path):
    loss = Closing()
    own = {"losses": {"mine": loss}, "seeds": 2}
    whole, resumed = broken_and_resumed(train, tmp_path / "a", "CartPole-v1", **own)
    assert_same_run(whole.seeds[1].path, resumed.seeds[1].path)
    assert whole.seeds[1].parts["losses.mine"].layer.bias > loss.layer.bias + 0.01


def test_a_layer_that_is_made_or_replaced_later_is_not_lost_silently(train, tmp_path, caplog):
    class Growing(ExtraLoss):
        def __init__(self, name):
            super().__init__()
            self.name, self.layer = name, nn.Linear(1, 1)

        def forward(self, batch, fitted):
            return 0.0

        def end_iteration(self, report):
            setattr(self, self.name, nn.Linear(1, 1))

    broken_and_resumed(train, tmp_path / "a", Gamble, losses={"mine": Growing("snapshot")})
    assert "losses.mine.snapshot could not be restored" in caplog.text
    with pytest.raises(RunError, match="has replaced a parameter"):
        train(Gamble, losses={"mine": Growing("layer")}, **SMALL)


def test_an_optimiser_as_people_write_it_equals_torchs(train):
    class Mine(torch.optim.Optimizer):
        def __init__(self, weights, lr):
            super().__init__([{"params": weights, "lr": 100 * lr}], {})

        def step(self):
            for weight in self.param_groups[0]["params"]:
                weight.data = weight.data - self.param_groups[0]["lr"] * weight.grad

    updates = {"optimiser": Mine}, {"optimiser": "torch.optim.SGD", "learning_rate": 0.1}
    mine, theirs = (weights_of(train("CartPole-v1", **SMALL | {"update": x})) for x in updates)
    assert mine == pytest.approx(theirs, abs=1e-4) and abs(mine).max() > 0.02


def test_a_natural_gradient_is_taken_in_evaluation_mode(train):
    runs = [
        train(
            "CartPole-v1",
            "trpo",
            encoder=Regularised,
            **SMALL | {"total_steps": 64, "update": {"training_mode": mode}},
        )
        for mode in (True, False)
    ]
    assert np.array_equal(*map(weights_of, runs))


def test_a_callback_reaches_a_solver_and_a_numpy_setting(train):
    def changed(part, name, **own):
        callbacks = None, lambda _: setattr(part, name, getattr(part, name) * 3)
        return not np.allclose(
            *(weights_of(train(Gamble, callback=x, **own, **SMALL)) for x in callbacks)
        )

    solver, target = GradientStep(size=1e-3), op.ExponentialTarget(np.float64(1e-3))
    assert changed(solver, "size", solver=solver) and solver.size == 1e-3
    assert changed(target, "beta", target=target, projection="kl")


def test_a_traceable_parts_numbers_may_differ_between_seeds(train):
    class Weighted(ExtraLoss):
        traceable = True

        def build_for(self, setup):
            self.weight = 10 * random.random()

        def forward(self, batch, fitted):
            return self.weight * fitted.log_probs[:, 0]

    own = {"losses": {"mine": Weighted}, "seeds": 2, **SMALL}
    fast, plain = (
        weights_of(train("CartPole-v1", compile=x, **own).seeds[1]) for x in (True, False)
    )
    assert fast == pytest.approx(plain, abs=1e-5)
