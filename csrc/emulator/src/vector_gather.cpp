// Vector calls that rearrange a tensor's elements.
#include <algorithm>
#include <cinttypes>

#include "walk.h"

namespace emulator {
namespace {

constexpr uint64_t kBlocksInRepeat = kRepeatBytes / kBlock;

void check_apart(const Op& op, uint64_t one, uint64_t other) {
    if (one == other) fail(Fault::Race, op.site, "%s cannot work in place", op.name);
}

}  // namespace

// The source counts as read from the lowest offset to the highest.
void vector_gather(VectorCall call, View dst, Place src, Place offsets, uint32_t base) {
    if (!is_vector_core(call)) return;
    const uint64_t size = size_of(dst.type);
    Walk walk(call, size);
    if (walk.repeats == 0) return;
    walk.op.expect(src, Space::UB);
    check_apart(walk.op, dst.place.address, src.address);
    Input input(walk, {offsets, Type::U32});
    const auto offsets_of = [&](Run run) { return reinterpret_cast<const uint32_t*>(input.load(run)); };
    uint64_t low = UINT64_MAX, high = 0, all_bits = base;
    walk.each_run([&](Run run) {
        std::for_each(offsets_of(run), offsets_of(run) + run.count, [&](uint64_t offset) {
            low = std::min(low, offset), high = std::max(high, offset), all_bits |= offset;
        });
    });
    if (all_bits % size != 0 || src.address % kBlock != 0) {
        fail(Fault::Alignment, call.site,
             "Gather needs a source on 32 bytes, and offsets that are multiples of %" PRIu64, size);
    }
    const uint8_t* source = walk.op.read(src + base + low, {high - low + size}, 1);
    produce(walk, walk.writes(dst), [&](uint8_t* result, Run run) {
        const uint32_t* at = offsets_of(run);
        for (uint64_t i = 0; i < run.count; ++i) std::memcpy(result + i * size, source + (at[i] - low), size);
    });
}

void vector_spread(VectorCall call, View dst, Place src) {
    if (!is_vector_core(call)) return;
    const uint64_t size = size_of(dst.type);
    Walk walk(call, size);
    walk.op.expect(src, Space::UB);
    if (walk.repeats) check_apart(walk.op, dst.place.address, src.address);
    const uint8_t* source = walk.op.read(src, {walk.repeats * kBlocksInRepeat * size}, kBlock);
    produce(walk, walk.writes(dst), [&](uint8_t* result, Run run) {
        for (uint64_t i = 0; i < kBlocksInRepeat; ++i)
            splat(result + i * kBlock, source + (run.repeat * kBlocksInRepeat + i) * size, size, kBlock);
    });
}

void gather_blocks(VectorCall call, View dst, Place src, Place offsets) {
    if (!is_vector_core(call)) return;
    Walk walk(call, size_of(dst.type));
    walk.op.expect(src, Space::UB);
    walk.op.expect(offsets, Space::UB);
    if (walk.repeats) check_apart(walk.op, dst.place.address, src.address);
    const auto* starts = reinterpret_cast<const uint32_t*>(
        walk.op.read(offsets, {walk.repeats * kBlocksInRepeat * sizeof(uint32_t)}, kBlock));
    produce(walk, walk.writes(dst), [&](uint8_t* result, Run run) {
        for (uint64_t i = 0; i < kBlocksInRepeat; ++i) {
            std::memcpy(result + i * kBlock,
                        walk.op.read(src + starts[run.repeat * kBlocksInRepeat + i], {kBlock}, kBlock), kBlock);
        }
    });
}

uint64_t gather_masked(Place dst, View src, Sieve sieve, Site site) {
    constexpr uint8_t patterns[] = {0, 0x55, 0xaa, 0x11, 0x22, 0x44, 0x88, 0xff};
    if (!runs_on(CoreKind::Vector, "GatherMask", site)) return 0;
    Op op(Pipe::V, "GatherMask", site);
    op.expect(dst, Space::UB);
    op.expect(src.place, Space::UB);
    const uint64_t size = size_of(src.type), pitch = src.block_stride * kBlock;
    std::vector<uint8_t> kept;
    for (uint64_t repeat = 0; repeat < sieve.repeats; ++repeat) {
        const uint8_t* values = op.read(src.place + repeat * src.repeat_stride * kBlock,
                                        {kBlock, pitch, ceil_div(sieve.lanes * size, kBlock)}, kBlock);
        const uint8_t* bits = sieve.pattern ? nullptr
                                            : op.read(sieve.bits + repeat * sieve.bits_stride * kBlock,
                                                      {ceil_div(sieve.lanes, 8)}, kBlock);
        for (uint64_t lane = 0; lane < sieve.lanes; ++lane) {
            const uint8_t* value = values + lane * size / kBlock * pitch + lane * size % kBlock;
            if ((bits ? bits[lane / 8] : patterns[sieve.pattern]) >> lane % 8 & 1)
                kept.insert(kept.end(), value, value + size);
        }
    }
    std::copy(kept.begin(), kept.end(), op.write(dst, {kept.size()}, kBlock));
    return kept.size() / size;
}

}  // namespace emulator
