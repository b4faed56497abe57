// The matrix product. L0A holds fractals column by column on 3510 and row by row on 2201; L0B holds the
// transposed operand column by column; L0C holds columns of 16 elements.
#include <algorithm>
#include <cfloat>
#include <cstring>
#include <vector>

#include "emulator/cube_abi.h"
#include "lanes.h"
#include "op.h"

namespace emulator {
namespace {

constexpr uint64_t kSide = kFractalRows;
constexpr uint64_t kRowsAtOnce = 4;
constexpr int kSelfOrderingFractals = 10;  // a product this large finishes before the next one reads its result

// Integers are held unsigned, so that an overflow wraps.
void to_working(float* dst, Type type, const uint8_t* src, size_t count) { widen(dst, type, src, count); }
void to_working(uint32_t* dst, Type, const uint8_t* src, size_t count) {
    for (size_t i = 0; i < count; ++i) dst[i] = static_cast<uint32_t>(static_cast<int8_t>(src[i]));
}

struct Operands {
    uint8_t* c;
    const uint8_t *a, *b;
    uint64_t rows, panels;   // of the result, in elements and in columns of 16
    uint64_t width, slices;  // the elements in a fractal's row, and the fractals along k
    uint64_t a_down, a_across, a_fractals;
};

// c[rows][16] += a[rows][k] * b[k][16], adding in the order of k.
template <typename T>
ALWAYS_INLINE void multiply_panel(T* c, const T* a, uint64_t pitch, const T* b, uint64_t rows, uint64_t k) {
    typedef T Half __attribute__((vector_size(32), aligned(4), may_alias));
    for (uint64_t row = 0; row < rows; row += kRowsAtOnce) {
        Half* results = reinterpret_cast<Half*>(c + row * kSide);
        Half sums[2 * kRowsAtOnce];
#pragma GCC unroll 8
        for (uint64_t i = 0; i < 2 * kRowsAtOnce; ++i) sums[i] = results[i];
        for (uint64_t step = 0; step < k; ++step) {
            const Half* line = reinterpret_cast<const Half*>(b + step * kSide);
#pragma GCC unroll 8
            for (uint64_t i = 0; i < 2 * kRowsAtOnce; ++i) sums[i] += a[(row + i / 2) * pitch + step] * line[i % 2];
        }
#pragma GCC unroll 8
        for (uint64_t i = 0; i < 2 * kRowsAtOnce; ++i) results[i] = sums[i];
    }
}

VECTORISED void panel(float* c, const float* a, uint64_t pitch, const float* b, uint64_t rows, uint64_t k) {
    multiply_panel(c, a, pitch, b, rows, k);
}

VECTORISED void panel(uint32_t* c, const uint32_t* a, uint64_t pitch, const uint32_t* b, uint64_t rows, uint64_t k) {
    multiply_panel(c, a, pitch, b, rows, k);
}

template <typename T>
void compute(const Operands& on, const Product& product) {
    const uint64_t pitch = on.slices * on.width, cells = kSide * on.width;
    std::vector<T> a(on.rows * pitch), b(pitch * kSide), fractal(cells);
    if (product.flat_row) to_working(a.data(), product.a, on.a, product.k);
    for (uint64_t row = 0; !product.flat_row && row < on.rows; row += kSide) {
        for (uint64_t slice = 0; slice < on.slices; ++slice) {
            to_working(fractal.data(), product.a, on.a + (row / kSide * on.a_down + slice * on.a_across) * kFractal,
                       cells);
            for (uint64_t i = 0; i < kSide; ++i)
                std::copy_n(&fractal[i * on.width], on.width, &a[(row + i) * pitch + slice * on.width]);
        }
    }
    for (uint64_t column = 0; column < on.panels; ++column) {
        for (uint64_t slice = 0; slice < on.slices; ++slice) {
            to_working(fractal.data(), product.b, on.b + (slice * on.panels + column) * kFractal, cells);
            for (uint64_t step = 0; step < on.width; ++step) {
                for (uint64_t i = 0; i < kSide; ++i)
                    b[(slice * on.width + step) * kSide + i] = fractal[i * on.width + step];
            }
        }
        panel(reinterpret_cast<T*>(on.c) + column * on.rows * kSide, a.data(), pitch, b.data(), on.rows, product.k);
    }
}

VECTORISED void saturate(float* values, size_t count) {
    for (size_t i = 0; i < count; ++i) {
        const float value = values[i] == values[i] ? values[i] : 0;
        values[i] = value > FLT_MAX ? FLT_MAX : value < -FLT_MAX ? -FLT_MAX : value;
    }
}

void start_from_bias(Op& op, const Operands& on, Place bias) {
    constexpr uint64_t line = kSide * sizeof(float);
    op.expect(bias, Space::Bias);
    const uint8_t* table = op.read({bias.space, bias.address, round_up(bias.bound, line)}, {on.panels * line}, line);
    for (uint64_t i = 0; i < on.panels * on.rows; ++i) std::memcpy(on.c + i * line, table + i / on.rows * line, line);
}

Operands lay_out(const Product& product) {
    Operands on{};
    on.rows = round_up(product.m, kSide);
    on.panels = ceil_div(product.n, kSide);
    on.width = kBlock / size_of(product.a);
    on.slices = ceil_div(product.k, on.width);
    const bool by_columns = identity().arch == 3510;
    const uint64_t tall = on.rows / kSide,
                   stored = product.pads_k && product.a == Type::F32 ? round_up(on.slices, 2) : on.slices;
    on.a_down = by_columns ? 1 : stored;
    on.a_across = by_columns ? tall : 1;
    on.a_fractals = (tall - 1) * on.a_down + (on.slices - 1) * on.a_across + 1;
    return on;
}

}  // namespace

void multiply(Place c, Place a, Place b, Place bias, Product product, Site site) {
    if (!runs_on(CoreKind::Cube, "Mmad", site)) return;
    Op op(Pipe::M, "Mmad", site);
    op.expect(c, Space::L0C);
    op.expect(a, Space::L0A);
    op.expect(b, Space::L0B);
    op.field("m", product.m, 0, 4095);
    op.field("n", product.n, 0, 4095);
    op.field("k", product.k, 0, 4095);
    if (product.m == 0 || product.n == 0 || product.k == 0) return;
    if (product.unit_flag) op.follow(Pipe::FIX);

    Operands on = lay_out(product);
    const uint64_t cells = on.rows * on.panels * kSide;
    on.a = op.read(a, {product.flat_row ? product.k * size_of(product.a) : on.a_fractals * kFractal}, kFractal);
    on.b = op.read(b, {on.slices * on.panels * kFractal}, kFractal);
    on.c = op.write(c, {cells * sizeof(float)}, 2 * kFractal);
    if (bias.space != Space::None) {
        start_from_bias(op, on, bias);
    } else if (!product.accumulates) {
        std::memset(on.c, 0, cells * sizeof(float));
    }
    if (product.a == Type::I8) {
        compute<uint32_t>(on, product);
    } else {
        compute<float>(on, product);
        if (!control_bit(48)) saturate(reinterpret_cast<float*>(on.c), cells);
    }
    count_macs(uint64_t{1} * product.m * product.n * product.k);
    if (product.m / 16 * (product.n / 16) >= kSelfOrderingFractals) pipe_barrier(Pipe::M);
}

}  // namespace emulator
