"""The common SKUs, for machines without CANN. The figures are those of the platform files of CANN runtime 9.1.0."""

from __future__ import annotations

from tiledsl.chips.chip import Chip

SOURCE = "the table shipped with tiledsl, after the platform files of CANN runtime 9.1.0"

_KIB, _MIB = 2**10, 2**20

# By architecture: bytes of UB, bytes of L0C, and the cube's depths.
_CORES = {
    3510: (248 * _KIB, 256 * _KIB, (32, 16, 8)),
    2201: (192 * _KIB, 128 * _KIB, (32, 16, 16)),
}

# By name: architecture, cube cores, MHz, MiB of L2, and `ddr_rate` of a cube core and of a vector core.
_SKUS = {
    "Ascend950PR_9579": (3510, 28, 1650, 128, 31, 16),
    "Ascend950PR_957b": (3510, 28, 1650, 112, 27, 14),
    "Ascend950PR_957c": (3510, 28, 1650, 112, 27, 14),
    "Ascend950PR_957d": (3510, 28, 1650, 96, 23, 12),
    "Ascend950PR_9589": (3510, 32, 1650, 128, 31, 16),
    "Ascend950PR_958b": (3510, 32, 1650, 112, 27, 14),
    "Ascend950PR_9599": (3510, 36, 1800, 128, 31, 16),
    "Ascend950DT_9571": (3510, 28, 1650, 128, 80, 40),
    "Ascend950DT_9572": (3510, 28, 1650, 128, 80, 40),
    "Ascend950DT_9581": (3510, 32, 1650, 128, 80, 40),
    "Ascend950DT_9582": (3510, 32, 1650, 128, 80, 40),
    "Ascend950DT_9591": (3510, 36, 1800, 128, 80, 40),
    "Ascend950DT_9592": (3510, 36, 1800, 128, 80, 40),
    "Ascend910B1": (2201, 24, 1850, 192, 32, 0),
    "Ascend910B2": (2201, 24, 1800, 192, 32, 0),
    "Ascend910B2C": (2201, 24, 1800, 192, 32, 0),
    "Ascend910B3": (2201, 20, 1800, 192, 32, 0),
    "Ascend910B4": (2201, 20, 1500, 96, 32, 0),
    "Ascend910B4-1": (2201, 20, 1500, 168, 32, 0),
    "Ascend910_9362": (2201, 20, 1500, 168, 32, 0),
    "Ascend910_9372": (2201, 20, 1800, 192, 32, 0),
    "Ascend910_9381": (2201, 24, 1800, 192, 32, 0),
    "Ascend910_9382": (2201, 24, 1800, 192, 32, 0),
    "Ascend910_9391": (2201, 24, 1850, 192, 32, 0),
    "Ascend910_9392": (2201, 24, 1850, 192, 32, 0),
}

SHIPPED_NAMES = tuple(_SKUS)


def shipped_chip(name: str) -> Chip:
    """One of `SHIPPED_NAMES`."""
    arch, cube_cores, mhz, l2_mib, cube_ddr_rate, vector_ddr_rate = _SKUS[name]
    ub_bytes, l0c_bytes, cube_depths = _CORES[arch]
    return Chip(
        name=name,
        arch=arch,
        cube_cores=cube_cores,
        vector_cores=2 * cube_cores,
        cube_mhz=mhz,
        vector_mhz=mhz,
        ub_bytes=ub_bytes,
        l1_bytes=512 * _KIB,
        l0a_bytes=64 * _KIB,
        l0b_bytes=64 * _KIB,
        l0c_bytes=l0c_bytes,
        l2_bytes=l2_mib * _MIB,
        cube_depths=cube_depths,
        cube_ddr_rate=float(cube_ddr_rate),
        vector_ddr_rate=float(vector_ddr_rate),
        source=SOURCE,
    )
