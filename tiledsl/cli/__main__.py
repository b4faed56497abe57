"""Lets `python -m tiledsl.cli` stand for `tiledsl`."""

import sys

from tiledsl.cli import main

sys.exit(main())
