"""Reads `str(Expr)` back. The grammars of both IRs include `EXPR_GRAMMAR`, and their transformers `ExprBuilder`."""

from __future__ import annotations

from tiledsl.errors import InputError
from tiledsl.ir.expr import OPERATIONS, Expr, apply, const, sym

# The grammar that includes this one says which white space to ignore.
EXPR_GRAMMAR = r"""
?expr: expr_term
     | "-" expr_term       -> expr_negate
     | expr "+" expr_term  -> expr_add
     | expr "-" expr_term  -> expr_subtract
?expr_term: expr_atom
     | expr_atom "*" INT   -> expr_scale
     | INT                 -> expr_const
expr_atom: NAME            -> expr_symbol
     | NAME "(" expr ("," expr)* ")" -> expr_call

NAME: /@?[^\W\d][\w.]*/
INT: /[0-9]{1,30}/
"""


class ExprBuilder:
    """The callbacks for `EXPR_GRAMMAR`. Each takes the list of its rule's children, as lark passes them by default."""

    def expr_negate(self, children: list[Expr]) -> Expr:
        return -children[0]

    def expr_add(self, children: list[Expr]) -> Expr:
        return children[0] + children[1]

    def expr_subtract(self, children: list[Expr]) -> Expr:
        return children[0] - children[1]

    def expr_scale(self, children: tuple[Expr, str]) -> Expr:
        return children[0] * int(children[1])

    def expr_const(self, children: list[str]) -> Expr:
        return const(int(children[0]))

    def expr_symbol(self, children: list[str]) -> Expr:
        return sym(str(children[0]))

    def expr_call(self, children: list[Expr]) -> Expr:
        op, args = str(children[0]), children[1:]
        if op not in OPERATIONS:
            raise InputError(f"unknown function {op!r} in an expression", f"use one of {', '.join(OPERATIONS)}")
        arity = 3 if op == "select" else 2
        if len(args) != arity:
            raise InputError(f"{op} takes {arity} arguments, not {len(args)}")
        return apply(op, *args)
