// DataCopy and DataCopyPad: transfers that keep the layout.
#pragma once

#include "copy_abi.h"
#include "tensor.h"

namespace AscendC {

enum class PaddingMode : uint8_t { Normal, Compact };

struct DataCopyParams {
    DataCopyParams() {}
    DataCopyParams(uint16_t count, uint16_t length, uint16_t src, uint16_t dst)
        : blockCount(count), blockLen(length), srcStride(src), dstStride(dst) {}

    uint16_t blockCount = 1;
    uint16_t blockLen = 0;
    union {
        uint16_t srcStride = 0;
        uint16_t srcGap;
    };
    union {
        uint16_t dstStride = 0;
        uint16_t dstGap;
    };
};

struct DataCopyExtParams {
    using Gap = std::conditional_t<__NPU_ARCH__ == 3510, int64_t, uint32_t>;

    DataCopyExtParams() {}
    DataCopyExtParams(uint16_t count, uint32_t length, Gap src, Gap dst, uint32_t reserved)
        : blockCount(count), blockLen(length), srcStride(src), dstStride(dst), rsv(reserved) {}

    uint16_t blockCount = 1;
    uint32_t blockLen = 0;
    Gap srcStride = 0;
    Gap dstStride = 0;
    uint32_t rsv = 0;
};

template <typename T>
struct DataCopyPadExtParams {
    DataCopyPadExtParams() {}
    DataCopyPadExtParams(bool pad, uint8_t left, uint8_t right, T value)
        : isPad(pad), leftPadding(left), rightPadding(right), paddingValue(value) {}

    bool isPad = false;
    uint8_t leftPadding = 0;
    uint8_t rightPadding = 0;
    T paddingValue = 0;
};
using DataCopyPadParams = DataCopyPadExtParams<uint64_t>;

#define EMULATOR_DATA_COPY(Dst, Src)                                                                              \
    template <typename T>                                                                                         \
    void DataCopy(const Dst<T>& dst, const Src<T>& src, const DataCopyParams& p,                                  \
                  emulator::Site site = emulator::here()) {                                                       \
        emulator::copy_blocks(dst.place, src.place, {p.blockCount, p.blockLen, p.srcStride, p.dstStride}, site);  \
    }                                                                                                             \
    template <typename T>                                                                                         \
    void DataCopy(const Dst<T>& dst, const Src<T>& src, uint32_t count, emulator::Site site = emulator::here()) { \
        emulator::copy_bytes(dst.place, src.place, count * sizeof(T), site);                                      \
    }
EMULATOR_DATA_COPY(LocalTensor, GlobalTensor)
EMULATOR_DATA_COPY(GlobalTensor, LocalTensor)
EMULATOR_DATA_COPY(LocalTensor, LocalTensor)
#undef EMULATOR_DATA_COPY

template <typename T, PaddingMode mode = PaddingMode::Normal>
void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const DataCopyExtParams& p,
                 const DataCopyPadExtParams<T>& pad, emulator::Site site = emulator::here()) {
    static_assert(mode == PaddingMode::Normal || __NPU_ARCH__ == 3510, "PaddingMode::Compact needs NpuArch 3510");
    emulator::copy_in_padded(
        dst.place, src.place,
        {p.blockCount, p.blockLen, p.srcStride, p.dstStride, sizeof(T), mode == PaddingMode::Compact},
        {pad.isPad, pad.leftPadding, pad.rightPadding, &pad.paddingValue}, site);
}

template <typename T, PaddingMode mode = PaddingMode::Normal>
void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src, const DataCopyExtParams& p,
                 emulator::Site site = emulator::here()) {
    static_assert(mode == PaddingMode::Normal || __NPU_ARCH__ == 3510, "PaddingMode::Compact needs NpuArch 3510");
    emulator::copy_out_padded(
        dst.place, src.place,
        {p.blockCount, p.blockLen, p.srcStride, p.dstStride, sizeof(T), mode == PaddingMode::Compact}, site);
}

template <typename T>
void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const DataCopyParams& p,
                 const DataCopyPadParams& pad, emulator::Site site = emulator::here()) {
    emulator::copy_in_padded(dst.place, src.place,
                             {p.blockCount, p.blockLen, p.srcStride, p.dstStride, sizeof(T), false},
                             {pad.isPad, pad.leftPadding, pad.rightPadding, &pad.paddingValue}, site);
}

template <typename T>
void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src, const DataCopyParams& p,
                 emulator::Site site = emulator::here()) {
    emulator::copy_out_padded(dst.place, src.place,
                              {p.blockCount, p.blockLen, p.srcStride, p.dstStride, sizeof(T), false}, site);
}

template <typename T, TPosition position = TPosition::MAX>
void SetPadValue(T value) {
    emulator::set_pad_value(&value, sizeof(T));
}

}  // namespace AscendC
