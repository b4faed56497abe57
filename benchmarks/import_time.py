"""How long `import tiledsl` takes beside `import numpy`, which it includes. The target is 2.5 times or less."""

import os
import statistics
import subprocess
import sys

RUNS = 15
SCRIPT = "import time; start = time.thread_time(); import {}; print(time.thread_time() - start)"
# An installed package has its bytecode, so the first run, which is not counted, must be able to write it.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


def seconds(module: str) -> float:
    """CPU time of the importing thread in a new process, so that other work on the machine counts for little."""
    return float(subprocess.check_output([sys.executable, "-P", "-c", SCRIPT.format(module)], env=ENVIRONMENT))


def main() -> None:
    pairs = [(seconds("numpy"), seconds("tiledsl")) for _ in range(RUNS + 1)][1:]
    numpy, tiledsl = (statistics.median(times) for times in zip(*pairs, strict=True))
    print(f"import numpy    {numpy * 1e3:6.1f} ms (measured)")
    print(f"import tiledsl  {tiledsl * 1e3:6.1f} ms (measured), {tiledsl / numpy:.2f} times as long")


if __name__ == "__main__":
    main()
