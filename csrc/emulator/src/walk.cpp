#include "walk.h"

#include <algorithm>

namespace emulator {
namespace {

// The vector unit's mask register. It holds the lanes that are off, so that it starts with all of them on.
struct MaskRegister {
    uint64_t high_off, low_off;
    bool counts;
};

uint64_t ones(int64_t count) { return count >= 64 ? ~0ull : count > 0 ? (1ull << count) - 1 : 0; }

// Calls `body(lane, count)` on the parts of a run that are contiguous in an operand.
template <typename Body>
void each_piece(const Operand& operand, uint64_t first, uint64_t count, Body body) {
    if (operand.dense()) return body(first, count);
    const uint64_t per_block = kBlock / operand.size;
    for (uint64_t lane = first, step = 0; lane < first + count; lane += step) {
        step = std::min(first + count - lane, per_block - lane % per_block);
        body(lane, step);
    }
}

}  // namespace

void set_vector_mask(uint64_t high, uint64_t low) {
    MaskRegister& mask = core_local<MaskRegister>();
    mask = {~high, ~low, mask.counts};
}

void set_mask_counts(bool counts) { core_local<MaskRegister>().counts = counts; }

const uint8_t* Operand::load(Run run, uint8_t* buffer) const {
    if (dense()) return bytes + run.repeat * repeat_stride + run.first * size;
    each_piece(*this, run.first, run.count, [&](uint64_t lane, uint64_t count) {
        std::memcpy(buffer + (lane - run.first) * size, bytes + offset(run.repeat, lane), count * size);
    });
    return buffer;
}

void Operand::store(Run run, const uint8_t* values) const {
    each_piece(*this, run.first, run.count, [&](uint64_t lane, uint64_t count) {
        std::memmove(bytes + offset(run.repeat, lane), values + (lane - run.first) * size, count * size);
    });
}

Walk::Walk(const VectorCall& call, size_t widest, int64_t most_repeats, bool counts_each_repeat)
    : op(Pipe::V, call.name, call.site), lanes(kRepeatBytes / widest) {
    const Extent& extent = call.extent;
    MaskRegister& mask = core_local<MaskRegister>();
    if (extent.form == Extent::Count) {
        mask = {};
        cover_count(extent.value);
        return;
    }
    if (extent.form == Extent::Leading && !mask.counts) {
        op.field("mask", extent.value, 0, std::min<uint64_t>(lanes, 128));
        mask = {~ones(extent.value - 64), ~ones(extent.value), false};
    } else if (extent.form != Extent::Held) {
        mask = {~extent.high_bits, ~static_cast<uint64_t>(extent.value), mask.counts};
    }
    if (mask.counts && !counts_each_repeat) {
        cover_count(static_cast<int64_t>(~mask.low_off));
        return;
    }
    op.field("repeatTime", extent.repeats, 0, most_repeats);
    repeats = extent.repeats;
    if (mask.counts) {
        const uint64_t count = ~mask.low_off;
        op.field("mask", count, 0, memory_size(Space::UB) / widest);
        for (uint64_t first = 0; repeats && first < count; first += lanes)
            spans.push_back({0, repeats, first, std::min(lanes, count - first)});
        if (spans.empty()) repeats = 0;
        return;
    }
    cover_bits(~mask.high_off & ones(lanes - 64), ~mask.low_off & ones(lanes));
}

void Walk::cover_count(int64_t count) {
    op.field("count", count, 0, INT32_MAX);
    const uint64_t whole = count / lanes, rest = count % lanes;
    if (whole) spans.push_back({0, whole, 0, lanes});
    if (rest) spans.push_back({whole, 1, 0, rest});
    repeats = whole + (rest != 0);
}

void Walk::cover_bits(uint64_t high, uint64_t low) {
    __extension__ unsigned __int128 bits = static_cast<unsigned __int128>(high) << 64 | low;
    for (uint64_t lane = 0; repeats && bits; ++lane, bits >>= 1) {
        const uint64_t first = lane;
        if (static_cast<uint64_t>(bits) == ~0ull) lane += 64, bits >>= 64;
        while (bits & 1) ++lane, bits >>= 1;
        if (lane > first) spans.push_back({0, repeats, first, lane - first});
    }
    if (spans.empty()) repeats = 0;
}

Operand Walk::open(Access kind, View view) {
    const uint64_t size = size_of(view.type);
    op.expect(view.place, Space::UB);
    op.field(kind == Access::Read ? "a block stride" : "the destination's block stride", view.block_stride,
             kind != Access::Read, 65535);
    op.field("a repeat stride", view.repeat_stride, View::kPacked, 65535);
    Operand operand{nullptr, view.place.address, size, view.block_stride * kBlock,
                    view.repeat_stride == View::kPacked ? lanes * size : view.repeat_stride * kBlock};
    for (const Span& span : spans) {
        each_piece(operand, span.first, span.count, [&](uint64_t lane, uint64_t count) {
            const uint64_t offset = operand.offset(span.first_repeat, lane);
            Shape shape{count * size, operand.repeat_stride, span.repeats};
            if (shape.pitch < shape.length) shape = {shape.extent()};  // repeats are in order, so they may overlap
            operand.bytes = op.access(kind, view.place + offset, shape, offset % kBlock ? 1 : kBlock) - offset;
        });
    }
    if (repeats && view.place.address % kBlock) op.access(kind, view.place, {1}, kBlock);
    return operand;
}

void Walk::check_overlap(const Operand& dst, const Operand& src, bool accumulates) const {
    if (!dst.bytes || !src.bytes) return;
    const auto reach = [&](const Operand& operand) {
        uint64_t last = 0;
        for (const Span& span : spans)
            last = std::max(last, operand.offset(span.first_repeat + span.repeats - 1, span.first + span.count - 1));
        return operand.address + last + operand.size;
    };
    if (reach(dst) <= src.address || reach(src) <= dst.address) return;
    const bool alike = dst.address == src.address && dst.size == src.size && dst.block_stride == src.block_stride;
    const uint64_t one_repeat = dst.offset(0, spans.back().first + spans.back().count - 1) + dst.size;
    if (alike && (repeats == 1 || (dst.repeat_stride == src.repeat_stride && dst.repeat_stride >= one_repeat))) return;

    // Which repeat first writes each block, and which of its lanes start there.
    struct Writer {
        uint64_t repeat = UINT64_MAX, lane = 0;
    };
    std::vector<Writer> writers(ceil_div(reach(dst) - dst.address, kBlock));
    const auto each_block = [&](const Operand& operand, auto body) {
        const uint64_t per_block = kBlock / operand.size;
        each_run([&](Run run) {
            for (uint64_t lane = run.first - run.first % per_block; lane < run.first + run.count; lane += per_block) {
                const uint64_t block = (operand.address + operand.offset(run.repeat, lane) - dst.address) / kBlock;
                if (block < writers.size()) body(writers[block], run.repeat, lane);
            }
        });
    };
    each_block(dst, [](Writer& writer, uint64_t repeat, uint64_t lane) {
        if (repeat < writer.repeat) writer = {repeat, lane};
    });
    // A repeat reads before it writes, so a conversion that starts in place is safe within one.
    const bool converts =
        dst.size < src.size ? dst.address <= src.address : dst.size > src.size && dst.address == src.address;
    const bool carries = accumulates && (dst.repeat_stride == 0 || src.repeat_stride == 0);
    each_block(src, [&](const Writer& writer, uint64_t repeat, uint64_t lane) {
        const bool coincides = dst.size == src.size && writer.lane == lane;
        if (writer.repeat == repeat && !coincides && !converts) {
            fail(Fault::Race, op.site,
                 "the source and destination of %s overlap in part; they must coincide or be apart", op.name);
        }
        if (writer.repeat < repeat && !(carries && coincides)) {
            fail(Fault::Race, op.site, "a later repeat of %s reads what an earlier one writes, and nothing orders them",
                 op.name);
        }
    });
}

}  // namespace emulator
