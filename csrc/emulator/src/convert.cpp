// Conversions between element types. The common ones are written without branches, so that they vectorise.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "emulator/formats.h"
#include "lanes.h"

namespace emulator {
namespace {

ALWAYS_INLINE uint32_t bits_of(float value) { return __builtin_bit_cast(uint32_t, value); }
ALWAYS_INLINE float float_of(uint32_t bits) { return __builtin_bit_cast(float, bits); }
ALWAYS_INLINE uint32_t choose(bool first, uint32_t a, uint32_t b) {
    return (a & -uint32_t{first}) | (b & ~-uint32_t{first});
}

VECTORISED void widen_f16(float* __restrict dst, const uint16_t* __restrict src, size_t count) {
    for (size_t i = 0; i < count; ++i) {
        const int32_t magnitude = src[i] & 0x7fff;
        const uint32_t normal = (magnitude << 13) + choose(magnitude >= 0x7c00, 224 << 23, 112 << 23);
        const uint32_t subnormal = bits_of(static_cast<float>(magnitude) * 0x1p-24f);
        dst[i] = float_of(choose(magnitude < 0x400, subnormal, normal) | (src[i] & 0x8000u) << 16);
    }
}

VECTORISED void widen_bf16(float* __restrict dst, const uint16_t* __restrict src, size_t count) {
    for (size_t i = 0; i < count; ++i) dst[i] = float_of(uint32_t{src[i]} << 16);
}

VECTORISED void narrow_f16(uint16_t* __restrict dst, const float* __restrict src, size_t count, bool saturate) {
    const int32_t ceiling = saturate ? 0x7bff : 0x7c00;
    const uint32_t nan = saturate ? 0 : 0x7fff;
    for (size_t i = 0; i < count; ++i) {
        const uint32_t bits = bits_of(src[i]), magnitude = bits & 0x7fffffff;
        const int32_t normal = (magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
        // Adding a half leaves exactly the bits of a subnormal result, rounded by the addition itself.
        const uint32_t subnormal = bits_of(float_of(magnitude) + 0.5f) - bits_of(0.5f);
        const uint32_t rounded =
            choose(static_cast<int32_t>(magnitude) < 113 << 23, subnormal, normal < ceiling ? normal : ceiling);
        dst[i] = static_cast<uint16_t>(
            choose(static_cast<int32_t>(magnitude) > 0x7f800000, nan, rounded | (bits >> 16 & 0x8000)));
    }
}

VECTORISED void narrow_bf16(uint16_t* __restrict dst, const float* __restrict src, size_t count, bool saturate) {
    const int32_t ceiling = saturate ? 0x7f7f : 0x7f80;
    const uint32_t nan = saturate ? 0 : 0x7fff;
    for (size_t i = 0; i < count; ++i) {
        const uint32_t bits = bits_of(src[i]), magnitude = bits & 0x7fffffff;
        const int32_t rounded = (magnitude + 0x7fff + (magnitude >> 16 & 1)) >> 16;
        const uint32_t result = (rounded < ceiling ? rounded : ceiling) | (bits >> 16 & 0x8000);
        dst[i] = static_cast<uint16_t>(choose(static_cast<int32_t>(magnitude) > 0x7f800000, nan, result));
    }
}

struct ByteTable {
    float values[256];

    explicit ByteTable(Type type) {
        for (uint32_t bits = 0; bits < 256; ++bits) values[bits] = decode(bits, format_of(type));
    }
};

// Holds every value of every integer type.
__extension__ typedef __int128 Wide;

uint64_t load_bits(const void* src, size_t size, size_t i) {
    switch (size) {
        case 1: return static_cast<const uint8_t*>(src)[i];
        case 2: return static_cast<const uint16_t*>(src)[i];
        case 4: return static_cast<const uint32_t*>(src)[i];
        default: return static_cast<const uint64_t*>(src)[i];
    }
}

void store_bits(void* dst, size_t size, size_t i, uint64_t bits) {
    switch (size) {
        case 1: static_cast<uint8_t*>(dst)[i] = static_cast<uint8_t>(bits); break;
        case 2: static_cast<uint16_t*>(dst)[i] = static_cast<uint16_t>(bits); break;
        case 4: static_cast<uint32_t*>(dst)[i] = static_cast<uint32_t>(bits); break;
        default: static_cast<uint64_t*>(dst)[i] = bits;
    }
}

Wide integer_of(uint64_t bits, Type type) {
    const int spare = 64 - 8 * static_cast<int>(size_of(type));
    return is_signed(type) ? Wide{static_cast<int64_t>(bits << spare) >> spare} : Wide{bits};
}

// Keeps a trace of the bits that do not fit, so that rounding the result again rounds the integer once.
double nearly(Wide value) {
    uint64_t magnitude = static_cast<uint64_t>(value < 0 ? -value : value);
    if (magnitude >> 53) magnitude = (magnitude & ~0x7ffull) | (magnitude & 0x7ff ? 0x800 : 0);
    return value < 0 ? -static_cast<double>(magnitude) : static_cast<double>(magnitude);
}

double rounded(double value, Round round) {
    switch (round) {
        case Round::Floor: return std::floor(value);
        case Round::Ceil: return std::ceil(value);
        case Round::Away: return std::round(value);
        case Round::Trunc: return std::trunc(value);
        default: return std::nearbyint(value);
    }
}

Wide whole(double value, Round round) {
    if (std::isnan(value)) return 0;
    value = rounded(std::clamp(value, -0x1p100, 0x1p100), round);
    return std::fabs(value) < 0x1p62 ? Wide{static_cast<int64_t>(value)} : static_cast<Wide>(value);
}

// Whether the host's own conversion gives the result.
VECTORISED bool convert_natively(Type to, void* dst, Type from, const void* src, size_t count, Round round) {
    if (to == from && !is_float(to)) {
        std::memmove(dst, src, count * size_of(to));
    } else if (to == Type::F32 && from == Type::I32 && round == Round::Even) {
        for (size_t i = 0; i < count; ++i)
            static_cast<float*>(dst)[i] = static_cast<float>(static_cast<const int32_t*>(src)[i]);
    } else {
        return false;
    }
    return true;
}

uint64_t convert_one(Type to, Type from, uint64_t bits, Round round, bool saturate) {
    double real = 0;
    if (is_float(from)) {
        real =
            from == Type::F64 ? __builtin_bit_cast(double, bits) : decode(static_cast<uint32_t>(bits), format_of(from));
    } else if (is_float(to)) {
        real = nearly(integer_of(bits, from));
    }
    if (to == Type::F64) return __builtin_bit_cast(uint64_t, real);
    if (is_float(to)) return encode(real, format_of(to), round, saturate && to != Type::F32);

    const Wide value = is_float(from) ? whole(real, round) : integer_of(bits, from);
    const Wide high = (Wide{1} << (8 * size_of(to) - is_signed(to))) - 1, low = is_signed(to) ? -high - 1 : 0;
    return static_cast<uint64_t>(saturate || std::isinf(real) ? std::clamp(value, low, high) : value);
}

}  // namespace

void widen(float* dst, Type type, const void* src, size_t count) {
    if (type == Type::F16) return widen_f16(dst, static_cast<const uint16_t*>(src), count);
    if (type == Type::BF16) return widen_bf16(dst, static_cast<const uint16_t*>(src), count);
    if (type == Type::F32) return static_cast<void>(std::memmove(dst, src, count * sizeof(float)));
    static const ByteTable e4m3(Type::E4M3), e5m2(Type::E5M2);
    const ByteTable& table = type == Type::E4M3 ? e4m3 : e5m2;
    for (size_t i = 0; i < count; ++i) dst[i] = table.values[static_cast<const uint8_t*>(src)[i]];
}

void narrow(Type type, void* dst, const float* src, size_t count, bool saturate) {
    if (type == Type::F16) return narrow_f16(static_cast<uint16_t*>(dst), src, count, saturate);
    if (type == Type::BF16) return narrow_bf16(static_cast<uint16_t*>(dst), src, count, saturate);
    if (type == Type::F32) return static_cast<void>(std::memmove(dst, src, count * sizeof(float)));
    const Format format = format_of(type);
    for (size_t i = 0; i < count; ++i)
        static_cast<uint8_t*>(dst)[i] = static_cast<uint8_t>(encode(src[i], format, Round::Even, saturate));
}

void convert(Type to, void* dst, Type from, const void* src, size_t count, Round round, bool saturate) {
    const bool floats = is_float(to) && is_float(from) && to != Type::F64 && from != Type::F64;
    const size_t to_size = size_of(to), from_size = size_of(from);
    if (floats && (round == Round::Even || to == Type::F32)) {
        constexpr size_t kChunk = 256;
        float values[kChunk];
        for (size_t done = 0; done < count; done += kChunk) {
            const size_t step = std::min(kChunk, count - done);
            widen(values, from, static_cast<const uint8_t*>(src) + done * from_size, step);
            narrow(to, static_cast<uint8_t*>(dst) + done * to_size, values, step, saturate);
        }
        return;
    }
    if (convert_natively(to, dst, from, src, count, round)) return;
    for (size_t i = 0; i < count; ++i)
        store_bits(dst, to_size, i, convert_one(to, from, load_bits(src, from_size, i), round, saturate));
}

void unpack_nibbles(Type to, void* dst, const uint8_t* src, size_t count) {
    float values[256];
    for (size_t i = 0; i < count; ++i) values[i] = static_cast<float>(((src[i / 2] >> i % 2 * 4 & 15) ^ 8) - 8);
    narrow(to, dst, values, count, false);
}

void pack_nibbles(uint8_t* dst, Type from, const void* src, size_t count, Round round, bool saturate) {
    int8_t values[256];
    convert(Type::I8, values, from, src, count, round, saturate);
    const auto nibble = [&](size_t i) { return (saturate ? std::clamp<int>(values[i], -8, 7) : values[i]) & 15; };
    for (size_t i = 0; i < count; i += 2) dst[i / 2] = static_cast<uint8_t>(nibble(i) | nibble(i + 1) << 4);
}

void round_whole(Type type, void* dst, const void* src, size_t count, Round round) {
    const Format format = format_of(type);
    for (size_t i = 0; i < count; ++i) {
        const float value = decode(static_cast<uint32_t>(load_bits(src, size_of(type), i)), format);
        store_bits(dst, size_of(type), i, encode(rounded(value, round), format));
    }
}

VECTORISED void flush_subnormals(Type type, void* values, size_t count) {
    if (type == Type::F32) {
        auto* bits = static_cast<uint32_t*>(values);
        for (size_t i = 0; i < count; ++i) bits[i] &= bits[i] & 0x7f800000 ? 0xffffffff : 0x80000000;
    } else if (type == Type::F16) {
        auto* bits = static_cast<uint16_t*>(values);
        for (size_t i = 0; i < count; ++i) bits[i] &= bits[i] & 0x7c00 ? 0xffff : 0x8000;
    }
}

}  // namespace emulator
