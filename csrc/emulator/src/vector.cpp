// Elementwise vector calls on tensors.
#include <algorithm>

#include "walk.h"

namespace emulator {
namespace {

constexpr uint64_t kReservedBytes = 8192;  // at the top of UB on 2201

struct ComparisonRegister {
    uint8_t bits[16];
};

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

}  // namespace

void vector_unary(VectorCall call, Unary op, View dst, View src) {
    if (!is_vector_core(call)) return;
    Walk walk(call, size_of(dst.type), 255, op == Unary::Copy);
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

void vector_unpack(VectorCall call, View dst, View src) {
    if (!is_vector_core(call)) return;
    Walk walk(call, size_of(dst.type));
    walk.op.expect(src.place, Space::UB);
    walk.op.field("the block stride of int4b_t, on the emulator,", src.block_stride, 1, 1);
    walk.op.multiple("the source's address", src.place.address, kBlock);
    const uint64_t stride = src.repeat_stride == View::kPacked ? walk.lanes / 2 : src.repeat_stride * kBlock;
    const Operand output = walk.writes(dst);
    const uint64_t written = walk.repeats ? output.offset(walk.repeats - 1, walk.lanes - 1) + output.size : 0;
    produce(walk, output, [&](uint8_t* result, Run run) {
        walk.op.multiple("the lanes of int4b_t", run.first | run.count, 2);
        const Place from = src.place + run.repeat * stride + run.first / 2;
        if (from.address - output.address < std::min(written, dst.place.bound - output.address))
            fail(Fault::Race, call.site, "the source and destination of a Cast from int4b_t overlap");
        unpack_nibbles(dst.type, result, walk.op.read(from, {run.count / 2}, 1), run.count);
    });
}

void vector_pack(VectorCall call, Round round, View dst, View src) {
    if (!is_vector_core(call)) return;
    Walk walk(call, size_of(src.type));
    walk.op.expect(dst.place, Space::UB);
    walk.op.field("the block stride of int4b_t, on the emulator,", dst.block_stride, 1, 1);
    walk.op.multiple("the destination's address", dst.place.address, kBlock);
    const uint64_t stride = dst.repeat_stride == View::kPacked ? walk.lanes / 2 : dst.repeat_stride * kBlock;
    Input input(walk, src);
    const Operand& source = input.operand;
    const uint64_t read = walk.repeats ? source.offset(walk.repeats - 1, walk.lanes - 1) + source.size : 0;
    walk.each_run([&](Run run) {
        walk.op.multiple("the lanes of int4b_t", run.first | run.count, 2);
        const Place to = dst.place + run.repeat * stride + run.first / 2;
        if (to.address - source.address < std::min(read, src.place.bound - source.address))
            fail(Fault::Race, call.site, "the source and destination of a Cast to int4b_t overlap");
        pack_nibbles(walk.op.write(to, {run.count / 2}, 1), src.type, input.load(run), run.count, round,
                     !control_bit(59));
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
    std::vector<uint8_t> result(
        ceil_div(call.extent.form == Extent::Count ? walk.end() : walk.repeats * walk.lanes, 8));
    walk.each_run([&](Run run) {
        uint8_t truths[kRepeatBytes];
        compare(op, a.type, truths, left.load(run), right.load(run), run.count);
        const uint64_t first = run.repeat * walk.lanes + run.first;
        for (uint64_t i = 0; i < run.count; ++i) result[(first + i) / 8] |= truths[i] << (first + i) % 8;
    });
    if (bits.space != Space::None || result.size() > sizeof(ComparisonRegister)) walk.op.expect(bits, Space::UB);
    std::copy(result.begin(), result.end(),
              bits.space == Space::None ? core_local<ComparisonRegister>().bits
                                        : walk.op.write(bits, {result.size()}, kBlock));
}

void store_comparison(Place bits, Site site) {
    if (!runs_on(CoreKind::Vector, "GetCmpMask", site)) return;
    Op op(Pipe::V, "GetCmpMask", site);
    op.expect(bits, Space::UB);
    std::memcpy(op.write(bits, {sizeof(ComparisonRegister)}, sizeof(ComparisonRegister)),
                &core_local<ComparisonRegister>(), sizeof(ComparisonRegister));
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

}  // namespace emulator
