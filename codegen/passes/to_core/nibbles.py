"""Lets the chip's own cast pack `i4` elements."""

from __future__ import annotations

from dataclasses import replace

from tiledsl.chips.hardware import LANES
from tiledsl.ir.expr import ONE, ZERO
from tiledsl.ir.vector import Block, Read, Take, Write


def packed_by_cast(block: Block) -> Block:
    """The block that makes the bytes of an `i4` tensor, as one cast if its elements are adjacent, in whole registers.

    Only the frontend's packing loop stores to such a tensor, so what the block does with its two reads is known.
    """
    reads = [node.access for node in block.nodes if isinstance(node, Read | Take)]
    writes = [node for node in block.nodes if isinstance(node, Write)]
    if len(reads) != 2 or len(writes) != 1 or block.capacity[1] == 1:
        return block
    (low, high), (write,) = reads, writes
    is_plain = (low.col_stride, low.offset, low.window) == (2, ZERO, None) and high == replace(low, offset=ONE)
    if not is_plain or low.buffer.cols % (2 * LANES) or low.row_stride not in (0, low.buffer.cols):
        return block
    return replace(block, nodes=(Take(write.value, low, "", packs=True), write))
