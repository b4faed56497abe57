// Transfers out of L0C.
#include <algorithm>
#include <cstring>
#include <vector>

#include "emulator/cube_abi.h"
#include "lanes.h"
#include "op.h"

namespace emulator {
namespace {

constexpr uint64_t kSide = kFractalRows;
constexpr uint64_t kLine = kSide * sizeof(uint32_t);  // one row of a fractal of L0C

void check_path(const Op& op, Place dst, const Drain& how) {
    const auto refuse = [&](const char* reason) { fail(Fault::Unsupported, op.site, "Fixpipe %s", reason); };
    if (how.quantises) refuse("with this quantPre is not supported by the emulator");
    if (how.from != Type::F32 && how.from != Type::I32) refuse("reads float or int32_t");
    if (how.converts_to != how.to || (how.from == Type::I32 && how.to != Type::I32))
        refuse("needs a quantPre that suits its two types");
    if (dst.space == Space::UB && identity().arch != 3510) refuse("has no path to UB on NpuArch 2201");
    if (how.to_ub != (dst.space == Space::UB))
        refuse("needs a FixpipeConfig whose isToUB is true for UB, and only for UB");
    if (dst.space != Space::UB && dst.space != Space::L1) op.expect(dst, Space::GM);
    if (how.split && (!how.to_ub || how.relu || how.to != how.from || how.layout == Layout::Columns)) {
        refuse("splits only on the way to UB, and without conversion, ReLU or transposition");
    }
}

void check_fields(const Op& op, const Drain& how) {
    op.field("nSize", how.cols, 0, 4095);
    op.field("mSize", how.rows, 0, identity().arch == 2201 && how.layout == Layout::Rows ? 8192 : 65535);
    op.field("dualDstCtl", how.split, 0, 2);
    if (how.rows == 0 || how.cols == 0) return;
    op.field("dstStride", how.dst_stride, 1, UINT32_MAX);
    if (how.split == 1) op.multiple("mSize", how.rows, 2);
    if (how.split == 2) op.multiple("nSize", how.cols, 32);
    if (how.layout == Layout::Fractal) op.multiple("nSize", how.cols, kSide);
    if (how.to_ub && how.layout != Layout::Fractal) op.multiple("dstStride", how.dst_stride, kBlock / size_of(how.to));
}

// The result in the order in which the destination holds it, with no gaps.
std::vector<uint32_t> collect(const uint8_t* source, const Drain& how) {
    std::vector<uint32_t> values(how.rows * how.cols);
    for (uint64_t col = 0; col < how.cols; col += kSide) {
        const uint64_t width = std::min(kSide, how.cols - col);
        for (uint64_t row = 0; row < how.rows; ++row) {
            const auto* line = reinterpret_cast<const uint32_t*>(source + (col / kSide * how.src_stride + row) * kLine);
            if (how.layout == Layout::Columns) {
                for (uint64_t i = 0; i < width; ++i) values[(col + i) * how.rows + row] = line[i];
            } else {
                std::copy_n(line, width,
                            &values[how.layout == Layout::Rows ? row * how.cols + col : col * how.rows + row * kSide]);
            }
        }
    }
    return values;
}

void drain_matrix(Op& op, Place dst, Place src, const Drain& how) {
    const uint8_t* source = op.read(src, {how.rows * kLine, how.src_stride * kLine, ceil_div(how.cols, kSide)}, kLine);
    std::vector<uint32_t> values = collect(source, how), narrowed;
    if (how.relu) unary(Unary::Relu, how.from, values.data(), values.data(), values.size());
    if (how.to != how.from) {
        narrowed.resize(ceil_div(values.size(), 2));
        narrow(how.to, narrowed.data(), reinterpret_cast<const float*>(values.data()), values.size(), !control_bit(48));
        values.swap(narrowed);
    }
    const uint64_t lines = how.layout == Layout::Rows      ? how.rows
                           : how.layout == Layout::Columns ? how.cols
                                                           : how.cols / kSide;
    const Shape shape{how.rows * how.cols / lines * size_of(how.to), how.dst_stride * size_of(how.to), lines};
    const auto* bytes = reinterpret_cast<const uint8_t*>(values.data());
    if (dst.space == Space::GM) return op.store_global(dst, shape, bytes, shape.length);
    if (shape.length % kBlock != 0)
        fail(Fault::Field, op.site, "Fixpipe into %s needs rows that are a multiple of 32 bytes", name_of(dst.space));
    uint8_t* target = op.write(dst, shape, kBlock);
    for (uint64_t line = 0; line < lines; ++line)
        std::memcpy(target + line * shape.pitch, bytes + line * shape.length, shape.length);
}

}  // namespace

void drain(Place dst, Place src, Drain how, Site site) {
    if (!runs_on(CoreKind::Cube, "Fixpipe", site)) return;
    Op op(Pipe::FIX, "Fixpipe", site);
    op.expect(src, Space::L0C);
    check_path(op, dst, how);
    check_fields(op, how);
    if (how.rows == 0 || how.cols == 0 || how.matrices == 0) return;
    if (how.unit_flag) op.follow(Pipe::M);
    count_transfer(Space::L0C, dst.space, how.matrices * how.rows * how.cols * size_of(how.to));

    if (how.split) (how.split == 1 ? how.rows : how.cols) /= 2;
    const uint64_t second_half = (how.split == 1 ? how.rows : how.cols / kSide * how.src_stride) * kLine;
    for (uint64_t i = 0; i < how.matrices; ++i) {
        for (int half = 0; half < (how.split ? 2 : 1); ++half) {
            op.sub_block = how.split ? half : how.sub_block;
            drain_matrix(op, dst + i * how.dst_matrix_stride * size_of(how.to),
                         src + i * how.src_matrix_stride * kLine + half * second_half, how);
        }
    }
}

}  // namespace emulator
