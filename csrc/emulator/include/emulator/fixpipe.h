// The way out of the cube.
#pragma once

#include "cube_abi.h"
#include "tensor.h"

// Of these, the emulator computes the first three.
enum QuantMode_t { NoQuant, F322F16, F322BF16, DEQF16, VDEQF16, QF322B8_PRE, VQF322B8_PRE, REQ8, VREQ8 };

namespace AscendC {

enum class CO2Layout : uint8_t { NZ, ROW_MAJOR, COLUMN_MAJOR };

struct FixpipeConfig {
    CO2Layout format;
    bool isToUB = false;
};
inline constexpr FixpipeConfig CFG_NZ = {CO2Layout::NZ};
inline constexpr FixpipeConfig CFG_ROW_MAJOR = {CO2Layout::ROW_MAJOR};
inline constexpr FixpipeConfig CFG_COLUMN_MAJOR = {CO2Layout::COLUMN_MAJOR};

}  // namespace AscendC

namespace emulator {

// The fields that both architectures' parameters have.
struct FixpipeFields {
    uint16_t nSize = 0, mSize = 0, srcStride = 0;
    uint32_t dstStride = 0;
    bool reluEn = false;
    QuantMode_t quantPre = NoQuant;
    uint64_t deqScalar = 0;
    uint8_t unitFlag = 0;
    bool isChannelSplit = false;

    Drain describe(Type to, Type from, const AscendC::FixpipeConfig& config, Site site) const {
        check_field("Fixpipe on the emulator", "isChannelSplit", isChannelSplit, 0, 0, site);
        Drain how{from, to, static_cast<Layout>(config.format), mSize, nSize, srcStride, dstStride};
        how.converts_to = quantPre == F322F16 ? Type::F16 : quantPre == F322BF16 ? Type::BF16 : from;
        how.quantises = quantPre > F322BF16;
        how.relu = reluEn;
        how.unit_flag = unitFlag != 0;
        how.to_ub = config.isToUB;
        return how;
    }
};

}  // namespace emulator

namespace AscendC {

struct FixpipeParamsV220 : emulator::FixpipeFields {
    FixpipeParamsV220() {}
    FixpipeParamsV220(uint16_t n, uint16_t m, uint16_t src, uint32_t dst, bool relu)
        : FixpipeFields{n, m, src, dst, relu} {}
    FixpipeParamsV220(uint16_t n, uint16_t m, uint16_t src, uint32_t dst, bool relu, QuantMode_t quant, int64_t scale,
                      uint16_t matrices, uint16_t src_matrix, uint16_t dst_matrix, uint8_t unit, bool split = false)
        : FixpipeFields{n, m, src, dst, relu, quant, static_cast<uint64_t>(scale), unit, split},
          ndNum(matrices),
          srcNdStride(src_matrix),
          dstNdStride(dst_matrix) {}

    uint16_t ndNum = 1, srcNdStride = 0, dstNdStride = 0;
};

template <typename T, typename U, const FixpipeConfig& config = CFG_ROW_MAJOR, template <typename> class Tensor>
void Fixpipe(const Tensor<T>& dst, const LocalTensor<U>& src, const FixpipeParamsV220& p,
             emulator::Site site = emulator::here()) {
    static_assert(config.format != CO2Layout::COLUMN_MAJOR || !sizeof(T), "COLUMN_MAJOR needs FixpipeParamsArch3510");
    emulator::Drain how = p.describe(emulator::type_of<T>, emulator::type_of<U>, config, site);
    if (config.format == CO2Layout::NZ) {
        how.dst_stride *= ONE_BLK_SIZE / sizeof(T);
    } else {
        how.matrices = p.ndNum;
        how.src_matrix_stride = p.srcNdStride * BLOCK_CUBE;
        how.dst_matrix_stride = p.dstNdStride;
    }
    emulator::drain(dst.place, src.place, how, site);
}

#if __NPU_ARCH__ == 3510
struct Nz2NdParams {
    uint16_t ndNum = 1, srcNdStride = 0;
    uint32_t dstNdStride = 0;
};

struct Nz2DnParams {
    uint16_t dnNum = 1, srcNzMatrixStride = 0;
    uint32_t dstDnMatrixStride = 0;
    uint16_t srcNzC0Stride = 0;
};

template <CO2Layout format = CO2Layout::ROW_MAJOR>
struct FixpipeParamsArch3510 : emulator::FixpipeFields {
    FixpipeParamsArch3510() {}
    FixpipeParamsArch3510(uint16_t n, uint16_t m, uint16_t src, uint32_t dst) : FixpipeFields{n, m, src, dst} {}

    uint8_t dualDstCtl = 0;
    bool subBlockId = false;
    std::conditional_t<format == CO2Layout::COLUMN_MAJOR, Nz2DnParams, Nz2NdParams> params;
};
template <CO2Layout format = CO2Layout::ROW_MAJOR>
using FixpipeParamsC310 = FixpipeParamsArch3510<format>;

template <typename T, typename U, const FixpipeConfig& config = CFG_ROW_MAJOR, template <typename> class Tensor>
void Fixpipe(const Tensor<T>& dst, const LocalTensor<U>& src, const FixpipeParamsArch3510<config.format>& p,
             emulator::Site site = emulator::here()) {
    emulator::Drain how = p.describe(emulator::type_of<T>, emulator::type_of<U>, config, site);
    how.split = p.dualDstCtl;
    how.sub_block = p.subBlockId;
    if constexpr (config.format == CO2Layout::COLUMN_MAJOR) {
        emulator::check_field("Fixpipe on the emulator", "srcNzC0Stride", p.params.srcNzC0Stride, 1, 1, site);
        how.matrices = p.params.dnNum;
        how.src_matrix_stride = p.params.srcNzMatrixStride;
        how.dst_matrix_stride = p.params.dstDnMatrixStride;
    } else {
        how.matrices = p.params.ndNum;
        how.src_matrix_stride = p.params.srcNdStride;
        how.dst_matrix_stride = p.params.dstNdStride;
    }
    emulator::drain(dst.place, src.place, how, site);
}
#endif

}  // namespace AscendC
