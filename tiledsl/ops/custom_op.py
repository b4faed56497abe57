"""Calls a kernel directly on NumPy arrays, and as the custom op `tiledsl::name` on torch tensors."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from tiledsl.dtypes import parse_dtype
from tiledsl.errors import InputError
from tiledsl.exports import set_reference
from tiledsl.kernel import Kernel
from tiledsl.ops.options import configured
from tiledsl.runtime.generic import fixed_by
from tiledsl.runtime.tensors import form_of, torch_dtype, untraced
from tiledsl.runtime.torch_op import register

Tensor = Any  # a NumPy array or a torch tensor; torch is optional, so no type can name both
Gradient = Callable[..., Mapping[str, Tensor]]

_registering = threading.Lock()


class Operator:
    """`gradient(call, *grads)` gives the gradients of the inputs by name, from those of the outputs.

    `call` has the scalars, the tensors named in `saves`, and `needs`: the names of the inputs that want a gradient.
    `batch` names the dims in which `set_options` can make it invariant.
    """

    def __init__(self, kernel: Kernel, gradient: Gradient | None = None, saves: str = "", batch: str = "") -> None:
        self._kernel, self._gradient, self._saves, self._batch = kernel, gradient, saves.split(), batch
        self._op: Any = None
        set_reference(kernel.fn, f"tiledsl.ops.references:{kernel.name}")
        if "torch" in sys.modules:  # torch.compile cannot trace a registration
            self._register()

    def __call__(self, **arguments: Any) -> Any:
        torch, parameters = sys.modules.get("torch"), self._kernel._parameters
        for name in parameters.required:
            if arguments[name] is None:
                raise InputError(f"{name} is None", "pass a NumPy array or a torch tensor")
        if torch is None or not any(isinstance(each, torch.Tensor) for each in arguments.values()):
            return self._run(**arguments)
        if self._op is None:
            torch.compiler.disable(self._register)()
        if any(name in arguments for name in parameters.written):  # autograd would take it for a constant
            refuse_gradients(self._kernel, *arguments.values())
        try:
            return self._op(**arguments)
        except RuntimeError:
            self._refuse_types(arguments)
            raise

    @untraced
    def _run(self, **arguments: Any) -> Any:
        return configured(self._kernel, self._batch)(**arguments)

    def _refuse_types(self, arguments: Mapping[str, Any]) -> None:
        """Says in the kernel's words why torch did not take these arguments, if it was for their types."""
        try:
            tensors, _ = self._kernel._parameters.sort((), arguments)
            fixed_by(self._kernel._definition.signature, arguments, ())
            self._kernel._named_dims(arguments)
            for name, tensor in tensors.items():
                form_of(name, tensor)
                if isinstance(tensor, np.ndarray):
                    raise InputError(f"{name} is a NumPy array among torch tensors", "convert it with torch.from_numpy")
        except InputError as error:
            raise error from None

    def _register(self) -> None:
        with _registering:
            if self._op is None:
                op = register(f"tiledsl::{self._kernel.name}", self._kernel._definition.signature, {}, self._run)
                if self._gradient:
                    op.register_autograd(self._backward, setup_context=self._save)
                self._op = op

    def _names(self, role: str) -> list[str]:
        return [tensor.name for tensor in self._kernel._definition.signature.tensors if tensor.role == role]

    def _save(self, ctx: Any, inputs: Any, output: Any, keyword_only_inputs: Mapping[str, Any] | None = None) -> None:
        outputs = output if isinstance(output, tuple) else [output]
        tensors = dict(zip(self._names("in") + self._names("out"), [*inputs, *outputs], strict=True))
        ctx.save_for_backward(*(tensors[name] for name in self._saves))
        ctx.scalars = dict(keyword_only_inputs or {})

    def _backward(self, ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
        assert self._gradient
        names = self._names("in")
        needs = {name for name, needed in zip(names, ctx.needs_input_grad, strict=False) if needed}
        call = SimpleNamespace(**dict(zip(self._saves, ctx.saved_tensors, strict=True)), **ctx.scalars, needs=needs)
        found = self._gradient(call, *grads)
        if lacking := needs - found.keys():
            raise InputError(f"{self._kernel.name} has no gradient for {min(lacking)}", "pass that tensor detached")
        return tuple(found[name] if name in needs else None for name in names)


def refuse_gradients(kernel: Kernel, *arguments: Any) -> None:
    torch = sys.modules.get("torch")
    if torch is None or not torch.is_grad_enabled():
        return
    if any(isinstance(each, torch.Tensor) and each.requires_grad for each in arguments):
        raise InputError(f"{kernel.name} has no gradient", "pass its tensors detached, or use torch.no_grad()")


def shape_of(name: str, tensor: Tensor) -> tuple[int, ...]:
    return tuple(tensor.shape) if hasattr(tensor, "shape") else form_of(name, tensor).shape


def empty(like: Tensor, shape: tuple[int, ...], dtype: Any) -> Tensor:
    """A new tensor of the same library and device as `like`. The dtype may be any library's."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(like, torch.Tensor):
        return np.empty(shape, parse_dtype(dtype).numpy)
    return like.new_empty(shape, dtype=dtype if isinstance(dtype, torch.dtype) else torch_dtype(parse_dtype(dtype)))
