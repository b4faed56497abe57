// Registers, masks and vector functions of NpuArch 3510.
#pragma once

#include "reg_abi.h"
#include "types.h"

#define __VEC_SCOPE__ if (::emulator::VectorFunction vector_scope{::emulator::here()}; vector_scope.runs)

// The body of a `__simd_vf__` function opens its own `VectorFunction`, so that it can also be called directly.
template <auto function, typename... Arguments>
void asc_vf_call(Arguments&&... arguments) {
    static_assert((std::is_trivially_copyable_v<std::decay_t<Arguments>> && ...),
                  "a vector function takes plain values");
    function(arguments...);
}

namespace AscendC {

template <auto function, typename... Arguments>
void VF_CALL(Arguments&&... arguments) {
    asc_vf_call<function>(arguments...);
}

constexpr uint32_t VECTOR_REG_WIDTH = emulator::kRegisterBytes;

namespace Reg {

struct DefaultType {};
enum class MaskMergeMode { UNKNOWN, MERGING, ZEROING };
enum class MaskPattern { ALL, VL1, VL2, VL3, VL4, VL8, VL16, VL32, VL64, VL128, M3, M4, H, Q, ALLF = 15 };
enum class HighLowPart { LOWEST, HIGHEST };

struct RegTrait {
    int REG_NUM = 1;
};
inline constexpr RegTrait RegTraitNumOne = {1};
inline constexpr RegTrait RegTraitNumTwo = {2};

template <typename T, const RegTrait& trait = RegTraitNumOne>
struct RegTensor : emulator::Register {
    static_assert(trait.REG_NUM == 1, "the emulator does not support RegTraitNumTwo");
    using ActualT = T;

    RegTensor(int declared_at = __builtin_LINE()) : Register(declared_at) {}
};

using MaskReg = emulator::Mask;

template <typename T, MaskPattern pattern = MaskPattern::ALL, const RegTrait& trait = RegTraitNumOne>
MaskReg CreateMask() {
    constexpr size_t lanes = emulator::kRegisterBytes / sizeof(T);
    constexpr size_t counts[] = {lanes, 1, 2, 3, 4, 8, 16, 32, 64, 128, lanes, lanes, lanes / 2, lanes / 4, 0, 0};
    constexpr size_t count = counts[static_cast<int>(pattern)];
    MaskReg mask;
    emulator::mask_lanes(mask, sizeof(T), count, pattern == MaskPattern::M3 ? 3 : pattern == MaskPattern::M4 ? 4 : 1);
    return mask;
}

template <typename T, const RegTrait& trait = RegTraitNumOne>
MaskReg UpdateMask(uint32_t& remaining) {
    MaskReg mask;
    emulator::mask_update(mask, sizeof(T), remaining);
    return mask;
}

inline void And(MaskReg& dst, MaskReg& a, MaskReg& b, MaskReg& mask) {
    mask_logic(emulator::Binary::And, dst, a, b, mask);
}
inline void Or(MaskReg& dst, MaskReg& a, MaskReg& b, MaskReg& mask) {
    mask_logic(emulator::Binary::Or, dst, a, b, mask);
}
inline void Xor(MaskReg& dst, MaskReg& a, MaskReg& b, MaskReg& mask) {
    mask_logic(emulator::Binary::Xor, dst, a, b, mask);
}
inline void Not(MaskReg& dst, MaskReg& src, MaskReg& mask) { Xor(dst, src, mask, mask); }
inline void Move(MaskReg& dst, MaskReg& src, MaskReg& mask) { And(dst, src, src, mask); }
inline void Move(MaskReg& dst, MaskReg& src) { dst = src; }
inline void Select(MaskReg& dst, MaskReg& a, MaskReg& b, MaskReg& mask) { mask_select(dst, a, b, mask); }

}  // namespace Reg

namespace MicroAPI = Reg;

}  // namespace AscendC

namespace emulator {

// The element type of register type `R`, which a call may also have named as `Named`.
template <typename Named, typename R, unsigned allowed = ~0u>
struct LaneOf {
    using type = typename R::ActualT;
    static_assert(is_one_of<Named, AscendC::Reg::DefaultType, type>,
                  "the template argument is not the register's type");
    static_assert(types<type> & allowed, "this call does not take registers of this type");
};
template <typename Named, typename R, unsigned allowed = ~0u>
using Lane = typename LaneOf<Named, R, allowed>::type;

}  // namespace emulator
