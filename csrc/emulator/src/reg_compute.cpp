// Masks, and arithmetic on registers.
#include <algorithm>
#include <cstring>
#include <initializer_list>

#include "registers.h"

namespace emulator {
namespace {

constexpr size_t kWords = kRegisterBytes / 8;

// A register's worth of bytes that is not poisoned first.
struct Scratch {
    uint64_t words[kWords];

    uint8_t* at(size_t byte) { return reinterpret_cast<uint8_t*>(words) + byte; }
};
constexpr Scratch kZeros{};

size_t lanes_in(Type type) { return kRegisterBytes / size_of(type); }

using Operands = std::initializer_list<const Register*>;

// Uses the enabled lanes of each operand, and gives the origins of a value computed from them.
ALWAYS_INLINE uint64_t consume(Operands operands, size_t lane, const Mask& mask) {
    uint64_t origins = mask.origins;
    for (const Register* operand : operands) {
        use(*operand, lane, mask);
        origins |= operand->origins;
    }
    return origins;
}

void mark_computed(Register& dst, uint64_t origins) {
    dst.origins = origins;
    dst.source = {};
}

// Runs `compute(words)`, straight into `dst` if every lane is enabled.
template <typename Compute>
ALWAYS_INLINE void masked(Lanes lanes, Register& dst, const Mask& mask, Operands operands, Compute compute) {
    const size_t size = size_of(lanes.type);
    const uint64_t origins = consume(operands, size, mask);
    const bool full = is_full(mask, size);
    Scratch result;
    uint64_t* words = full ? dst.words : result.words;
    compute(words);
    if (lanes.flushes) flush_subnormals(lanes.type, words, kRegisterBytes / size);
    if (!full) blend(size, dst.words, words, lanes.merges ? dst.words : kZeros.words, mask);
    if (lanes.merges) {
        dst.origins |= origins;
    } else {
        mark_computed(dst, origins);
    }
}

const uint64_t* input(Lanes lanes, const uint64_t* words, Scratch& copy) {
    if (!lanes.flushes) return words;
    std::memcpy(copy.words, words, kRegisterBytes);
    flush_subnormals(lanes.type, copy.words, lanes_in(lanes.type));
    return copy.words;
}

bool cast_saturates(Conversion conversion) {
    if (!is_float(conversion.from) && (is_float(conversion.to) || size_of(conversion.to) > size_of(conversion.from)))
        return true;
    if (conversion.to == Type::F32) return false;
    const uint64_t control = control_register();
    if (!(control >> 60 & 1)) return conversion.saturates;
    return !(control >> (is_float(conversion.to) ? 48 : 59) & 1);
}

// CTRL bit 50 lets NaN through a saturating cast to fp8.
void keep_nans(uint8_t* results, const float* sources, size_t count) {
    for (size_t i = 0; i < count; ++i) results[i] = sources[i] != sources[i] ? 0x7f : results[i];
}

}  // namespace

Register::Register(int declared_at) : origins(0), line(declared_at) { std::memset(words, kPoison, sizeof words); }

void blend(size_t size, void* dst, const void* a, const void* b, const Mask& mask) {
    const uint64_t first_bytes = lane_bits(size) & 0xff, widen = (1u << size) - 1;
    for (size_t word = 0; word < kWords; ++word) {
        const uint64_t bits = (mask.bits[word / 8] >> word % 8 * 8 & first_bytes) * widen;  // one for each byte
        const uint64_t flags =
            ((bits * 0x0101010101010101 & 0x8040201008040201) + 0x7f7f7f7f7f7f7f7f) & 0x8080808080808080;
        const uint64_t chosen = (flags >> 7) * 0xff;
        static_cast<uint64_t*>(dst)[word] =
            (static_cast<const uint64_t*>(a)[word] & chosen) | (static_cast<const uint64_t*>(b)[word] & ~chosen);
    }
}

void mask_lanes(Mask& dst, size_t size, size_t count, size_t step) {
    const size_t bytes = std::min(count * size, kRegisterBytes);
    for (size_t word = 0; word < 4; ++word) {
        const size_t left = bytes - std::min(bytes, 64 * word);
        dst.bits[word] = step > 1 ? 0 : lane_bits(size) & (left >= 64 ? ~0ull : (1ull << left) - 1);
    }
    for (size_t byte = 0; step > 1 && byte < bytes; byte += step * size) dst.bits[byte / 64] |= 1ull << byte % 64;
    dst.origins = 0;
}

void mask_update(Mask& dst, size_t size, uint32_t& remaining) {
    count_mask_update();
    mask_lanes(dst, size, remaining, 1);
    remaining -= std::min<uint32_t>(remaining, kRegisterBytes / size);
}

void mask_logic(Binary op, Mask& dst, const Mask& a, const Mask& b, const Mask& mask) {
    for (size_t word = 0; word < 4; ++word) {
        const uint64_t x = a.bits[word], y = b.bits[word];
        dst.bits[word] = (op == Binary::And ? x & y : op == Binary::Or ? x | y : x ^ y) & mask.bits[word];
    }
    dst.origins = a.origins | b.origins | mask.origins;
}

void mask_select(Mask& dst, const Mask& a, const Mask& b, const Mask& mask) {
    for (size_t word = 0; word < 4; ++word)
        dst.bits[word] = (a.bits[word] & mask.bits[word]) | (b.bits[word] & ~mask.bits[word]);
    dst.origins = a.origins | b.origins | mask.origins;
}

void reg_unary(Unary op, Lanes lanes, Register& dst, const Register& src, const Mask& mask) {
    Scratch copy;
    masked(lanes, dst, mask, {&src},
           [&](void* result) { unary(op, lanes.type, result, input(lanes, src.words, copy), lanes_in(lanes.type)); });
}

void reg_binary(Binary op, Lanes lanes, Register& dst, const Register& a, const Register& b, const Mask& mask) {
    Scratch x, y;
    masked(lanes, dst, mask, {&a, &b}, [&](void* result) {
        binary(op, lanes.type, result, input(lanes, a.words, x), input(lanes, b.words, y), lanes_in(lanes.type));
    });
}

void reg_scalar(Binary op, Lanes lanes, Register& dst, const Register& a, const void* scalar, const Mask& mask) {
    Scratch filled;
    splat(filled.words, scalar, size_of(lanes.type), kRegisterBytes);
    masked(lanes, dst, mask, {&a},
           [&](void* result) { binary(op, lanes.type, result, a.words, filled.words, lanes_in(lanes.type)); });
}

void reg_multiply_add(Type type, Register& dst, const Register& a, const Register& b, const Register& addend,
                      const Mask& mask) {
    masked({type}, dst, mask, {&a, &b, &addend},
           [&](void* result) { multiply_add(type, result, a.words, b.words, addend.words, lanes_in(type)); });
}

void reg_compare(Comparison op, Type type, Mask& dst, const Register& a, const Register& b, const Mask& mask) {
    const uint64_t origins = consume({&a, &b}, size_of(type), mask);
    uint8_t truths[kRegisterBytes];
    compare(op, type, truths, a.words, b.words, lanes_in(type));
    const size_t size = size_of(type), per_word = 64 / size;
    for (size_t word = 0; word < 4; ++word) {
        uint64_t bits = 0;
        for (size_t i = 0; i < per_word; ++i) bits |= uint64_t{truths[word * per_word + i]} << i * size;
        dst.bits[word] = bits & mask.bits[word];
    }
    dst.origins = origins;
}

void reg_select(size_t size, Register& dst, const Register& a, const Register& b, const Mask& mask) {
    Mask others = mask;
    for (uint64_t& bits : others.bits) bits = ~bits & lane_bits(size);
    blend(size, dst.words, a.words, b.words, mask);
    mark_computed(dst, consume({&a}, size, mask) | consume({&b}, size, others));
}

void reg_fill(size_t size, Register& dst, const void* scalar) {
    splat(dst.words, scalar, size, kRegisterBytes);
    mark_computed(dst, 0);
}

void reg_spread_first(size_t size, Register& dst, const Register& src) {
    use(src, 0, size);
    reg_fill(size, dst, src.words);
    dst.origins = src.origins;
}

void reg_arange(Type type, Register& dst, const void* start, bool descending) {
    const size_t count = lanes_in(type);
    int32_t positions[kRegisterBytes];
    for (size_t i = 0; i < count; ++i) positions[i] = static_cast<int32_t>(descending ? count - 1 - i : i);
    Scratch steps;
    convert(type, steps.words, Type::I32, positions, count, Round::Even, false);
    reg_fill(size_of(type), dst, start);
    binary(Binary::Add, type, dst.words, dst.words, steps.words, count);
}

void reg_round(Type type, Round round, Register& dst, const Register& src, const Mask& mask) {
    masked({type}, dst, mask, {&src},
           [&](void* result) { round_whole(type, result, src.words, lanes_in(type), round); });
}

void reg_reduce(Binary op, Type type, size_t group_bytes, Register& dst, const Register& src, const Mask& mask) {
    const size_t size = size_of(type);
    Scratch values, result{};
    fill_identity(op, type, values.words, lanes_in(type));
    blend(size, values.words, src.words, values.words, mask);
    fold(op, type, result.words, values.words, lanes_in(type), group_bytes / size);
    if (op != Binary::Add && group_bytes == kRegisterBytes) {
        const uint64_t index = find_first(type, values.words, lanes_in(type), result.words);
        std::memcpy(result.at(size), &index, size);
    }
    mark_computed(dst, consume({&src}, size, mask));
    std::memcpy(dst.words, result.words, kRegisterBytes);
}

// The mask is read at the source's lanes. A disabled lane gives 0, as does the 0 that stands in for it.
void reg_cast(Conversion conversion, Register& dst, const Register& src, const Mask& mask) {
    const size_t to = size_of(conversion.to), from = size_of(conversion.from), lane = std::max(to, from);
    const size_t count = kRegisterBytes / lane;
    Scratch enabled, packed, result;
    const uint64_t* source = src.words;
    if (!is_full(mask, from < to && conversion.layout == 0 ? lane : from)) {
        blend(from, enabled.words, source, kZeros.words, mask);
        source = enabled.words;
    }
    if (from < to) {
        pick(packed.words, source, from, to / from, conversion.layout);
        source = packed.words;
    }
    convert(conversion.to, result.words, conversion.from, source, count, conversion.round, cast_saturates(conversion));
    if (to == 1 && conversion.from == Type::F32 && control_bit(50))
        keep_nans(result.at(0), reinterpret_cast<const float*>(source), count);
    spread(dst.words, result.words, to, lane / to, conversion.layout);
    mark_computed(dst, consume({&src}, lane, mask));
}

void reg_unpack(Type to, int layout, Register& dst, const Register& src, const Mask& mask) {
    Scratch enabled, packed;
    blend(1, enabled.words, src.words, kZeros.words, mask);
    pick(packed.words, enabled.words, 1, 4, layout);
    const uint64_t origins = consume({&src}, 4, mask);
    unpack_nibbles(to, dst.words, packed.at(0), lanes_in(to));
    mark_computed(dst, origins);
}

void reg_pack(Conversion conversion, Register& dst, const Register& src, const Mask& mask) {
    Scratch enabled, packed;
    blend(4, enabled.words, src.words, kZeros.words, mask);
    const uint64_t origins = consume({&src}, 4, mask);
    pack_nibbles(packed.at(0), conversion.from, enabled.words, lanes_in(conversion.from), conversion.round,
                 cast_saturates(conversion));
    spread(dst.words, packed.words, 1, 4, conversion.layout);
    mark_computed(dst, origins);
}

}  // namespace emulator
