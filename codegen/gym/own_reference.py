"""Copies the user's own torch reference, with whatever it uses from its file, into an exported operator."""

from __future__ import annotations

import ast
import builtins
import inspect
import symtable
from collections.abc import Callable

from tiledsl.codegen.pypto.interface import Interface
from tiledsl.codegen.pypto.text import Lines
from tiledsl.errors import InputError

_BANNED = ("tiledsl", "pypto", "pypto_pro")
_FIX = "write the reference as a plain function on torch tensors, at the top level of a file"


class OwnReference:
    """`function` takes the tensors that the kernel reads, in order, then its scalars by name."""

    def __init__(self, function: Callable[..., object], interface: Interface) -> None:
        self.interface, self.name = interface, getattr(function, "__name__", repr(function))
        self.inputs = [tensor for tensor in interface.tensors if tensor.role != "out"]
        try:
            text = "".join(inspect.findsource(inspect.unwrap(function))[0])
        except (OSError, TypeError) as error:
            raise InputError(f"cannot read the source of the reference {self.name}: {error}", _FIX) from None
        try:
            inspect.signature(function).bind(*self.inputs, **{argument.name: 0 for argument in interface.arguments})
        except TypeError as error:
            wanted = [tensor.name for tensor in self.inputs] + [argument.name for argument in interface.arguments]
            fix = f"give it the parameters ({', '.join(wanted)})"
            raise InputError(f"the reference {self.name} does not take the kernel's inputs: {error}", fix) from None
        self.source = _needed_source(text, self.name)

    def function(self, name: str, summary: str, wide: bool) -> str:
        """The copy, and a function with the wrapper's parameters that calls it; on `f32` copies if it is `wide`."""
        names, code = self.interface.names, Lines()
        tensors = [
            names.of(tensor.name)
            + ".float()" * (wide and tensor.dtype.kind == "float")
            + ".clone()" * (tensor.role == "inout")
            for tensor in self.inputs
        ]
        scalars = [f"{argument.name}={names.of(argument.name)}" for argument in self.interface.arguments]
        code.call(f"def {name}", *self.interface.parameters(), tail=":")
        with code.block():
            code.add(f'"""{summary}"""')
            code.call("return _REFERENCE", *tensors, *scalars)
        return f"{self.source}\n\n\n_REFERENCE = {self.name}\n\n\n{code}"


def _bound_names(stmt: ast.stmt) -> set[str]:
    if isinstance(stmt, ast.FunctionDef | ast.ClassDef):
        return {stmt.name}
    aliases = [node for node in ast.walk(stmt) if isinstance(node, ast.alias)]
    stored = [node for node in ast.walk(stmt) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    return {(alias.asname or alias.name).partition(".")[0] for alias in aliases} | {node.id for node in stored}


def _free_names(stmt: ast.stmt) -> set[str]:
    """The names that a statement takes from the top level of its file."""
    tables = [symtable.symtable(ast.unparse(stmt), "<reference>", "exec")]
    for table in tables:
        tables += table.get_children()
    symbols = (symbol for table in tables for symbol in table.get_symbols())
    return {symbol.get_name() for symbol in symbols if symbol.is_global() and symbol.is_referenced()}


def _needed_source(text: str, name: str) -> str:
    """The top-level statements that define `name` and everything that it uses, in their order."""
    simple = ast.FunctionDef | ast.ClassDef | ast.Import | ast.ImportFrom | ast.Assign | ast.AnnAssign | ast.AugAssign
    statements = [stmt for stmt in ast.parse(text).body if isinstance(stmt, simple)]
    needed: set[ast.stmt] = set()
    wanted = [name]
    for used in wanted:
        found = {stmt for stmt in statements if used in _bound_names(stmt)}
        if not found and not hasattr(builtins, used):
            raise InputError(f"the reference uses {used}, which is not defined at the top level of its file", _FIX)
        wanted += sorted({free for stmt in found for free in _free_names(stmt)} - set(wanted))
        needed |= found
    lines, source = text.split("\n"), ""
    for stmt in (stmt for stmt in statements if stmt in needed and ast.unparse(stmt) != "import torch"):
        _check_imports(stmt)
        decorators = getattr(stmt, "decorator_list", None)
        gap = "\n" if isinstance(stmt, ast.Import | ast.ImportFrom) else "\n\n\n"
        source += gap + "\n".join(lines[(decorators[0] if decorators else stmt).lineno - 1 : stmt.end_lineno])
    return source.lstrip("\n")


def _check_imports(stmt: ast.stmt) -> None:
    for node in ast.walk(stmt):
        modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom):
            modules = ["." * node.level + (node.module or "")]
        for module in modules:
            if module.partition(".")[0] in ("", *_BANNED):
                raise InputError(f"the reference needs {module}, which a reference in PyPTO-Gym may not import", _FIX)
