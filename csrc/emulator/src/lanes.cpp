// Elementwise arithmetic. Only float and 32-bit integers have loops of their own: the rest are widened.
#include "lanes.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "op.h"

namespace emulator {
namespace {

constexpr size_t kChunk = 128;

// The pragma is true because operands coincide or are apart.
#if defined(__clang__)
#define FOR_LANES _Pragma("clang loop vectorize(assume_safety)") for (size_t i = 0; i < count; ++i)
#else
#define FOR_LANES _Pragma("GCC ivdep") for (size_t i = 0; i < count; ++i)
#endif

ALWAYS_INLINE int32_t bits_of(float value) { return __builtin_bit_cast(int32_t, value); }

// NaN wins, and +0 is above -0.
template <bool largest>
ALWAYS_INLINE float extreme(float a, float b) {
    const int32_t x = bits_of(a), y = bits_of(b);
    const bool above = (x ^ (x >> 31 & 0x7fffffff)) > (y ^ (y >> 31 & 0x7fffffff));
    const bool nan = ((x & 0x7fffffff) > 0x7f800000) | ((y & 0x7fffffff) > 0x7f800000);
    return __builtin_bit_cast(float, nan ? 0x7fffffff : above == largest ? x : y);
}

VECTORISED void float_binary(Binary op, float* dst, const float* a, const float* b, size_t count) {
    switch (op) {
        case Binary::Add: FOR_LANES dst[i] = a[i] + b[i]; break;
        case Binary::Sub: FOR_LANES dst[i] = a[i] - b[i]; break;
        case Binary::Mul: FOR_LANES dst[i] = a[i] * b[i]; break;
        case Binary::Div: FOR_LANES dst[i] = a[i] / b[i]; break;
        case Binary::Max: FOR_LANES dst[i] = extreme<true>(a[i], b[i]); break;
        default: FOR_LANES dst[i] = extreme<false>(a[i], b[i]);
    }
}

VECTORISED void float_unary(Unary op, float* dst, const float* src, size_t count) {
    switch (op) {
        case Unary::Abs: FOR_LANES dst[i] = std::fabs(src[i]); break;
        case Unary::Neg: FOR_LANES dst[i] = -src[i]; break;
        case Unary::Relu: FOR_LANES dst[i] = extreme<true>(src[i], 0); break;
        case Unary::Sqrt: FOR_LANES dst[i] = std::sqrt(src[i]); break;
        case Unary::Rsqrt: FOR_LANES dst[i] = 1 / std::sqrt(src[i]); break;
        case Unary::Reciprocal: FOR_LANES dst[i] = 1 / src[i]; break;
        case Unary::Exp:
            for (size_t i = 0; i < count; ++i) dst[i] = std::exp(src[i]);
            break;
        case Unary::Log2:
            for (size_t i = 0; i < count; ++i) dst[i] = std::log2(src[i]);
            break;
        case Unary::Log10:
            for (size_t i = 0; i < count; ++i) dst[i] = std::log10(src[i]);
            break;
        default:
            for (size_t i = 0; i < count; ++i) dst[i] = std::log(src[i]);
    }
}

VECTORISED void bitwise(Binary op, uint8_t* dst, const uint8_t* a, const uint8_t* b, size_t count) {
    switch (op) {
        case Binary::And: FOR_LANES dst[i] = a[i] & b[i]; break;
        case Binary::Or: FOR_LANES dst[i] = a[i] | b[i]; break;
        default: FOR_LANES dst[i] = a[i] ^ b[i];
    }
}

// Division truncates; by zero it gives all ones.
template <typename T>
T divide(T a, T b) {
    if (b == 0) return static_cast<T>(-1);
    if (std::is_signed_v<T> && b == static_cast<T>(-1)) return static_cast<T>(0 - static_cast<uint64_t>(a));
    return a / b;
}

// A shift by the width or more, which a negative count also is, leaves only the sign.
template <typename T>
ALWAYS_INLINE void integer_binary(Binary op, T* dst, const T* a, const T* b, size_t count) {
    using U = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
    constexpr U width = 8 * sizeof(T);
    switch (op) {
        case Binary::Add: FOR_LANES dst[i] = static_cast<T>(U(a[i]) + U(b[i])); break;
        case Binary::Sub: FOR_LANES dst[i] = static_cast<T>(U(a[i]) - U(b[i])); break;
        case Binary::Mul: FOR_LANES dst[i] = static_cast<T>(U(a[i]) * U(b[i])); break;
        case Binary::Max: FOR_LANES dst[i] = a[i] > b[i] ? a[i] : b[i]; break;
        case Binary::Min: FOR_LANES dst[i] = a[i] < b[i] ? a[i] : b[i]; break;
        case Binary::Div:
            for (size_t i = 0; i < count; ++i) dst[i] = divide(a[i], b[i]);
            break;
        case Binary::ShiftLeft: FOR_LANES dst[i] = U(b[i]) < width ? static_cast<T>(U(a[i]) << b[i]) : 0; break;
        default: FOR_LANES dst[i] = U(b[i]) < width ? a[i] >> b[i] : a[i] >> (width - 1) >> 1;
    }
}

VECTORISED void int32_binary(Binary op, int32_t* dst, const int32_t* a, const int32_t* b, size_t count) {
    integer_binary(op, dst, a, b, count);
}

template <typename T>
ALWAYS_INLINE void compare_lanes(Comparison op, uint8_t* dst, const T* a, const T* b, size_t count) {
    if (op == Comparison::GT || op == Comparison::GE) std::swap(a, b);
    switch (op) {
        case Comparison::EQ: FOR_LANES dst[i] = a[i] == b[i]; break;
        case Comparison::NE: FOR_LANES dst[i] = a[i] != b[i]; break;
        case Comparison::LT:
        case Comparison::GT: FOR_LANES dst[i] = a[i] < b[i]; break;
        default: FOR_LANES dst[i] = a[i] <= b[i];
    }
}

VECTORISED void compare_common(Comparison op, bool floats, uint8_t* dst, const void* a, const void* b, size_t count) {
    if (floats) return compare_lanes(op, dst, static_cast<const float*>(a), static_cast<const float*>(b), count);
    compare_lanes(op, dst, static_cast<const int32_t*>(a), static_cast<const int32_t*>(b), count);
}

// The type in which one without loops of its own is computed.
constexpr Type working_type(Type type) {
    if (is_float(type)) return Type::F32;
    return size_of(type) < 4 ? Type::I32 : type == Type::U32 ? Type::I64 : type;
}

// Calls `body(done, step, x, y)` on chunks of two operands in their working type.
template <typename Body>
void widened(Type type, const void* a, const void* b, size_t count, Body body) {
    uint64_t x[kChunk], y[kChunk];
    for (size_t done = 0; done < count; done += kChunk) {
        const size_t step = std::min(kChunk, count - done), offset = done * size_of(type);
        convert(working_type(type), x, type, static_cast<const uint8_t*>(a) + offset, step, Round::Even, false);
        if (b) convert(working_type(type), y, type, static_cast<const uint8_t*>(b) + offset, step, Round::Even, false);
        body(done, step, x, y);
    }
}

void store_chunk(Type type, void* dst, size_t done, const void* values, size_t step) {
    convert(type, static_cast<uint8_t*>(dst) + done * size_of(type), working_type(type), values, step, Round::Even,
            saturates(type));
}

// Negation, magnitude and ReLU are all a subtraction from zero or a maximum.
void integer_unary(Unary op, Type type, uint8_t* dst, const uint8_t* src, size_t count) {
    const uint64_t zeros[kChunk] = {};
    uint64_t negated[kChunk];
    for (size_t done = 0; done < count; done += kChunk) {
        const size_t step = std::min(kChunk, count - done), offset = done * size_of(type);
        if (op != Unary::Relu)
            binary(Binary::Sub, type, op == Unary::Neg ? static_cast<void*>(dst + offset) : negated, zeros,
                   src + offset, step);
        if (op != Unary::Neg)
            binary(Binary::Max, type, dst + offset, src + offset, op == Unary::Abs ? negated : zeros, step);
    }
}

}  // namespace

bool saturates(Type type) {
    if (identity().arch == 3510) return type == Type::F16 && control_bit(60) && !control_bit(48);
    return (type == Type::F16 || type == Type::BF16) && !control_bit(48);
}

void unary(Unary op, Type type, void* dst, const void* src, size_t count) {
    auto* to = static_cast<uint8_t*>(dst);
    const auto* from = static_cast<const uint8_t*>(src);
    if (op == Unary::Copy) {
        std::memmove(dst, src, count * size_of(type));
    } else if (op == Unary::Not) {
        for (size_t i = 0; i < count * size_of(type); ++i) to[i] = ~from[i];
    } else if (type == Type::F32) {
        float_unary(op, static_cast<float*>(dst), static_cast<const float*>(src), count);
    } else if (!is_float(type)) {
        integer_unary(op, type, to, from, count);
    } else {
        widened(type, src, nullptr, count, [&](size_t done, size_t step, void* x, void*) {
            unary(op, Type::F32, x, x, step);
            store_chunk(type, dst, done, x, step);
        });
    }
}

void binary(Binary op, Type type, void* dst, const void* a, const void* b, size_t count) {
    const auto as = [&](auto sample, auto function, size_t lanes) {
        using T = decltype(sample);
        function(op, static_cast<T*>(dst), static_cast<const T*>(a), static_cast<const T*>(b), lanes);
    };
    if (op == Binary::And || op == Binary::Or || op == Binary::Xor)
        return as(uint8_t{}, bitwise, count * size_of(type));
    switch (type) {
        case Type::F32: return as(float{}, float_binary, count);
        case Type::I32: return as(int32_t{}, int32_binary, count);
        case Type::U32: return as(uint32_t{}, [](auto... arguments) { integer_binary(arguments...); }, count);
        case Type::I64: return as(int64_t{}, [](auto... arguments) { integer_binary(arguments...); }, count);
        case Type::U64: return as(uint64_t{}, [](auto... arguments) { integer_binary(arguments...); }, count);
        default:
            widened(type, a, b, count, [&](size_t done, size_t step, void* x, void* y) {
                binary(op, working_type(type), x, x, y, step);
                store_chunk(type, dst, done, x, step);
            });
    }
}

void multiply_add(Type type, void* dst, const void* a, const void* b, const void* addend, size_t count) {
    for (size_t done = 0; done < count; done += kChunk) {
        const size_t step = std::min(kChunk, count - done), offset = done * size_of(type);
        const auto at = [&](const void* values) { return static_cast<const uint8_t*>(values) + offset; };
        void* result = static_cast<uint8_t*>(dst) + offset;
        if (!is_float(type)) {
            uint64_t products[kChunk];
            binary(Binary::Mul, type, products, at(a), at(b), step);
            binary(Binary::Add, type, result, products, at(addend), step);
            continue;
        }
        float x[kChunk], y[kChunk], z[kChunk];
        widen(x, type, at(a), step);
        widen(y, type, at(b), step);
        widen(z, type, at(addend), step);
        for (size_t i = 0; i < step; ++i) x[i] = std::fma(x[i], y[i], z[i]);
        narrow(type, result, x, step, saturates(type));
    }
}

VECTORISED void splat(void* dst, const void* element, size_t size, size_t bytes) {
    uint64_t word = 0;
    for (size_t i = 0; i < size; ++i) word |= uint64_t{static_cast<const uint8_t*>(element)[i]} << 8 * i;
    for (; size < 8; size *= 2) word |= word << 8 * size;
    for (size_t i = 0; i < bytes / 8; ++i) static_cast<uint64_t*>(dst)[i] = word;
}

void fill_identity(Binary op, Type type, void* dst, size_t count) {
    const float identity = op == Binary::Add ? 0 : op == Binary::Max ? -INFINITY : INFINITY;
    uint64_t element;
    convert(type, &element, Type::F32, &identity, 1, Round::Even, false);
    splat(dst, &element, size_of(type), count * size_of(type));
}

void fold(Binary op, Type type, void* dst, const void* src, size_t count, size_t group) {
    const size_t size = size_of(type);
    uint64_t values[32], even[16], odd[16];
    std::memcpy(values, src, count * size);
    const auto part = [&](auto sample) {
        using T = decltype(sample);
        for (size_t i = 0; i < count; ++i) {
            reinterpret_cast<T*>(even)[i] = reinterpret_cast<T*>(values)[2 * i];
            reinterpret_cast<T*>(odd)[i] = reinterpret_cast<T*>(values)[2 * i + 1];
        }
    };
    for (; group > 1; group /= 2) {
        count /= 2;
        size == 2 ? part(uint16_t{}) : size == 4 ? part(uint32_t{}) : part(uint64_t{});
        binary(op, type, values, even, odd, count);
    }
    std::memcpy(dst, values, count * size);
}

size_t find_first(Type type, const void* values, size_t count, const void* value) {
    const size_t size = size_of(type);
    uint8_t unequal;
    compare(Comparison::NE, type, &unequal, value, value, 1);
    const bool nan = unequal;
    for (size_t i = 0; i < count; ++i) {
        const uint8_t* element = static_cast<const uint8_t*>(values) + i * size;
        if (nan) compare(Comparison::NE, type, &unequal, element, element, 1);
        if (nan ? unequal : std::equal(element, element + size, static_cast<const uint8_t*>(value))) return i;
    }
    return 0;
}

void compare(Comparison op, Type type, uint8_t* dst, const void* a, const void* b, size_t count) {
    switch (type) {
        case Type::F32:
        case Type::I32: return compare_common(op, type == Type::F32, dst, a, b, count);
        case Type::I64:
            return compare_lanes(op, dst, static_cast<const int64_t*>(a), static_cast<const int64_t*>(b), count);
        case Type::U64:
            return compare_lanes(op, dst, static_cast<const uint64_t*>(a), static_cast<const uint64_t*>(b), count);
        default:
            widened(type, a, b, count, [&](size_t done, size_t step, void* x, void* y) {
                compare(op, working_type(type), dst + done, x, y, step);
            });
    }
}

}  // namespace emulator
