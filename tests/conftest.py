import signal

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
# A script's background job starts with SIGINT ignored, and its subprocesses would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def train(tmp_path):
    """`oppg.train`, each time into a new folder and without the final evaluation."""
    import oppg

    def run(*args, **settings):
        out = tmp_path / f"run_{len(list(tmp_path.glob('run_*')))}"
        return oppg.train(*args, **{"out": out, "evaluation": {"episodes": 0}, **settings})

    return run
