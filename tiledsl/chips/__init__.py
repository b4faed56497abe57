"""The figures of each chip, and where they come from: a platform file, or the table that ships with tiledsl."""

from tiledsl.chips.chip import FEATURES, Chip, Features
from tiledsl.chips.find import DEFAULT_CHIP, find_chip
from tiledsl.chips.table import SHIPPED_NAMES

__all__ = ["DEFAULT_CHIP", "FEATURES", "SHIPPED_NAMES", "Chip", "Features", "find_chip"]
