// Moves between UB and registers.
#pragma once

#include "reg.h"

namespace AscendC::Reg {

enum class PostLiteral { POST_MODE_NORMAL, POST_MODE_UPDATE };
enum class DataCopyMode { DATA_BLOCK_COPY };
enum class MemType { VEC_STORE, VEC_LOAD, SCALAR_STORE, SCALAR_LOAD, VEC_ALL, SCALAR_ALL };

enum class LoadDist {
    DIST_NORM,
    DIST_BLK,
    DIST_BRC_B8,
    DIST_BRC_B16,
    DIST_BRC_B32,
    DIST_UNPACK_B8,
    DIST_UNPACK_B16,
    DIST_UNPACK_B32,
    DIST_UNPACK4_B8,
    DIST_US_B8,
    DIST_US_B16,
    DIST_E2B_B16,
    DIST_E2B_B32,
    DIST_DS_B8,
    DIST_DS_B16,
    DIST_DINTLV_B8,
    DIST_DINTLV_B16,
    DIST_DINTLV_B32,
};

enum class StoreDist {
    DIST_NORM,
    DIST_NORM_B8,
    DIST_NORM_B16,
    DIST_NORM_B32,
    DIST_FIRST_ELEMENT_B8,
    DIST_FIRST_ELEMENT_B16,
    DIST_FIRST_ELEMENT_B32,
    DIST_PACK_B16,
    DIST_PACK_B32,
    DIST_PACK_B64,
    DIST_PACK4_B32,
    DIST_INTLV_B8,
    DIST_INTLV_B16,
    DIST_INTLV_B32,
};

struct AddrReg {
    uint32_t bytes;
};

template <typename T>
AddrReg CreateAddrReg(uint16_t i0, uint32_t stride0, uint16_t i1 = 0, uint32_t stride1 = 0, uint16_t i2 = 0,
                      uint32_t stride2 = 0, uint16_t i3 = 0, uint32_t stride3 = 0) {
    return {static_cast<uint32_t>((i0 * stride0 + i1 * stride1 + i2 * stride2 + i3 * stride3) * sizeof(T))};
}

}  // namespace AscendC::Reg

namespace emulator {

// In the order of LoadDist and StoreDist, up to the modes that take two registers.
inline constexpr Distribution kLoads[] = {
    {Spread::Whole, 1, 1, 32},  {Spread::Block, 32, 8, 32}, {Spread::One, 1, 1, 1},     {Spread::One, 2, 1, 2},
    {Spread::One, 4, 1, 4},     {Spread::Unpack, 1, 2, 32}, {Spread::Unpack, 2, 2, 32}, {Spread::Unpack, 4, 2, 32},
    {Spread::Unpack, 1, 4, 32}, {Spread::Repeat, 1, 2, 32}, {Spread::Repeat, 2, 2, 32}, {Spread::Repeat, 2, 16, 16},
    {Spread::Repeat, 4, 8, 32}, {Spread::Skip, 1, 2, 32},   {Spread::Skip, 2, 2, 32},
};
inline constexpr Distribution kStores[] = {
    {Spread::Whole, 0, 1, 32},  {Spread::Whole, 1, 1, 32},  {Spread::Whole, 2, 1, 32},  {Spread::Whole, 4, 1, 32},
    {Spread::One, 1, 1, 1},     {Spread::One, 2, 1, 2},     {Spread::One, 4, 1, 4},     {Spread::Unpack, 1, 2, 32},
    {Spread::Unpack, 2, 2, 32}, {Spread::Unpack, 4, 2, 32}, {Spread::Unpack, 1, 4, 32},
};

template <typename T>
T* advance(T* address, AscendC::Reg::AddrReg offset) {
    return reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(address) + offset.bytes);
}

template <AscendC::Reg::PostLiteral mode, typename T>
T* post_update(T*& address, int64_t elements) {
    static_assert(mode == AscendC::Reg::PostLiteral::POST_MODE_UPDATE, "only POST_MODE_UPDATE is supported");
    T* before = address;
    address += elements;
    return before;
}

constexpr Accesses accesses_of(AscendC::Reg::MemType type) {
    using AscendC::Reg::MemType;
    return {type == MemType::VEC_LOAD || type == MemType::VEC_ALL,
            type == MemType::VEC_STORE || type == MemType::VEC_ALL};
}

}  // namespace emulator

namespace AscendC::Reg {

template <typename T = DefaultType, LoadDist dist = LoadDist::DIST_NORM, typename R, typename = typename R::ActualT>
void LoadAlign(R& dst, T* address, emulator::Site site = emulator::here()) {
    static_assert(dist < LoadDist::DIST_DINTLV_B8, "this LoadDist fills two registers");
    static_assert(std::is_same_v<T, typename R::ActualT>, "the pointer and the register have different types");
    reg_load(emulator::kLoads[static_cast<int>(dist)], dst, address, site);
}

template <typename T = DefaultType, PostLiteral mode, LoadDist dist = LoadDist::DIST_NORM, typename R,
          typename = typename R::ActualT>
void LoadAlign(R& dst, T*& address, int32_t stride, emulator::Site site = emulator::here()) {
    LoadAlign<T, dist>(dst, emulator::post_update<mode>(address, stride), site);
}

template <typename T = DefaultType, LoadDist dist = LoadDist::DIST_NORM, typename R>
void LoadAlign(R& dst, T* address, AddrReg offset, emulator::Site site = emulator::here()) {
    LoadAlign<T, dist>(dst, emulator::advance(address, offset), site);
}

template <typename T = DefaultType, LoadDist dist, typename R>
void LoadAlign(R& even, R& odd, T* address, emulator::Site site = emulator::here()) {
    static_assert(dist >= LoadDist::DIST_DINTLV_B8, "this LoadDist fills one register");
    LoadAlign(even, address, site);
    LoadAlign(odd, address + emulator::kRegisterBytes / sizeof(T), site);
    reg_interleave(1 << (static_cast<int>(dist) - static_cast<int>(LoadDist::DIST_DINTLV_B8)), true, even, odd, even,
                   odd);
}

template <typename T = DefaultType, StoreDist dist = StoreDist::DIST_NORM, typename R, typename = typename R::ActualT>
void StoreAlign(T* address, R& src, MaskReg& mask, emulator::Site site = emulator::here()) {
    static_assert(dist < StoreDist::DIST_INTLV_B8, "this StoreDist takes two registers");
    static_assert(std::is_same_v<T, typename R::ActualT>, "the pointer and the register have different types");
    emulator::Distribution distribution = emulator::kStores[static_cast<int>(dist)];
    if (dist == StoreDist::DIST_NORM) distribution.size = sizeof(T);
    reg_store(distribution, address, src, mask, site);
}

template <typename T = DefaultType, PostLiteral mode, StoreDist dist = StoreDist::DIST_NORM, typename R>
void StoreAlign(T*& address, R& src, int32_t stride, MaskReg& mask, emulator::Site site = emulator::here()) {
    StoreAlign<T, dist>(emulator::post_update<mode>(address, stride), src, mask, site);
}

template <typename T = DefaultType, StoreDist dist = StoreDist::DIST_NORM, typename R>
void StoreAlign(T* address, R& src, AddrReg offset, MaskReg& mask, emulator::Site site = emulator::here()) {
    StoreAlign<T, dist>(emulator::advance(address, offset), src, mask, site);
}

template <typename T = DefaultType, StoreDist dist, typename R>
void StoreAlign(T* address, R& even, R& odd, MaskReg&, emulator::Site site = emulator::here()) {
    static_assert(dist >= StoreDist::DIST_INTLV_B8, "this StoreDist takes one register");
    R low, high;
    MaskReg all = CreateMask<uint8_t>();
    reg_interleave(1 << (static_cast<int>(dist) - static_cast<int>(StoreDist::DIST_INTLV_B8)), false, low, high, even,
                   odd);
    StoreAlign(address, low, all, site);
    StoreAlign(address + emulator::kRegisterBytes / sizeof(T), high, all, site);
}

// These four move the register's eight 32-byte blocks with a stride between them.
template <typename T = DefaultType, DataCopyMode, typename R>
void LoadAlign(R& dst, T* address, uint32_t block_stride, MaskReg& mask, emulator::Site site = emulator::here()) {
    reg_load_blocks(dst, address, block_stride, mask, site);
}

template <typename T = DefaultType, DataCopyMode, PostLiteral mode, typename R>
void LoadAlign(R& dst, T*& address, uint32_t block_stride, uint32_t repeat_stride, MaskReg& mask,
               emulator::Site site = emulator::here()) {
    reg_load_blocks(dst, emulator::post_update<mode>(address, repeat_stride * 32 / sizeof(T)), block_stride, mask,
                    site);
}

template <typename T = DefaultType, DataCopyMode, typename R>
void StoreAlign(T* address, R& src, uint32_t block_stride, MaskReg& mask, emulator::Site site = emulator::here()) {
    reg_store_blocks(sizeof(T), address, src, block_stride, mask, site);
}

template <typename T = DefaultType, DataCopyMode, PostLiteral mode, typename R>
void StoreAlign(T*& address, R& src, uint32_t block_stride, uint32_t repeat_stride, MaskReg& mask,
                emulator::Site site = emulator::here()) {
    reg_store_blocks(sizeof(T), emulator::post_update<mode>(address, repeat_stride * 32 / sizeof(T)), src, block_stride,
                     mask, site);
}

template <typename T>
void LoadAlign(MaskReg& dst, T* address, emulator::Site site = emulator::here()) {
    mask_load(dst, address, site);
}
template <typename T, PostLiteral mode>
void LoadAlign(MaskReg& dst, T*& address, int32_t stride, emulator::Site site = emulator::here()) {
    mask_load(dst, emulator::post_update<mode>(address, stride), site);
}
template <typename T>
void StoreAlign(T* address, MaskReg& src, emulator::Site site = emulator::here()) {
    mask_store(address, src, site);
}

template <typename T0 = DefaultType, typename T, typename I = DefaultType, typename R, typename Index>
void Gather(R& dst, T* base, Index& index, MaskReg& mask, emulator::Site site = emulator::here()) {
    using namespace emulator;
    constexpr size_t lane = sizeof(Lane<I, Index, types<uint16_t, uint32_t, uint64_t>>);
    static_assert(sizeof(Lane<T0, R>) == lane, "the index is as wide as the register's lanes");
    static_assert(std::is_same_v<T, Lane<T0, R>> || ((types<T> & kBytes) && lane == 2),
                  "Gather cannot convert these types");
    reg_gather(sizeof(T), lane, dst, base, index, mask, site);
}

template <typename T = DefaultType, typename I = DefaultType, typename R, typename Index>
void Scatter(T* base, R& src, Index& index, MaskReg& mask, emulator::Site site = emulator::here()) {
    using namespace emulator;
    constexpr size_t lane = sizeof(Lane<I, Index, types<uint16_t, uint32_t, uint64_t>>);
    static_assert(lane == (sizeof(T) == 1 ? 2 : sizeof(Lane<T, R, kNumbers>)),
                  "the index is as wide as the data, and at least 16 bits");
    reg_scatter(sizeof(T), lane, base, src, index, mask, site);
}

template <MemType earlier, MemType later>
void LocalMemBar(emulator::Site site = emulator::here()) {
    static_assert(earlier != MemType::VEC_LOAD || later != MemType::VEC_LOAD, "loads need no barrier between them");
    emulator::reg_barrier(emulator::accesses_of(earlier), emulator::accesses_of(later), site);
}

}  // namespace AscendC::Reg
