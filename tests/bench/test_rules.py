"""No function may compute, cast or copy with torch, as a launch does for a tensor that lies badly."""

import pytest

from support.bench import torch
from tiledsl.kernel import Kernel
from tiledsl.ops.custom_op import Operator
from tiledsl.runtime.tensors import gather_dry

from cann_bench import OPERATORS, cases  # isort: skip


class Breaches(torch.utils._python_dispatch.TorchDispatchMode):
    """Notes what torch does beyond views and allocations, and stands in for launches to note what they would copy."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is torch.ops.aten._local_scalar_dense.default:  # the length of a result
            return 1
        if not function.is_view and "empty" not in str(function):
            self.found.append(str(function))
        return function(*args, **kwargs or {})

    def launch(self, kernel, given, scalars, dims):
        tensors = gather_dry(given, kernel._parameters.written)
        binding = kernel._dry_variants._bind(None, tensors, dims or {}).binding
        self.found += [f"a copy of {name}" for name in binding.copied]
        tensors.complete(binding)
        return tensors.results()


def meta(shape, dtype, limits=None):
    if shape and isinstance(shape[0], list):
        return [meta(each, dtype) for each in shape]
    return None if shape is None else torch.empty(shape, dtype=getattr(torch, dtype), device="meta")


@pytest.fixture
def breaches(monkeypatch):
    def of(function, **arguments):
        with Breaches() as mode:
            monkeypatch.setattr(Kernel, "_run", lambda *call: mode.launch(*call))
            function(**arguments)
        return mode.found

    monkeypatch.setattr(cases, "_tensor", meta)
    monkeypatch.setattr(Operator, "__call__", Operator._run)  # a custom op would hide the launch
    return of


def test_no_case_leaves_work_to_torch(breaches):
    for case in cases.read_cases():
        function = OPERATORS[case.operator]
        assert not breaches(function, **case.arguments(function)), (case.operator, case.number)


def test_hidden_copies_are_noticed(breaches):
    turned = meta([8, 4], "float32").T
    assert "aten.clone.default" in breaches(OPERATORS["sigmoid"], x=turned)
    assert breaches(OPERATORS["dynamic_quant"], x=turned) == ["a copy of x"]
