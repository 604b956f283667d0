"""oppg export"""

from pathlib import Path

from oppg.agents.runs.folder import RunFolder
from oppg.agents.runs.storage import write_atomically
from oppg.conf.composition import Request
from oppg.conf.schema import ExportConfig, validated
from oppg.errors import require
from oppg.scripts.evaluate import load_policy

SCHEMA = ExportConfig
POSITIONAL = "run"
EXAMPLES = """\
examples:
  oppg export run=runs/a format=onnx
  oppg export run=runs/a best=true deterministic=false"""


def run(request: Request) -> int:
    config = validated(ExportConfig, request.values)
    folder = RunFolder(Path(config.run).expanduser())
    policy = load_policy(folder, config.best)
    require("onnxscript", "onnx")

    from oppg.agents.runs.export import to_onnx

    exported = to_onnx(policy.network, config.deterministic)
    stem = folder.policy_file(config.best).stem + ("" if config.deterministic else "_sampling")
    write_atomically(file := folder.path / f"{stem}.{config.format}", exported.content)
    print(*exported.signature, f"Exported: {file}", sep="\n")
    return 0
