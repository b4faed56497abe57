"""The folder for files worth keeping between runs."""

from __future__ import annotations

import os
from pathlib import Path


def data_dir() -> Path:
    """Holds stored winners and calibrated cost tables. It may not exist yet."""
    if home := os.environ.get("TILEDSL_HOME"):
        return Path(home).expanduser().absolute()
    import platformdirs

    return platformdirs.user_data_path("tiledsl")
