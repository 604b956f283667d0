"""`python -m oppg` is the `oppg` command."""

import sys

from oppg.scripts.main import main

sys.exit(main())
