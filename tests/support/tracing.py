"""Calls a kernel as users do, but also gives what they cannot see: its program and the emulator's counters."""

from dataclasses import dataclass

from tiledsl.ir import core
from tiledsl.runtime.emulator import Counters
from tiledsl.runtime.executable import Executable, Launch
from tiledsl.runtime.tensors import HostTensors


@dataclass
class Trace:
    result: object
    program: core.Program
    source: str
    counters: Counters
    bytes_read: dict
    bytes_written: dict


def trace(kernel, /, *args, edit_source=None, edit_program=None, **kwargs):
    """`edit_program` and `edit_source`, if given, change what runs: each takes the old value and gives the new."""
    given, scalars = kernel._parameters.sort(args, kwargs)
    tensors = HostTensors(given, kernel._parameters.written)
    binding, launch = kernel._variants.find(tensors, scalars)
    executable = launch.executable
    if edit_program:
        executable = Executable(edit_program(executable.program), executable.device)
    if edit_source:
        executable = Executable(executable.program, executable.device, edit_source(executable.source))
    integers = {name: scalars[name] for name in kernel._parameters.integers}
    tensors.complete(binding)
    run = Launch(executable, {**binding.symbols, **integers}, kernel._options.timeout).trace(tensors.arrays, scalars)
    program, source = executable.program, executable.source
    return Trace(tensors.results(), program, source, run.counters, run.bytes_read, run.bytes_written)
