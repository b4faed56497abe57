// Reductions on tensors. Sums are pairwise.
#include <algorithm>

#include "walk.h"

namespace emulator {
namespace {

// Every repeat whole, with the identity in the lanes that are off.
std::vector<uint8_t> enabled_values(Walk& walk, Binary op, View src) {
    const Operand input = walk.reads(src);
    std::vector<uint8_t> values(walk.repeats * kRepeatBytes);
    if (walk.repeats) fill_identity(op, src.type, values.data(), walk.repeats * walk.lanes);
    walk.each_run([&](Run run) {
        uint8_t* into = &values[run.repeat * kRepeatBytes + run.first * input.size];
        std::memmove(into, input.load(run, into), run.count * input.size);
    });
    return values;
}

// Puts a repeat's index beside its value, or in its place.
void add_index(Reported reported, Type type, uint8_t* result, const uint8_t* values, uint64_t lanes) {
    const size_t size = size_of(type);
    const uint64_t index = find_first(type, values, lanes, result);
    if (reported == Reported::IndexValue) std::memcpy(result + size, result, size);
    std::memcpy(reported == Reported::ValueIndex ? result + size : result, &index,
                reported == Reported::Index ? sizeof(uint32_t) : size);
}

}  // namespace

void vector_reduce(VectorCall call, Binary op, size_t group_bytes, Reported reported, Place dst, int64_t dst_stride,
                   View src) {
    if (!runs_on(CoreKind::Vector, call.name, call.site)) return;
    const uint64_t size = size_of(src.type), group = group_bytes / size;
    Walk walk(call, size);
    walk.op.expect(dst, Space::UB);
    walk.op.field("dstRepStride", dst_stride, 0, 65535);
    const std::vector<uint8_t> values = enabled_values(walk, op, src);
    const uint64_t each = reported == Reported::Value   ? size
                          : reported == Reported::Index ? sizeof(uint32_t)
                                                        : 2 * size;
    const uint64_t unit = each * (walk.lanes / group), pitch = dst_stride * unit;

    // Groups after the last enabled lane write nothing.
    std::vector<uint64_t> written(walk.repeats);
    walk.each_run([&](Run run) { written[run.repeat] = ceil_div(run.first + run.count, group) * each; });
    if (walk.repeats == 0) return;
    const uint64_t last = walk.repeats - 1, alignment = std::min(unit, kBlock);
    walk.op.write(dst, {written[0], pitch, pitch ? last : 1}, alignment);
    uint8_t* target = walk.op.write(dst + last * pitch, {written[last]}, alignment) - last * pitch;
    for (uint64_t repeat = 0; repeat < walk.repeats; ++repeat) {
        alignas(8) uint8_t result[kRepeatBytes];
        fold(op, src.type, result, &values[repeat * kRepeatBytes], walk.lanes, group);
        if (reported != Reported::Value)
            add_index(reported, src.type, result, &values[repeat * kRepeatBytes], walk.lanes);
        std::memcpy(target + repeat * pitch, result, written[repeat]);
    }
}

void vector_reduce_all(VectorCall call, Binary op, bool with_index, Place dst, View src, Place work) {
    if (!runs_on(CoreKind::Vector, call.name, call.site)) return;
    const uint64_t size = size_of(src.type);
    Walk walk(call, size, INT32_MAX);
    walk.op.expect(dst, Space::UB);
    const std::vector<uint8_t> values = enabled_values(walk, op, src);
    if (values.empty()) return;
    std::memset(walk.op.write(work, {walk.repeats * size}, kBlock), kPoison, walk.repeats * size);

    std::vector<uint8_t> level = values;
    for (uint64_t count = walk.repeats * walk.lanes; count > 1; count = ceil_div(count, walk.lanes)) {
        std::vector<uint8_t> next(round_up(ceil_div(count, walk.lanes) * size, kRepeatBytes));
        fill_identity(op, src.type, next.data(), next.size() / size);
        for (uint64_t i = 0; i * walk.lanes < count; ++i)
            fold(op, src.type, &next[i * size], &level[i * kRepeatBytes], walk.lanes, walk.lanes);
        level.swap(next);
    }
    if (with_index) add_index(Reported::ValueIndex, src.type, level.data(), values.data(), walk.repeats * walk.lanes);
    const uint64_t bytes = with_index ? 2 * size : size;
    std::memcpy(walk.op.write(dst, {bytes}, size), level.data(), bytes);
}

}  // namespace emulator
