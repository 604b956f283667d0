"""`python -m oppg` is the `oppg` command."""

import sys

from oppg.scripts.main import launch

sys.exit(launch())
