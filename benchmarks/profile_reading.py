"""Time and memory of `tiledsl profile` on a made-up `op_summary` with all of msprof's usual columns.

python benchmarks/profile_reading.py [--rows 1000000] [--kernels 2000]
"""

import argparse
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PIPES = {"aic": ("mac", "scalar", "mte1", "mte2", "fixpipe"), "aiv": ("vec", "scalar", "mte2", "mte3")}
IDENTITY = (
    "Device_id,Model ID,Task ID,Stream ID,Op Name,OP Type,OP State,Task Type,Task Start Time(us),Task Duration(us),"
    "Task Wait Time(us),Block Dim,Mix Block Dim,HF32 Eligible,Input Shapes,Input Data Types,Input Formats,"
    "Output Shapes,Output Data Types,Output Formats,Context ID"
)


def header() -> str:
    names = [IDENTITY]
    for side, pipes in PIPES.items():
        names += ["aicore_time(us)" if side == "aic" else "aiv_time(us)", f"{side}_total_cycles"]
        names += [f"{side}_{pipe}_{what}" for pipe in pipes for what in ("time(us)", "ratio")]
        names.append(f"{side}_icache_miss_rate")
    return ",".join([*names, "cube_utilization(%)"])


def row(index: int, kernel: int, rng: random.Random) -> str:
    duration = (5 + kernel % 900) * rng.uniform(0.9, 1.1)
    shape = f'"""{kernel + 1},4096"""'
    cells = [
        f"0,49,{index},9,Op_{kernel:032x}_1000,Op{kernel % 40},static,MIX_AIC,{1770631928948729 + index}.705\t",
        f"{duration:.3f},0.17,24,48,NO,{shape},DT_BF16,ND,{shape},FLOAT,ND,N/A",
    ]
    for pipes in PIPES.values():
        busy = duration * rng.uniform(0.8, 1)
        cells.append(f"{busy:.3f},{busy * 24 * 1800:.0f}")
        cells += [f"{busy * ratio:.3f},{ratio:.3f}" for ratio in (rng.random() for _ in pipes)]
        cells.append("0.047")
    return ",".join([*cells, "92.4"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--kernels", type=int, default=2000)
    options = parser.parse_args()
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "op_summary.csv")
        with path.open("w") as stream:
            stream.write(header() + "\n")
            stream.writelines(row(index, index % options.kernels, rng) + "\n" for index in range(options.rows))
        started = time.perf_counter()
        command = [sys.executable, "-m", "tiledsl.cli", "profile", str(path), "--json"]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        wall, size = time.perf_counter() - started, path.stat().st_size
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    launches = sum(kernel["launches"] for kernel in json.loads(output)["kernels"])
    print(f"{launches:,} rows ({size / 1e6:.0f} MB) of {options.kernels:,} kernels")
    cpu = usage.ru_utime + usage.ru_stime
    print(f"{wall:.1f} s, {cpu:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MB at most (measured)")


if __name__ == "__main__":
    main()
