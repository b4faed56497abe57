// The narrow floating-point formats, converted one value at a time.
#pragma once

#include "abi.h"

namespace emulator {

struct Format {
    int exponent_bits;
    int fraction_bits;
    bool has_infinity;

    constexpr int bias() const { return (1 << (exponent_bits - 1)) - 1; }
    constexpr uint32_t sign() const { return 1u << (exponent_bits + fraction_bits); }
    constexpr uint32_t nan() const { return sign() - 1; }
    constexpr uint32_t overflow() const { return has_infinity ? sign() - (1u << fraction_bits) : nan(); }
    constexpr uint32_t largest() const { return overflow() - 1; }
};

constexpr Format format_of(Type type) {
    switch (type) {
        case Type::F16: return {5, 10, true};
        case Type::BF16: return {8, 7, true};
        case Type::E4M3: return {4, 3, false};
        case Type::E5M2: return {5, 2, true};
        default: return {8, 23, true};
    }
}

// Whether a magnitude goes up by one when `rest`, of which `half` is half a unit, is dropped from it.
constexpr bool rounds_up(Round round, bool negative, bool odd, uint64_t rest, uint64_t half) {
    switch (round) {
        case Round::Even: return rest > half || (rest == half && odd);
        case Round::Away: return rest >= half;
        case Round::Floor: return rest != 0 && negative;
        case Round::Ceil: return rest != 0 && !negative;
        case Round::Odd: return rest != 0 && !odd;
        default: return false;
    }
}

// Saturation turns infinities and overflows into the largest finite value, and NaN into 0.
constexpr uint32_t encode(double value, Format format, Round round = Round::Even, bool saturate = false) {
    const uint64_t bits = __builtin_bit_cast(uint64_t, value);
    const bool negative = bits >> 63;
    const uint32_t sign = negative ? format.sign() : 0;
    const int stored = static_cast<int>(bits >> 52 & 0x7ff);
    uint64_t fraction = bits & ((1ull << 52) - 1);
    if (stored == 0x7ff && fraction != 0) return saturate ? 0 : sign | format.nan();
    if (stored == 0x7ff) return sign | (saturate ? format.largest() : format.overflow());

    if (stored != 0) fraction |= 1ull << 52;
    const int exponent = stored - 1023 + format.bias();
    int dropped = 52 - format.fraction_bits + (exponent < 1 ? 1 - exponent : 0);
    if (dropped > 60) dropped = 60;
    uint64_t result = fraction >> dropped;
    result += rounds_up(round, negative, result & 1, fraction & ((1ull << dropped) - 1), 1ull << (dropped - 1));
    if (exponent > 1) result += static_cast<uint64_t>(exponent - 1) << format.fraction_bits;
    if (result <= format.largest()) return sign | static_cast<uint32_t>(result);

    const bool inwards =
        round == Round::Trunc || round == Round::Odd || round == (negative ? Round::Ceil : Round::Floor);
    return sign | (saturate || inwards ? format.largest() : format.overflow());
}

constexpr float decode(uint32_t bits, Format format) {
    const uint32_t magnitude = bits & (format.sign() - 1);
    double value = 0;
    if (magnitude > format.largest()) {
        value = format.has_infinity && magnitude == format.overflow() ? __builtin_inf() : __builtin_nan("");
    } else {
        const int exponent = static_cast<int>(magnitude >> format.fraction_bits);
        const uint32_t unit = 1u << format.fraction_bits;
        const uint64_t scale = (exponent ? exponent : 1) - format.bias() - format.fraction_bits + 1023;
        value = ((magnitude & (unit - 1)) + (exponent ? unit : 0)) * __builtin_bit_cast(double, scale << 52);
    }
    return static_cast<float>(bits & format.sign() ? -value : value);
}

}  // namespace emulator
