"""NpuArch 2201 (Ascend 910B and 910_93): tensor calls, and a cube path that meets the vector cores only in GM."""

from __future__ import annotations

from dataclasses import replace

from tiledsl.chips.hardware import BLOCK_BYTES, FRACTAL
from tiledsl.dtypes import f32
from tiledsl.ir import core
from tiledsl.ir.calls import Call, RowByRow
from tiledsl.ir.core import Move, Space, Tile
from tiledsl.ir.expr import ONE, ZERO, Expr, sym

from ...targets.a2 import loads
from ...targets.common.fractals import buffer_of, padded
from . import calls, cube, sorts, statements
from .cube import CONVERSIONS
from .printer import Dialect, Printer, pitch
from .syntax import TYPES

_LINE = "@line"


def _nd_to_nz(out: Printer, move: Move, rows: Expr, source_pitch: Expr) -> str:
    rows_text, cols, stride = (out.field("uint16_t", size) for size in (rows, move.cols, source_pitch))
    return f"Nd2NzParams(1, {rows_text}, {cols}, 0, {stride}, {buffer_of(move.target).rows}, 1, 0)"


def gm_to_l1(out: Printer, move: Move) -> None:
    params = _nd_to_nz(out, move, move.rows, move.cols if move.rows == ONE else pitch(move.source))
    out.call("DataCopy", out.at(move.target), out.at(move.source), params)


def row_by_row(out: Printer, stmt: RowByRow) -> None:
    move, row = stmt.move, sym(_LINE)
    out.comment(move.span)
    with statements.counting(out, _LINE, ZERO, move.rows):
        target = out.at(move.target, row * (BLOCK_BYTES // move.target.dtype.size))
        out.call(
            "DataCopy", target, out.at(move.source, row * pitch(move.source)), _nd_to_nz(out, move, ONE, move.cols)
        )


def l1_to_l0(out: Printer, move: Move) -> None:
    load = loads.l1_to_l0(move)
    if isinstance(load, loads.ConvolutionLoad):
        _convolution_load(out, move, load)
        return
    fields = f"0, {out.field('uint8_t', load.repeats)}, {load.stride}"
    if load.in_pairs:
        gaps = f"{load.gap}, {out.field('uint16_t', load.pair_gap)}"
        function, params = "LoadDataWithTranspose", f"LoadData2dTransposeParams({fields}, {gaps})"
    else:
        function, params = "LoadData", f"LoadData2DParams({fields}, 0, {load.gap}, {str(load.transposed).lower()}, 0)"
    line = sym(_LINE)
    with statements.counting(out, _LINE, ZERO, load.instructions):
        target, source = out.at(move.target, line * load.target_step), out.at(move.source, line * load.source_step)
        out.call(function, target, source, params)


def _convolution_load(out: Printer, move: Move, load: loads.ConvolutionLoad) -> None:
    assert isinstance(move.source, Tile)
    fields: dict[str, Expr | int] = {
        "l1H": ONE,
        "l1W": move.source.buffer.rows,
        "channelSize": load.cols,
        "kExtension": load.cols,
        "mExtension": load.rows,
        "mStartPt": move.source.row,
    }
    params = out.file.names.of("@load")
    with out.block():
        out.line(f"LoadData3DParamsV2<{TYPES[move.source.dtype]}> {params};")
        for field, value in fields.items():
            out.line(f"{params}.{field} = {out.field('uint16_t', value)};")
        out.line(f"{params}.enTranspose = true;")
        out.call("LoadData", out.at(move.target), out.at(replace(move.source, row=ZERO)), params)


def mmad(out: Printer, stmt: core.Mmad) -> None:
    cube.mmad(out, stmt, *(["kDirectionAlign"] if stmt.a.dtype is f32 else []))


def fixpipe(out: Printer, move: Move) -> None:
    fields = [
        out.field("uint16_t", move.cols),
        out.field("uint16_t", move.rows),
        out.field("uint16_t", padded(move.height or move.rows, FRACTAL)),
        out.field("uint32_t", move.cols if move.rows == ONE else pitch(move.target)),
        "false",
    ]
    params = out.file.names.of("@result")
    with out.block():
        out.call(f"FixpipeParamsV220 {params}", *fields)
        if move.target.dtype is not move.source.dtype:
            out.line(f"{params}.quantPre = QuantMode_t::{CONVERSIONS[move.target.dtype]};")
        out.call("Fixpipe", out.at(move.target), out.at(move.source), params)


def l0c_to_l1(out: Printer, move: Move) -> None:
    cube.to_l1(out, move, "FixpipeParamsV220", buffer_of(move.target).rows, "false")


def _control_bit(bit: int, saved: str) -> tuple[str, str, str]:
    """`SetCtrlSpr` came to this architecture only with CANN 9.1."""
    mask = f"(int64_t(1) << {bit})"
    return f"get_ctrl() & {mask}", f"set_ctrl(get_ctrl() | {mask})", f"set_ctrl((get_ctrl() & ~{mask}) | {saved})"


DIALECT = Dialect(
    statements={**statements.STATEMENTS, **sorts.STATEMENTS, core.Mmad: mmad, Call: calls.call, RowByRow: row_by_row},
    moves={
        **statements.MOVES,
        (Space.GM, Space.L1): gm_to_l1,
        (Space.L1, Space.L0A): l1_to_l0,
        (Space.L1, Space.L0B): l1_to_l0,
        (Space.L0C, Space.GM): fixpipe,
        (Space.L0C, Space.L1): l0c_to_l1,
    },
    fill="InitConstValue",  # the name that CANN 8.5 has
    gap_type="uint32_t",
    control_bit=_control_bit,
)
