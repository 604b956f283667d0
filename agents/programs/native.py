"""Compiles a recording to machine code with AOTInductor, once for each machine."""

import hashlib
import logging
import os
import platform
import shutil
import tempfile
from collections.abc import Callable, Hashable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from oppg.agents.programs.recording import Recording, identity_of, tensors_in

log = logging.getLogger(__name__)
aten = torch.ops.aten


def compiler_found() -> bool:
    return (
        shutil.which(os.environ.get("CXX", "clang++" if platform.system() == "Darwin" else "g++"))
        is not None
    )


def build(recording: Recording) -> Callable[[], Any] | None:
    """None where it cannot be compiled."""
    library = _cache_folder() / f"{recording.fingerprint()}.so"
    if not library.exists():
        log.info("Compiling a part of the training step; later runs will reuse it.")
        _compile(recording, library)
    runner = torch._C._aoti.AOTIModelContainerRunnerCpu(str(library), 1)
    return partial(runner.run, recording.externals)


def _cache_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    machine = torch.__version__, torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()
    key = hashlib.sha256(repr(machine).encode() + Path(__file__).read_bytes()).hexdigest()
    return cache / "oppg" / key[:16]


def _compile(recording: Recording, library: Path) -> None:
    from torch._inductor import aot_compile
    from torch.fx.experimental.proxy_tensor import make_fx

    def repeat(*externals: Tensor) -> tuple[()]:
        standing_for: dict[Hashable, Tensor] = dict(
            zip(map(identity_of, recording.externals), externals, strict=True)
        )
        for op, args, kwargs, result in recording.operations:
            args, kwargs = pytree.tree_map_only(
                Tensor, lambda tensor: standing_for[identity_of(tensor)], (args, kwargs)
            )
            made = _FASTER.get(op, op)(*args, **kwargs)
            standing_for.update(
                zip(map(identity_of, tensors_in(result)), tensors_in(made), strict=True)
            )
        return ()

    examples = tuple(
        torch.empty_strided(t.shape, t.stride(), dtype=t.dtype) for t in recording.externals
    )
    graph = make_fx(repeat, tracing_mode="fake")(*examples)
    library.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=library.parent) as scratch, torch.no_grad():
        options = {"aot_inductor.output_path": str(Path(scratch, library.name))}
        built = aot_compile(graph, examples, options=options)
        Path(str(built)).replace(library)


_FASTER: dict[Any, Callable[..., Tensor]] = {
    aten.tanh.default: lambda x: 2 * torch.sigmoid(2 * x) - 1,
}
