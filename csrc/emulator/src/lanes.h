// Arithmetic on runs of elements. A destination may be a source, but may not partly overlap one.
#pragma once

#include "emulator/operations.h"

// Builds a function for AVX2 as well, and picks one when the library is loaded.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif

#define ALWAYS_INLINE inline __attribute__((always_inline))

namespace emulator {

constexpr size_t size_of(Type type) {
    switch (type) {
        case Type::F16:
        case Type::BF16:
        case Type::I16:
        case Type::U16: return 2;
        case Type::F32:
        case Type::I32:
        case Type::U32: return 4;
        case Type::F64:
        case Type::I64:
        case Type::U64: return 8;
        default: return 1;
    }
}

constexpr bool is_float(Type type) { return type <= Type::E5M2; }
constexpr bool is_signed(Type type) {
    return type == Type::I8 || type == Type::I16 || type == Type::I32 || type == Type::I64;
}

// Between float and the floating-point types no wider than it. Narrowing rounds to nearest even.
// Saturation turns infinities and overflows into the largest finite value, and NaN into 0.
void widen(float* dst, Type type, const void* src, size_t count);
void narrow(Type type, void* dst, const float* src, size_t count, bool saturate);

// Between any two types. An integer that does not saturate keeps its low bits.
void convert(Type to, void* dst, Type from, const void* src, size_t count, Round round, bool saturate);

// Whether the running core's control register makes arithmetic in `type` saturate.
bool saturates(Type type);

// 16-bit floats are computed in float and rounded once. Integers wrap.
void unary(Unary op, Type type, void* dst, const void* src, size_t count);
void binary(Binary op, Type type, void* dst, const void* a, const void* b, size_t count);

// Rounds once.
void multiply_add(Type type, void* dst, const void* a, const void* b, const void* addend, size_t count);

// At most 256 signed 4-bit integers, as floats; and the reverse.
void unpack_nibbles(Type to, void* dst, const uint8_t* src, size_t count);
void pack_nibbles(uint8_t* dst, Type from, const void* src, size_t count, Round round, bool saturate);
// Rounds floats to whole numbers of the same type.
void round_whole(Type type, void* dst, const void* src, size_t count, Round round);

// Fills `bytes`, a multiple of 8, with copies of an element.
void splat(void* dst, const void* element, size_t size, size_t bytes);

// The value that leaves a sum, maximum or minimum as it is.
void fill_identity(Binary op, Type type, void* dst, size_t count);

// Folds each `group` neighbours, a power of two, as a tree. Takes at most 256 bytes.
void fold(Binary op, Type type, void* dst, const void* src, size_t count, size_t group);

// Where `value` first stands. All NaNs count as one value.
size_t find_first(Type type, const void* values, size_t count, const void* value);

// Writes 1 or 0 for each pair.
void compare(Comparison op, Type type, uint8_t* dst, const void* a, const void* b, size_t count);

// Replaces subnormal floats by zeros of their sign.
void flush_subnormals(Type type, void* values, size_t count);

}  // namespace emulator
