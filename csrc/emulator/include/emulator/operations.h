// The elementwise operations that the register and tensor calls share.
#pragma once

#include "abi.h"

namespace emulator {

enum class Unary : uint8_t { Copy, Abs, Neg, Relu, Not, Exp, Ln, Log2, Log10, Sqrt, Rsqrt, Reciprocal };
enum class Binary : uint8_t { Add, Sub, Mul, Div, Max, Min, And, Or, Xor, ShiftLeft, ShiftRight };
enum class Comparison : uint8_t { LT, GT, EQ, LE, GE, NE };  // in the order of CMPMODE

}  // namespace emulator
