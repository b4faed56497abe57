"""Core IR for the vendor's bandwidth tests, which read a matrix and use none of it."""

from tiledsl.codegen.problem import Problem
from tiledsl.dtypes import f16
from tiledsl.errors import Span
from tiledsl.ir import core, tile
from tiledsl.ir.expr import ONE, ZERO, const, minimum, quot, rem, sym

_SPAN = Span(__file__, 1)


def reader(chip, space, shape, rows, cols, cores, passes=1, slices=1, shared=0, staggered=0):
    """Reads each of `slices` bands of columns `passes` times. If `shared`, every core reads every tile."""
    height, width = shape["M"], shape["N"]
    down, across = -(-height // rows), -(-width // (cols * slices))
    matrix = core.Tensor("x", "in", f16, (const(height), const(width)), (const(width), ONE))
    buffer = core.Buffer("tile", "x", space, f16, rows, cols)
    task, tiles = sym("task"), down * across
    place = rem(task + sym(core.CORE) * (across * staggered), tiles)
    row, col = quot(place, across) * rows, (quot(task, tiles * passes) * across + rem(place, across)) * cols
    window = core.Window(matrix, (row, col), (1, 0))
    move = core.Move(core.Tile(buffer), window, const(rows), minimum(cols, width - col), _SPAN)
    start, step = (ZERO, ONE) if shared else (sym(core.CORE), sym(core.CORES))
    loop = core.Loop("task", start, const(tiles * passes * slices), step, (move,), _SPAN)
    program = core.Program(
        "read", chip.arch, (matrix,), (), (), (), const(cores), "", (core.Section(move.side, (loop,)),)
    )
    return program, Problem(tile.Kernel("read", (), (), (), (), (), _SPAN), chip, {})
