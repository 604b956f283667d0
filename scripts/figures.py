"""oppg figures"""

from pathlib import Path

from oppg.conf.composition import Request
from oppg.conf.schema import FiguresConfig, validated
from oppg.errors import UsageError

SCHEMA = FiguresConfig
EXAMPLES = """\
examples:
  oppg figures out=docs/figures
  oppg figures seeds=0 iterations=100"""


def run(request: Request) -> int:
    config = validated(FiguresConfig, request.values)
    out = Path(config.out).expanduser()
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot use {out} for the figures: {error.strerror}.") from None

    from oppg.agents.analysis.figures import draw
    from oppg.agents.runs.resources import using_threads

    with using_threads(1):
        for path in draw(out, config.iterations, range(config.seeds)):
            print(path)
    return 0
