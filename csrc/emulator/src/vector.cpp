// Elementwise vector calls on tensors.
#include <algorithm>
#include <cinttypes>

#include "walk.h"

namespace emulator {
namespace {

constexpr uint64_t kReservedBytes = 8192;  // at the top of UB on 2201

struct Buffer {
    alignas(8) uint8_t bytes[kRepeatBytes];
};

// A tensor or a number, read a run at a time.
class Input {
public:
    Input(Walk& walk, View view, const void* scalar = nullptr, size_t size = 0) {
        if (scalar) {
            splat(buffer.bytes, scalar, size, kRepeatBytes);
        } else {
            operand = walk.reads(view);
        }
    }

    const uint8_t* load(Run run) { return operand.bytes ? operand.load(run, buffer.bytes) : buffer.bytes; }

    const uint8_t* load_flushed(Run run, Type type) {
        std::memmove(buffer.bytes, load(run), run.count * size_of(type));
        flush_subnormals(type, buffer.bytes, run.count);
        return buffer.bytes;
    }

    Operand operand;

private:
    Buffer buffer;
};

bool is_vector_core(const VectorCall& call) { return runs_on(CoreKind::Vector, call.name, call.site); }

// Calls `body(result, run)` and stores each result.
template <typename Body>
void produce(const Walk& walk, const Operand& dst, Body body) {
    Buffer result;
    walk.each_run([&](Run run) {
        body(result.bytes, run);
        dst.store(run, result.bytes);
    });
}

void leaky_relu(Type type, uint8_t* scaled, const uint8_t* values, size_t count) {
    static constexpr Buffer zeros{};
    uint8_t positive[kRepeatBytes];
    compare(Comparison::GT, type, positive, values, zeros.bytes, count);
    const size_t size = size_of(type);
    for (size_t i = 0; i < count; ++i) {
        if (positive[i]) std::memcpy(scaled + i * size, values + i * size, size);
    }
}

// On 2201 a signed shift to the left keeps the sign bit.
void restore_signs(size_t size, uint8_t* shifted, const uint8_t* values, size_t count) {
    for (size_t top = size - 1; top < count * size; top += size)
        shifted[top] = (shifted[top] & 0x7f) | (values[top] & 0x80);
}

template <typename T>
void choose(void* dst, const uint8_t* bits, uint64_t first, const void* a, const void* b, size_t count) {
    for (size_t i = 0; i < count; ++i) {
        static_cast<T*>(dst)[i] = static_cast<const T*>(bits[(first + i) / 8] >> (first + i) % 8 & 1 ? a : b)[i];
    }
}

void check_apart(const Op& op, uint64_t one, uint64_t other) {
    if (one == other) fail(Fault::Race, op.site, "%s cannot work in place", op.name);
}

}  // namespace

void vector_unary(VectorCall call, Unary op, View dst, View src) {
    if (!is_vector_core(call)) return;
    Walk walk(call, size_of(dst.type));
    Input input(walk, src);
    const Operand output = walk.writes(dst);
    walk.check_overlap(output, input.operand);
    const bool flushes = identity().arch == 3510 && op >= Unary::Exp;
    produce(walk, output, [&](uint8_t* result, Run run) {
        unary(op, dst.type, result, flushes ? input.load_flushed(run, dst.type) : input.load(run), run.count);
        if (flushes) flush_subnormals(dst.type, result, run.count);
    });
}

void vector_binary(VectorCall call, Binary op, Compound compound, View dst, View a, View b, const void* scalar) {
    if (!is_vector_core(call)) return;
    const Type type = dst.type;
    Walk walk(call, size_of(type));
    Input left(walk, a), right(walk, b, scalar, size_of(type));
    const Operand output = walk.writes(dst);
    const bool folds = op != Binary::Div && op <= Binary::Min && compound != Compound::AddToDst && type != Type::I16;
    walk.check_overlap(output, left.operand);
    walk.check_overlap(output, right.operand, folds);
    const bool flushes = identity().arch == 3510 && op == Binary::Div;
    const bool keeps_signs = identity().arch == 2201 && op == Binary::ShiftLeft && is_signed(type);
    produce(walk, output, [&](uint8_t* result, Run run) {
        const uint8_t* x = flushes ? left.load_flushed(run, type) : left.load(run);
        const uint8_t* y = flushes ? right.load_flushed(run, type) : right.load(run);
        if (compound == Compound::AddToDst)
            return multiply_add(type, result, x, y, output.load(run, result), run.count);
        binary(op, type, result, x, y, run.count);
        if (compound == Compound::ThenRelu) unary(Unary::Relu, type, result, result, run.count);
        if (compound == Compound::LeakyRelu) leaky_relu(type, result, x, run.count);
        if (flushes) flush_subnormals(type, result, run.count);
        if (keeps_signs) restore_signs(size_of(type), result, x, run.count);
    });
}

void vector_fill(VectorCall call, View dst, const void* scalar, bool counts_up) {
    if (!is_vector_core(call)) return;
    Walk walk(call, size_of(dst.type));
    Input value(walk, {}, scalar, size_of(dst.type));
    const Operand output = walk.writes(dst);
    if (!counts_up) return walk.each_run([&](Run run) { output.store(run, value.load(run)); });
    produce(walk, output, [&](uint8_t* result, Run run) {
        int32_t positions[kRepeatBytes];
        for (uint64_t i = 0; i < run.count; ++i)
            positions[i] = static_cast<int32_t>(run.repeat * walk.lanes + run.first + i);
        convert(dst.type, result, Type::I32, positions, run.count, Round::Even, false);
        binary(Binary::Add, dst.type, result, result, value.load(run), run.count);
    });
}

void vector_cast(VectorCall call, Round round, View dst, View src) {
    if (!is_vector_core(call)) return;
    Walk walk(call, std::max(size_of(dst.type), size_of(src.type)));
    Input input(walk, src);
    const Operand output = walk.writes(dst);
    walk.check_overlap(output, input.operand);
    const bool saturate =
        !is_float(dst.type) ? !control_bit(59) : !is_float(src.type) || (dst.type != Type::F32 && !control_bit(48));
    produce(walk, output, [&](uint8_t* result, Run run) {
        if (dst.type == src.type) return round_whole(dst.type, result, input.load(run), run.count, round);
        convert(dst.type, result, src.type, input.load(run), run.count, round, saturate);
    });
}

void vector_compare(VectorCall call, Comparison op, Place bits, View a, View b, const void* scalar) {
    if (!is_vector_core(call)) return;
    const size_t size = size_of(a.type);
    const bool older = identity().arch == 2201;
    if (older && call.extent.form != Extent::Count)
        call.extent = {Extent::Leading, static_cast<int64_t>(kRepeatBytes / size), 0, call.extent.repeats};
    Walk walk(call, size);
    if (older && a.type == Type::I32 && op != Comparison::EQ)
        fail(Fault::Unsupported, call.site, "on 2201, int32_t is compared only with EQ");
    if (older && call.extent.form == Extent::Count) walk.op.multiple("count", call.extent.value, walk.lanes);
    Input left(walk, a), right(walk, b, scalar, size);
    walk.op.expect(bits, Space::UB);
    std::vector<uint8_t> result(
        ceil_div(call.extent.form == Extent::Count ? walk.end() : walk.repeats * walk.lanes, 8));
    walk.each_run([&](Run run) {
        uint8_t truths[kRepeatBytes];
        compare(op, a.type, truths, left.load(run), right.load(run), run.count);
        const uint64_t first = run.repeat * walk.lanes + run.first;
        for (uint64_t i = 0; i < run.count; ++i) result[(first + i) / 8] |= truths[i] << (first + i) % 8;
    });
    std::copy(result.begin(), result.end(), walk.op.write(bits, {result.size()}, kBlock));
}

void vector_select(VectorCall call, bool reuses_bits, View dst, Place bits, View a, View b, const void* scalar) {
    if (!is_vector_core(call)) return;
    const size_t size = size_of(dst.type);
    Walk walk(call, size);
    if (identity().arch == 2201 && !reuses_bits) {  // the call orders its own uses of this scratch
        const uint64_t top = memory_size(Space::UB);
        std::memset(walk.op.access(Access::Atomic, {Space::UB, top - kReservedBytes, top}, {kReservedBytes}, kBlock),
                    kPoison, kReservedBytes);
    }
    Input left(walk, a), right(walk, b, scalar, size);
    walk.op.expect(bits, Space::UB);
    const uint8_t* chosen =
        walk.op.read(bits, {ceil_div(reuses_bits ? std::min(walk.end(), walk.lanes) : walk.end(), 8)}, kBlock);
    const Operand output = walk.writes(dst);
    walk.check_overlap(output, left.operand);
    walk.check_overlap(output, right.operand);
    const auto chooser = size == 1   ? choose<uint8_t>
                         : size == 2 ? choose<uint16_t>
                         : size == 4 ? choose<uint32_t>
                                     : choose<uint64_t>;
    produce(walk, output, [&](uint8_t* result, Run run) {
        chooser(result, chosen, (reuses_bits ? 0 : run.repeat * walk.lanes) + run.first, left.load(run),
                right.load(run), run.count);
    });
}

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
    constexpr uint64_t per_repeat = kRepeatBytes / kBlock;
    const uint64_t size = size_of(dst.type);
    Walk walk(call, size);
    walk.op.expect(src, Space::UB);
    if (walk.repeats) check_apart(walk.op, dst.place.address, src.address);
    const uint8_t* source = walk.op.read(src, {walk.repeats * per_repeat * size}, kBlock);
    produce(walk, walk.writes(dst), [&](uint8_t* result, Run run) {
        for (uint64_t i = 0; i < per_repeat; ++i)
            splat(result + i * kBlock, source + (run.repeat * per_repeat + i) * size, size, kBlock);
    });
}

}  // namespace emulator
