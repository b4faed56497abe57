"""Small core programs written by hand, for tests of the text form and the verifier."""

import math

from tiledsl.dtypes import bool_, f16, f32
from tiledsl.errors import Span
from tiledsl.ir import calls, core, registers, vector
from tiledsl.ir.core import Acquire, Pipe, Release, Space
from tiledsl.ir.expr import ONE, ZERO, const, le, lt, minimum, sym
from tiledsl.ir.tile import Argument

SPAN = Span("核 kernel.py", 7)
M, N, ROW = sym("M"), sym("N"), sym("row")
X = core.Tensor("x", "in", f16, (M, N), (N, ONE))
X_UB = core.Buffer("x.ub", "x", Space.UB, f16, 1, 128, copies=2)
SUM = core.Buffer("line", 'the "sum"', Space.UB, f32, 1, 64)
LOAD = core.Move(core.Tile(X_UB), core.Window(X, (ROW, ZERO), (1, 0)), ONE, minimum(N, 128), SPAN)

NODES = (
    vector.Read("v", vector.Access(X_UB, 128, 1, window=(ZERO, N - 1))),
    *(vector.Splat(f"c{i}", f32, c) for i, c in enumerate([-math.inf, 1e-06, -0.0, 2**62 + 1, "eps", N, const(2)])),
    vector.Apply("w", f32, "cast", ("v",)),
    vector.Fold(vector.Access(SUM, 1, 0), "sum", "w", "cols"),
)
VECTOR = vector.Vector((vector.Block(ONE, N, (1, 128), NODES, True, Span("other.py", 3)),), 1)

_V, _ALL = registers.Reg("v", f32), registers.Reg("all", bool_)
_POINTER, _EPS = registers.Pointer("p", X_UB, ZERO, f16), registers.Scalar("eps", "f32", "eps")
_TRIP = (registers.Load(_V, _POINTER, sym("i") * 64), registers.Compute("adds", _V, (_V, _EPS), _ALL))
_NEST = registers.Nest(64, (registers.Repeat("i", sym("n"), _TRIP, registers.Mask(_ALL, sym("n"))),), SPAN)
FUNCTION = registers.Function("f", (_POINTER,), (_EPS, registers.Scalar("n", "count", N)), (_NEST,), (X_UB,), ())

_VIEW = calls.View(X_UB, "f16", sym("j"))
CALL = calls.Call("Adds", _VIEW, (_VIEW, calls.Number("f16", 1.5)), N, None, SPAN, "", (calls.Sweep("j", ZERO, N, 64),))


def trip(work=VECTOR):
    fill = Acquire("x", "producer"), LOAD, Release("x", "producer")
    return (
        *fill,
        Acquire("x", "consumer"),
        core.If(lt(ROW, 3), (work,), (core.Fence(Pipe.V),)),
        Release("x", "consumer"),
    )


def program(body=None):
    loop = core.Loop("row", sym(core.CORE), M, sym(core.CORES), body or trip(), SPAN)
    return core.Program(
        name="rows",
        arch=3510,
        tensors=(X,),
        arguments=(Argument("eps", f32, 1e-6),),
        dims=("M", "N"),
        guards=(le(N, 128),),
        blocks=minimum(M, 56),
        schedule="tile m=1; buffers 2",
        body=(core.Section("vector", (loop,)),),
        channels=(core.Channel("x", Pipe.MTE2, Pipe.V, "vector", 2, (X_UB.name,), full=(0, 1), free=(0, 1)),),
        placements={X_UB.name: core.Placement(X_UB, 0, 256), SUM.name: core.Placement(SUM, 512, 256)},
        notes=("two\nlines",),
    )
