import logging
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import oppg
from oppg.agents.networks.architecture import Architecture
from oppg.agents.networks.policy import Policy
from oppg.agents.runs.export import to_onnx
from oppg.agents.runs.saved_policy import write_policy
from oppg.agents.state import save_module
from oppg.envs.making import EnvSpec, make_env
from oppg.envs.missions import mission_tokens
from oppg.envs.spaces import action_layout, layouts, observation_layout
from oppg.scripts.main import main

pytest.importorskip("onnxscript")
onnx = pytest.importorskip("onnx")

EVERY_OBSERVATION = spaces.Dict(
    numbers=spaces.Box(-50, 90, (2, 3), np.float64),
    scalar=spaces.Box(0, 1, ()),
    last=spaces.Box(0, 255, (10, 10, 3), np.uint8),
    first=spaces.Box(0, 255, (1, 6, 6), np.uint8),
    nested=spaces.Tuple([spaces.Discrete(4, start=-2), spaces.MultiDiscrete([2, 5], start=[1, 0])]),
    flags=spaces.MultiBinary(3),
)
EVERY_ACTION = spaces.Dict(
    choice=spaces.Discrete(3, start=5),
    several=spaces.MultiDiscrete([2, 3]),
    flags=spaces.MultiBinary(2),
    bounded=spaces.Box(np.float32([-3, 10]), np.float32([1, 20])),
    free=spaces.Box(-np.inf, np.inf, (1, 2), np.float64),
    whole=spaces.Box(0, 9, (), np.int32),
)


@pytest.fixture(autouse=True)
def without_torchs_trace(monkeypatch):
    """pytest's log capture switches it on, which makes an export several times slower."""
    monkeypatch.setattr("torch._logging._internal.trace_log", logging.Logger("unheard"))


def saved(folder, observations, actions, encoder=None, **architecture):
    """With weights and normalisers that make every input matter."""
    torch.manual_seed(0)
    policy = Policy(observations, actions, Architecture(hidden=(32,), **architecture), encoder)
    with torch.no_grad():
        policy.head.weight.normal_(0, 0.5)
        policy.trunk.encoder.observe(40 * torch.rand(9, observations.size))
    arrays = {}
    write_policy(
        folder / "policy.safetensors", policy, (arrays, save_module(policy, "agent.policy", arrays))
    )
    return oppg.load(folder, encoder)


def session_of(content):
    """In onnxruntime, or on a Python that lacks it in ONNX's reference implementation."""
    graph = onnx.load_from_string(content).graph
    if find_spec("onnxruntime"):
        return graph, import_module("onnxruntime").InferenceSession(content)
    return graph, import_module("onnx.reference").ReferenceEvaluator(content)


def run_onnx(session, feeds):
    graph, runtime = session
    dtype = onnx.helper.tensor_dtype_to_np_dtype
    typed = {
        x.name: np.array(feeds[x.name], dtype(x.type.tensor_type.elem_type)) for x in graph.input
    }
    return dict(zip([x.name for x in graph.output], runtime.run(None, typed), strict=True))


def test_every_space_with_masks_and_a_memory(tmp_path):
    actions = action_layout(EVERY_ACTION)
    policy = saved(
        tmp_path, observation_layout(EVERY_OBSERVATION, actions.counts), actions, memory=4
    )
    (tmp_path / "config.yaml").write_text("network: {encoder: auto}")
    assert main(["export", f"run={tmp_path}", "format=onnx"]) == 0
    assert b"oppg/agents" not in (tmp_path / "policy.onnx").read_bytes()
    session = session_of((tmp_path / "policy.onnx").read_bytes())

    EVERY_OBSERVATION.seed(0)
    memory, chosen = np.zeros((1, 4)), set()
    for step in range(40):
        seen, mask = EVERY_OBSERVATION.sample(), np.arange(12) != step % 12
        feeds = {f"observation.{key}": [value] for key, value in seen.items()}
        feeds |= {f"observation.nested.{i}": [value] for i, value in enumerate(seen["nested"])}
        outputs = run_onnx(session, feeds | {"action_mask": [mask], "memory": memory})
        memory = outputs["next_memory"]
        for key, expected in policy.act(seen, deterministic=True, action_mask=mask).items():
            [found] = outputs[f"action.{key}"]
            assert found.dtype == expected.dtype and found.shape == expected.shape
            np.testing.assert_allclose(found, expected, atol=1e-4)
        chosen.add(outputs["action.choice"][0])
    assert len(chosen) > 1


def test_minigrid_in_a_batch_draws_with_the_policys_chances(tmp_path):
    env = make_env(EnvSpec("MiniGrid-Fetch-5x5-N2-v0"))
    policy = saved(tmp_path, *layouts(env))
    session = session_of(to_onnx(policy.network, deterministic=False).content)
    seen, _ = env.reset(seed=0)
    parts = seen | {"mission": mission_tokens(seen["mission"], 20)}
    drawn = run_onnx(session, {f"observation.{k}": [x] * 4000 for k, x in parts.items()})["action"]
    policy.reset(0)
    expected = np.bincount([policy.act(seen) for _ in range(4000)], minlength=7) / 4000
    assert 0.25 < expected.max() < 0.9
    assert np.bincount(drawn, minlength=7) / 4000 == pytest.approx(expected, abs=0.05)


class FixesItsBatch(nn.Module):
    def __init__(self, shapes):
        super().__init__()

    def forward(self, parts):
        return parts["observation"].view(len(parts["observation"]), -1).sin()


def test_a_users_encoder_that_fixes_the_batch_takes_one_observation(tmp_path):
    box = spaces.Box(-2, 2, (2,), seed=0)
    policy = saved(tmp_path, observation_layout(box), action_layout(box), FixesItsBatch)
    session = session_of(to_onnx(policy.network, deterministic=True).content)
    seen = box.sample()
    [found] = run_onnx(session, {"observation": [seen]})["action"]
    assert found == pytest.approx(policy.act(seen, deterministic=True), abs=1e-5)
