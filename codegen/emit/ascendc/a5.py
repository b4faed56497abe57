"""NpuArch 3510 (Ascend 950): vector functions, and a cube path with direct ways to and from UB."""

from __future__ import annotations

from tiledsl.chips.hardware import FRACTAL
from tiledsl.dtypes import e8m0
from tiledsl.ir import core, registers
from tiledsl.ir.core import Move, Space
from tiledsl.ir.expr import ONE, ZERO, Expr, const, quot, sym

from ...targets.a5 import transfers
from ...targets.common.fractals import buffer_of, padded
from . import cube, functions, sorts, statements
from .cube import CONVERSIONS
from .printer import Dialect, Printer, pitch
from .syntax import TYPES

_TO_UB = "constexpr FixpipeConfig RowMajorToUb = {CO2Layout::ROW_MAJOR, true};"

_LOAD_TRANSPOSED = """\
// 8-bit types are transposed in squares of two fractals. Where a column of the result has an odd number, its last
// square runs into the next column, which must therefore be written afterwards.
template <typename T>
__aicore__ inline void LoadTransposed(const LocalTensor<T>& dst, const LocalTensor<T>& src, LoadData2DParamsV2 params)
{
    if (params.dstStride % 2 == 0) {
        LoadData(dst, src, params);
        return;
    }
    const uint32_t columns = params.mStep / 2;
    params.mStep = 2;
    for (uint32_t column = 0; column < columns; ++column) {
        params.mStartPosition = 2 * column;
        LoadData(dst[column * params.dstStride * 512], src, params);
        PipeBarrier<PIPE_MTE1>();
    }
}"""


def gm_to_l1(out: Printer, move: Move) -> None:
    source_pitch = move.cols if move.rows == ONE else pitch(move.source)
    if move.target.dtype is e8m0:
        _scales_to_l1(out, move, source_pitch)
        return
    sizes = f"{out.field('uint16_t', move.rows)}, {out.field('uint32_t', move.cols)}"
    params = f"Nd2NzParams(1, {sizes}, 0, {out.field('uint64_t', source_pitch)}, {buffer_of(move.target).rows}, 1, 0)"
    out.call("DataCopy", out.at(move.target), out.at(move.source), params)


def _scales_to_l1(out: Printer, move: Move, source_pitch: Expr) -> None:
    """The two scales of a step move as one 16-bit element. Transposed into NZ, 16 rows of those fill a block."""
    sizes = f"{out.field('uint16_t', quot(move.cols, 2))}, {out.field('uint32_t', move.rows)}"
    strides = f"{out.field('uint64_t', quot(source_pitch, 2))}, {buffer_of(move.target).cols // 2}"
    ends = (f"{out.at(end)}.ReinterpretCast<half>()" for end in (move.target, move.source))
    out.call("DataCopy", *ends, f"Dn2NzParams(1, {sizes}, 0, {strides}, 1, 0)")


def ub_to_l1(out: Printer, move: Move) -> None:
    copies, column = transfers.ub_to_l1(move), sym("@column")
    if isinstance(copies, transfers.FractalCopy):
        sizes = copies.columns, copies.rows, copies.source_gap, copies.target_gap
        params = f"DataCopyParams({', '.join(out.field('uint16_t', size) for size in sizes)})"
        out.call("DataCopy", out.at(move.target), out.at(move.source), params)
        return
    params = f"DataCopyParams({out.field('uint16_t', copies.rows)}, 1, {copies.gap}, 0)"
    with statements.counting(out, "@column", ZERO, copies.cols, const(copies.width)):
        target = out.at(move.target, column * buffer_of(move.target).rows)
        out.call("DataCopy", target, out.at(move.source, column), params)


def l1_to_l0(out: Printer, move: Move) -> None:
    load = transfers.l1_to_l0(move)
    sizes = (out.field("uint16_t", size) for size in (load.rows, load.cols, load.source_stride, load.target_stride))
    params = f"LoadData2DParamsV2(0, 0, {', '.join(sizes)}, {str(load.transposed).lower()}, 0)"
    if scales := move.scales:
        starts = (out.field("uint16_t", at) for at in (quot(scales.row, FRACTAL), quot(scales.col, 2)))
        counts = (out.field("uint8_t", count) for count in (load.rows, load.scale_blocks))
        fields = *starts, *counts, str(scales.buffer.cols // 2), out.field("uint16_t", load.scale_blocks)
        ends = cube.operand(out, move.target), cube.operand(out, move.source)
        page = out.at(core.Tile(scales.buffer, page=scales.page))
        out.call("LoadData", *ends, page, params, f"LoadData2DMxParams({', '.join(fields)})")
        return
    function = out.file.define("LoadTransposed", _LOAD_TRANSPOSED) if load.in_pairs else "LoadData"
    out.call(function, out.at(move.target), out.at(move.source), params)


def mmad(out: Printer, stmt: core.Mmad) -> None:
    cube.mmad(out, stmt, "disableGemv")


def fixpipe(out: Printer, move: Move) -> None:
    to_ub = move.target.space is Space.UB
    copied = transfers.l0c_to_ub(move) if to_ub else move
    fields = [
        out.field("uint16_t", copied.cols),
        out.field("uint16_t", copied.rows),
        out.field("uint16_t", padded(move.height or move.rows, FRACTAL)),
        out.field("uint32_t", move.cols if move.rows == ONE and not to_ub else pitch(move.target)),
    ]
    params = out.file.names.of("@result")
    config = out.file.define("RowMajorToUb", _TO_UB) if to_ub else "CFG_ROW_MAJOR"
    with out.block():
        out.call(f"FixpipeParamsArch3510<CO2Layout::ROW_MAJOR> {params}", *fields)
        if move.target.dtype is not move.source.dtype:
            out.line(f"{params}.quantPre = QuantMode_t::{CONVERSIONS[move.target.dtype]};")
        if move.halves:
            out.line(f"{params}.dualDstCtl = 1;  // half of the rows to each vector core")
        function = f"Fixpipe<{TYPES[move.target.dtype]}, {TYPES[move.source.dtype]}, {config}>"
        out.call(function, out.at(move.target), out.at(move.source), params)


def l0c_to_l1(out: Printer, move: Move) -> None:
    cube.to_l1(out, move, "FixpipeParamsArch3510<CO2Layout::NZ>", buffer_of(move.target).rows * FRACTAL)


def _control_bit(bit: int, saved: str) -> tuple[str, str, str]:
    bits = f"<{bit}, {bit}>"
    return f"GetCtrlSpr{bits}()", f"SetCtrlSpr{bits}(1)", f"SetCtrlSpr{bits}({saved})"


DIALECT = Dialect(
    statements={**statements.STATEMENTS, **sorts.STATEMENTS, core.Mmad: mmad, registers.Function: functions.call},
    moves={
        **statements.MOVES,
        (Space.GM, Space.L1): gm_to_l1,
        (Space.UB, Space.L1): ub_to_l1,
        (Space.L1, Space.L0A): l1_to_l0,
        (Space.L1, Space.L0B): l1_to_l0,
        (Space.L0C, Space.GM): fixpipe,
        (Space.L0C, Space.UB): fixpipe,
        (Space.L0C, Space.L1): l0c_to_l1,
    },
    fill="Fill",
    gap_type=None,
    control_bit=_control_bit,
)
