"""Compiles a recording to machine code with AOTInductor, once for each machine."""

import hashlib
import logging
import os
import platform
import shutil
import tempfile
import warnings
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from oppg.agents.programs.recording import Recording, identity_of, tensors_in

log = logging.getLogger(__name__)


def compiler_found() -> bool:
    usual = "clang++" if platform.system() == "Darwin" else "g++"
    return shutil.which(os.environ.get("CXX", usual)) is not None


def build(recording: Recording) -> Callable[[int], None] | None:
    """None where it cannot be compiled."""
    library = _cache_folder() / f"{recording.fingerprint()}.so"
    if not library.exists():
        log.info("Compiling a part of the training step. Later runs will reuse it.")
        try:
            _compile(recording, library)
        except Exception as error:  # a user's network may hold anything
            log.warning("It is left uncompiled: %s", str(error).partition("\n")[0])
            return None
    from oppg.agents.programs.library import Library  # numba is slow to import

    return Library(library, recording.externals)


def _cache_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    machine = (
        torch.__version__,
        sorted(torch.cpu.get_capabilities().items()),
        torch.get_num_threads(),
    )
    key = hashlib.sha256(repr(machine).encode() + Path(__file__).read_bytes()).hexdigest()
    return cache / "oppg" / key[:16]


def _compile(recording: Recording, library: Path) -> None:
    from torch._inductor import aot_compile
    from torch.fx.experimental.proxy_tensor import make_fx

    from oppg.agents.programs.arithmetic import TANH_LIMIT, rational_tanh

    quicker = {
        torch.ops.aten.tanh.default: lambda x: rational_tanh(x.clamp(-TANH_LIMIT, TANH_LIMIT))
    }

    def repeat(*externals: Tensor) -> tuple[()]:
        traced: dict[Hashable, Tensor] = {}

        def note(recorded: Any, made: Any) -> None:
            traced.update(
                zip(map(identity_of, tensors_in(recorded)), tensors_in(made), strict=True)
            )

        note(recording.externals, externals)
        for op, *arguments, result in recording.operations:
            args, kwargs = pytree.tree_map_only(Tensor, lambda t: traced[identity_of(t)], arguments)
            note(result, quicker.get(op, op)(*args, **kwargs))
        return ()

    examples = tuple(
        torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype)
        for tensor in recording.externals
    )
    library.parent.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=library.parent) as scratch,
        torch.no_grad(),
        warnings.catch_warnings(action="ignore", category=FutureWarning),  # torch's, about itself
    ):
        graph = make_fx(repeat, tracing_mode="fake")(*examples)
        options = {
            "aot_inductor.output_path": str(Path(scratch, library.name)),
            "cpp.vec_isa_ok": True,
            "cpp.enable_floating_point_contract_flag": "fast",
        }
        Path(str(aot_compile(graph, examples, options=options))).replace(library)
