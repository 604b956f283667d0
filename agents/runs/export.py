"""A policy as an ONNX graph, from the environment's own observations to its own actions."""

import json
import logging
import math
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from oppg.agents.networks.policy import Policy
from oppg.agents.networks.trunk import Inputs
from oppg.envs.actions import ActionPart
from oppg.envs.missions import TOKENS
from oppg.envs.observations import ObservationPart

_INPUT_TYPES = {
    "numbers": torch.float32,
    "image": torch.uint8,
    "grid": torch.uint8,
    "categories": torch.int64,
    "mission": torch.int64,
    "mask": torch.bool,
}
_EXAMPLE_BATCH = 3  # torch would take a batch of one for a constant size


class Exported(NamedTuple):
    content: bytes
    signature: list[str]  # a line for each input and output


def to_onnx(policy: Policy, deterministic: bool) -> Exported:
    program = _traced(policy, deterministic, _EXAMPLE_BATCH)
    if program.model.graph.inputs[0].shape[0] == _EXAMPLE_BATCH:  # a user's encoder has fixed it
        program = _traced(policy, deterministic, 1)
    model, graph = program.model, program.model.graph
    for node in graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    if any(part.kind == "mission" for part in policy.observation_layout.parts):
        model.metadata_props["mission_tokens"] = json.dumps(TOKENS)
    signature = [
        f"{role:7}{value.name}  {value.dtype} {value.shape}"
        for role, values in (("input", graph.inputs), ("output", graph.outputs))
        for value in values
    ]
    return Exported(program.model_proto.SerializeToString(), signature)


def _traced(policy: Policy, deterministic: bool, batch: int) -> Any:
    parts = policy.observation_layout.parts
    examples = {_input_name(part): _example(part, batch) for part in parts}
    outputs = [_name("action", part.path) for part in policy.action_layout.parts]
    if policy.trunk.memory_size:
        examples["memory"] = torch.zeros(batch, policy.trunk.memory_size)
        outputs.append("next_memory")
    any_batch = ([{0: torch.export.Dim("batch")}] * len(examples),)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it reports that torchvision is absent
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        return torch.onnx.export(
            _Acting(policy, deterministic).eval(),
            ([*examples.values()],),
            input_names=[*examples],
            output_names=outputs,
            dynamic_shapes=any_batch if batch > 1 else None,
            opset_version=18,
            dynamo=True,
            verbose=False,
        )


class _Acting(nn.Module):
    """Does in the graph what the layouts do in NumPy."""

    def __init__(self, policy: Policy, deterministic: bool) -> None:
        super().__init__()
        self.policy = policy
        self._deterministic = deterministic

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        parts, actions = self.policy.observation_layout.parts, self.policy.action_layout
        flat = torch.cat([_flat(part, x) for part, x in zip(parts, inputs, strict=False)], -1)
        memory = inputs[-1] if self.policy.trunk.memory_size else None
        batch = flat.shape[0]
        choices, numbers = (batch, sum(actions.counts)), (batch, len(actions.bounded))
        if self._deterministic:
            noise = torch.zeros(batch, choices[1] + numbers[1])
        else:
            gumbel = -(-torch.rand(choices).clamp(1e-30, 1 - 1e-7).log()).log()
            noise = torch.cat([gumbel, torch.randn(numbers)], -1)
        starts = torch.zeros(batch, dtype=torch.bool)
        vector, _, after = self.policy.act(Inputs(flat, memory, starts), noise)
        decoded = [_decoded(part, vector) for part in actions.parts]
        return decoded if memory is None else [*decoded, after]


def _flat(part: ObservationPart, values: Tensor) -> Tensor:
    if part.channels_last:
        values = values.permute(0, 3, 1, 2)
    values = values.reshape(-1, part.size)
    return (values - torch.tensor(part.starts) if part.starts else values).float()


def _decoded(part: ActionPart, vector: Tensor) -> Tensor:
    rows = part.scale, part.offset, part.low, part.high
    scale, offset, low, high = (torch.tensor(row, dtype=torch.float64) for row in rows)
    values = vector[:, part.column : part.column + math.prod(part.shape)].double()
    values = torch.minimum(torch.maximum(values * scale + offset, low), high)
    whole = not part.dtype.startswith("float")
    return (
        (values.round() if whole else values)
        .reshape(-1, *part.shape)
        .to(getattr(torch, part.dtype))
    )


def _example(part: ObservationPart, batch: int) -> Tensor:
    shape = (*part.shape[1:], part.shape[0]) if part.channels_last else part.shape
    return torch.ones((batch, *shape), dtype=_INPUT_TYPES[part.kind])


def _input_name(part: ObservationPart) -> str:
    return "action_mask" if part.kind == "mask" else _name("observation", part.path)


def _name(root: str, path: Iterable[str | int]) -> str:
    return ".".join(map(str, [root, *path]))
