"""Holds back a Ctrl-C while the `tiledsl` command imports this package, which is before any of its code can catch it.

In any other program it does nothing.
"""

import os
import signal
import sys
import threading

_interrupted = False


def _hold(*_: object) -> None:
    global _interrupted
    _interrupted = True
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a second one need not wait


def _is_the_command() -> bool:
    if sys.argv[:1] == ["-m"]:  # Python is still looking for the module
        return sys.orig_argv[-len(sys.argv)].removeprefix("-m") == "tiledsl.cli"
    return any(os.path.basename(program) == "tiledsl" for program in sys.argv[:1])


def release() -> None:
    """Lets Ctrl-C through again, and raises one that was held back."""
    global _interrupted
    if signal.getsignal(signal.SIGINT) is _hold:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if _interrupted:
        _interrupted = False
        raise KeyboardInterrupt


if (
    _is_the_command()
    and threading.current_thread() is threading.main_thread()
    and signal.getsignal(signal.SIGINT) is signal.default_int_handler
):
    signal.signal(signal.SIGINT, _hold)
