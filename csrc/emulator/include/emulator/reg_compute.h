// Arithmetic on registers.
#pragma once

#include "reg.h"

namespace AscendC::Reg {

enum class RegLayout { UNKNOWN = -1, ZERO, ONE, TWO, THREE };
enum class SatMode { UNKNOWN = -1, NO_SAT, SAT };
enum class IndexOrder { INCREASE_ORDER, DECREASE_ORDER };
enum class PairReduce { SUM };
using ReduceType = AscendC::ReduceType;

struct CastTrait {
    RegLayout layoutMode = RegLayout::UNKNOWN;
    SatMode satMode = SatMode::UNKNOWN;
    MaskMergeMode mrgMode = MaskMergeMode::UNKNOWN;
    RoundMode roundMode = RoundMode::UNKNOWN;
};

struct ExpSpecificMode {
    MaskMergeMode mrgMode = MaskMergeMode::ZEROING;
    ExpAlgo algo = ExpAlgo::INTRINSIC;
};
struct LnSpecificMode {
    MaskMergeMode mrgMode = MaskMergeMode::ZEROING;
    LnAlgo algo = LnAlgo::INTRINSIC;
};
struct DivSpecificMode {
    MaskMergeMode mrgMode = MaskMergeMode::ZEROING;
    bool precisionMode = false;
    DivAlgo algo = DivAlgo::INTRINSIC;
};
struct SqrtSpecificMode {
    MaskMergeMode mrgMode = MaskMergeMode::ZEROING;
    bool precisionMode = false;
    SqrtAlgo algo = SqrtAlgo::INTRINSIC;
};

}  // namespace AscendC::Reg

namespace emulator {

enum class Masking { Zeroing, Either, ZeroingAndFlushing };

constexpr bool keeps_subnormals(AscendC::ExpAlgo algo) { return algo == AscendC::ExpAlgo::PRECISION_1ULP_FTZ_FALSE; }
constexpr bool keeps_subnormals(AscendC::LnAlgo algo) { return algo == AscendC::LnAlgo::PRECISION_1ULP_FTZ_FALSE; }
constexpr bool keeps_subnormals(AscendC::DivAlgo algo) { return algo >= AscendC::DivAlgo::PRECISION_0ULP_FTZ_FALSE; }
constexpr bool keeps_subnormals(AscendC::SqrtAlgo algo) {
    return algo != AscendC::SqrtAlgo::INTRINSIC && algo != AscendC::SqrtAlgo::PRECISION_1ULP_FTZ_TRUE;
}

// `mode` is a MaskMergeMode, or points to one of the SpecificMode structures.
template <typename T, auto mode, Masking masking>
constexpr Lanes find_lanes() {
    using AscendC::Reg::MaskMergeMode;
    if constexpr (std::is_pointer_v<decltype(mode)>) {
        static_assert(masking == Masking::ZeroingAndFlushing && mode->mrgMode == MaskMergeMode::ZEROING,
                      "no such mode");
        return {type_of<T>, false, !keeps_subnormals(mode->algo)};
    } else {
        static_assert(mode == MaskMergeMode::ZEROING || masking == Masking::Either,
                      "this call does not support MERGING");
        return {type_of<T>, mode == MaskMergeMode::MERGING, masking == Masking::ZeroingAndFlushing};
    }
}
template <typename T, auto mode, Masking masking = Masking::Zeroing>
inline constexpr Lanes lanes_of = find_lanes<T, mode, masking>();

// The types that Cast turns `from` into.
constexpr unsigned register_casts(Type from) {
    switch (from) {
        case Type::I8: return types<int16_t, half, int32_t>;
        case Type::U8: return types<uint16_t, half, uint32_t>;
        case Type::E4M3:
        case Type::E5M2: return types<float>;
        case Type::I16: return types<uint8_t, half, int32_t, uint32_t, float>;
        case Type::U16: return types<uint8_t, uint32_t>;
        case Type::F16: return types<int8_t, uint8_t, int16_t, bfloat16_t, int32_t, float>;
        case Type::BF16: return types<half, int32_t, float>;
        case Type::I32: return types<uint8_t, int16_t, uint16_t, float, int64_t>;
        case Type::U32: return types<uint8_t, int16_t, uint16_t>;
        case Type::F32: return types<fp8_e4m3fn_t, fp8_e5m2_t, int16_t, half, bfloat16_t, int32_t, int64_t>;
        case Type::I64: return types<int32_t, float>;
        default: return 0;
    }
}

}  // namespace emulator

namespace AscendC::Reg {

#define EMULATOR_UNARY(name, op, allowed, masking)                                                   \
    template <typename T = DefaultType, auto mode = MaskMergeMode::ZEROING, typename R,              \
              typename = typename R::ActualT>                                                        \
    void name(R& dst, R& src, MaskReg& mask) {                                                       \
        using namespace emulator;                                                                    \
        reg_unary(Unary::op, lanes_of<Lane<T, R, allowed>, mode, Masking::masking>, dst, src, mask); \
    }
EMULATOR_UNARY(Abs, Abs, kFloats | kSigned, Zeroing)
EMULATOR_UNARY(Neg, Neg, kFloats | kSigned, Zeroing)
EMULATOR_UNARY(Relu, Relu, (kFloats | types<int32_t, int64_t>), Zeroing)
EMULATOR_UNARY(Not, Not, kNumbers & ~kBf16, Zeroing)
EMULATOR_UNARY(Exp, Exp, kFloats, ZeroingAndFlushing)
EMULATOR_UNARY(Ln, Ln, kFloats, ZeroingAndFlushing)
EMULATOR_UNARY(Log, Ln, kFloats, ZeroingAndFlushing)
EMULATOR_UNARY(Log2, Log2, kFloats, ZeroingAndFlushing)
EMULATOR_UNARY(Log10, Log10, kFloats, ZeroingAndFlushing)
EMULATOR_UNARY(Sqrt, Sqrt, kFloats, ZeroingAndFlushing)
#undef EMULATOR_UNARY

#define EMULATOR_BINARY(name, allowed, masking)                                                           \
    template <typename T = DefaultType, auto mode = MaskMergeMode::ZEROING, typename R,                   \
              typename = typename R::ActualT>                                                             \
    void name(R& dst, R& a, R& b, MaskReg& mask) {                                                        \
        using namespace emulator;                                                                         \
        reg_binary(Binary::name, lanes_of<Lane<T, R, allowed>, mode, Masking::masking>, dst, a, b, mask); \
    }
EMULATOR_BINARY(Add, kNumbers, Either)
EMULATOR_BINARY(Sub, kNumbers, Zeroing)
EMULATOR_BINARY(Mul, kNumbers & ~kBytes, Zeroing)
EMULATOR_BINARY(Div, kFloats | kWords, ZeroingAndFlushing)
EMULATOR_BINARY(Max, kNumbers, Either)
EMULATOR_BINARY(Min, kNumbers, Either)
EMULATOR_BINARY(And, kBytes | kWords, Zeroing)
EMULATOR_BINARY(Or, kBytes | kWords, Zeroing)
EMULATOR_BINARY(Xor, kBytes | kWords, Zeroing)
#undef EMULATOR_BINARY

#define EMULATOR_SCALAR(name, op, allowed, allowed_scalars)                                                  \
    template <typename T = DefaultType, typename S, MaskMergeMode mode = MaskMergeMode::ZEROING, typename R> \
    void name(R& dst, R& src, S scalar, MaskReg& mask) {                                                     \
        using namespace emulator;                                                                            \
        static_assert(types<S> & (allowed_scalars), "this call does not take a scalar of this type");        \
        const auto value = static_cast<Lane<T, R, allowed>>(scalar);                                         \
        reg_scalar(Binary::op, lanes_of<Lane<T, R>, mode>, dst, src, &value, mask);                          \
    }
EMULATOR_SCALAR(Adds, Add, kNumbers, kNumbers)
EMULATOR_SCALAR(Muls, Mul, kFloats | kWords, kFloats | kWords)
EMULATOR_SCALAR(Maxs, Max, kNumbers, kNumbers)
EMULATOR_SCALAR(Mins, Min, kNumbers, kNumbers)
EMULATOR_SCALAR(ShiftLefts, ShiftLeft, kBytes | kWords, types<int16_t>)
EMULATOR_SCALAR(ShiftRights, ShiftRight, kBytes | kWords, types<int16_t>)
#undef EMULATOR_SCALAR

#define EMULATOR_SHIFT(name)                                                                                      \
    template <typename T = DefaultType, typename U = DefaultType, auto mode = MaskMergeMode::ZEROING, typename R, \
              typename C>                                                                                         \
    void name(R& dst, R& src, C& counts, MaskReg& mask) {                                                         \
        using namespace emulator;                                                                                 \
        static_assert(sizeof(Lane<T, R, kBytes | kWords>) == sizeof(Lane<U, C, kSigned>), "the widths differ");   \
        reg_binary(Binary::name, lanes_of<Lane<T, R>, mode>, dst, src, counts, mask);                             \
    }
EMULATOR_SHIFT(ShiftLeft)
EMULATOR_SHIFT(ShiftRight)
#undef EMULATOR_SHIFT

template <typename T = DefaultType, MaskMergeMode mode = MaskMergeMode::MERGING, typename R,
          typename = typename R::ActualT>
void Move(R& dst, R& src, MaskReg mask) {
    using namespace emulator;
    reg_unary(Unary::Copy, lanes_of<Lane<T, R>, mode, Masking::Either>, dst, src, mask);
}

template <typename T = DefaultType, typename R, typename = typename R::ActualT>
void Move(R& dst, R& src) {
    Move<T>(dst, src, CreateMask<uint8_t>());
}

template <typename T = DefaultType, typename S, typename R>
void Duplicate(R& dst, S scalar) {
    const auto value = static_cast<emulator::Lane<T, R>>(scalar);
    reg_fill(sizeof value, dst, &value);
}

template <typename T = DefaultType, MaskMergeMode mode = MaskMergeMode::ZEROING, typename S, typename R,
          typename = std::enable_if_t<!std::is_same_v<S, R>>>
void Duplicate(R& dst, S scalar, MaskReg& mask) {
    R filled;
    Duplicate<T>(filled, scalar);
    Move<T, mode>(dst, filled, mask);
}

template <typename T = DefaultType, HighLowPart part = HighLowPart::LOWEST, MaskMergeMode mode = MaskMergeMode::ZEROING,
          typename R>
void Duplicate(R& dst, R& src, MaskReg& mask) {
    static_assert(part == HighLowPart::LOWEST, "only the lowest lane can be spread");
    R filled;
    reg_spread_first(sizeof(emulator::Lane<T, R>), filled, src);
    Move<T, mode>(dst, filled, mask);
}

template <typename T = DefaultType, IndexOrder order = IndexOrder::INCREASE_ORDER, typename S, typename R>
void Arange(R& dst, S start) {
    using namespace emulator;
    const auto value = static_cast<Lane<T, R, kFloats | kSigned>>(start);
    reg_arange(type_of<Lane<T, R>>, dst, &value, order == IndexOrder::DECREASE_ORDER);
}

template <typename T = DefaultType, CMPMODE mode = CMPMODE::EQ, typename R>
void Compare(MaskReg& dst, R& a, R& b, MaskReg& mask) {
    using namespace emulator;
    reg_compare(static_cast<Comparison>(mode), type_of<Lane<T, R, kNumbers>>, dst, a, b, mask);
}

template <typename T = DefaultType, CMPMODE mode = CMPMODE::EQ, typename R, typename S>
void Compares(MaskReg& dst, R& src, S scalar, MaskReg& mask) {
    R filled;
    Duplicate(filled, scalar);
    Compare<T, mode>(dst, src, filled, mask);
}

template <typename T = DefaultType, typename R, typename = typename R::ActualT>
void Select(R& dst, R& a, R& b, MaskReg& mask) {
    reg_select(sizeof(emulator::Lane<T, R>), dst, a, b, mask);
}

template <typename T = DefaultType, MaskMergeMode mode = MaskMergeMode::ZEROING, typename R>
void MulAddDst(R& dst, R& a, R& b, MaskReg& mask) {
    using namespace emulator;
    reg_multiply_add(lanes_of<Lane<T, R, kNumbers & ~kBytes>, mode>.type, dst, a, b, dst, mask);
}

template <typename T = DefaultType, MaskMergeMode mode = MaskMergeMode::ZEROING, typename R>
void MulDstAdd(R& dst, R& factor, R& addend, MaskReg& mask) {
    using namespace emulator;
    reg_multiply_add(lanes_of<Lane<T, R, kFloats | kBf16>, mode>.type, dst, dst, factor, addend, mask);
}

template <typename T = DefaultType, typename S, MaskMergeMode mode = MaskMergeMode::ZEROING, typename R>
void Axpy(R& dst, R& src, S scalar, MaskReg& mask) {
    R factor;
    Duplicate(factor, scalar);
    MulAddDst<T, mode>(dst, src, factor, mask);
}

template <typename T = DefaultType, typename S, MaskMergeMode mode = MaskMergeMode::ZEROING, typename R>
void LeakyRelu(R& dst, R& src, S slope, MaskReg& mask) {
    R scaled;
    MaskReg positive;
    Muls(scaled, src, static_cast<emulator::Lane<T, R, emulator::kFloats>>(slope), mask);
    Compares<T, CMPMODE::GT>(positive, src, 0, mask);
    Select(dst, src, scaled, positive);
}

template <typename T = DefaultType, typename U = DefaultType, const CastTrait& trait, typename D, typename R>
void Cast(D& dst, R& src, MaskReg& mask) {
    using namespace emulator;
    using From = Lane<U, R>;
    using To = Lane<T, D, register_casts(type_of<From>)>;
    constexpr int ratio = sizeof(To) > sizeof(From) ? sizeof(To) / sizeof(From) : sizeof(From) / sizeof(To);
    constexpr int layout = ratio == 1 ? 0 : static_cast<int>(trait.layoutMode);
    static_assert(layout >= 0 && layout < ratio, "the trait's RegLayout does not suit these two widths");
    static_assert(trait.mrgMode == MaskMergeMode::ZEROING, "Cast supports only ZEROING");
    constexpr Conversion conversion{type_of<To>, type_of<From>, layout, round_of(trait.roundMode),
                                    trait.satMode == SatMode::SAT};
    reg_cast(conversion, dst, src, mask);
}

template <typename T = DefaultType, typename U = DefaultType, const CastTrait& trait, typename D>
void Cast(D& dst, RegTensor<int4x2_t>& src, MaskReg& mask) {
    using namespace emulator;
    static_assert(trait.layoutMode != RegLayout::UNKNOWN, "the trait's RegLayout does not suit these two widths");
    static_assert(trait.mrgMode == MaskMergeMode::ZEROING, "Cast supports only ZEROING");
    reg_unpack(type_of<Lane<T, D, types<half, bfloat16_t>>>, static_cast<int>(trait.layoutMode), dst, src, mask);
}

template <typename T = DefaultType, typename U = DefaultType, const CastTrait& trait>
void Cast(RegTensor<int4x2_t>& dst, RegTensor<half>& src, MaskReg& mask) {
    using namespace emulator;
    static_assert(trait.layoutMode != RegLayout::UNKNOWN, "the trait's RegLayout does not suit these two widths");
    static_assert(trait.mrgMode == MaskMergeMode::ZEROING, "Cast supports only ZEROING");
    constexpr Conversion conversion{Type::I8, Type::F16, static_cast<int>(trait.layoutMode), round_of(trait.roundMode),
                                    trait.satMode == SatMode::SAT};
    reg_pack(conversion, dst, src, mask);
}

template <typename T = DefaultType, RoundMode round, MaskMergeMode mode = MaskMergeMode::ZEROING, typename R>
void Truncate(R& dst, R& src, MaskReg& mask) {
    using namespace emulator;
    reg_round(lanes_of<Lane<T, R, kFloats | kBf16>, mode>.type, round_of(round), dst, src, mask);
}

template <typename T = DefaultType, typename U = DefaultType, RegLayout layout = RegLayout::ZERO,
          MaskMergeMode mode = MaskMergeMode::ZEROING, typename D, typename R>
void ExpSub(D& dst, R& a, R& b, MaskReg& mask) {
    if constexpr (std::is_same_v<D, R>) {
        Sub(dst, a, b, mask);
        Exp(dst, dst, mask);
    } else {
        static constexpr CastTrait widen{layout, SatMode::UNKNOWN, mode, RoundMode::UNKNOWN};
        D wide_a, wide_b, wide_ones;
        MaskReg all = CreateMask<float>(), enabled;
        Cast<T, U, widen>(wide_a, a, mask);
        Cast<T, U, widen>(wide_b, b, mask);
        R ones;  // widened, it shows which of the wide lanes the narrow mask enables
        Duplicate(ones, 1);
        Cast<T, U, widen>(wide_ones, ones, mask);
        Compares<T, CMPMODE::NE>(enabled, wide_ones, 0, all);
        ExpSub(dst, wide_a, wide_b, enabled);
    }
}

template <ReduceType type = ReduceType::SUM, typename T = DefaultType, typename U = DefaultType,
          MaskMergeMode mode = MaskMergeMode::ZEROING, typename R>
void Reduce(R& dst, const R& src, const MaskReg& mask) {
    using namespace emulator;
    constexpr unsigned allowed = kFloats | (type == ReduceType::SUM ? kWords & ~types<int16_t, uint16_t> : kWords);
    reg_reduce(fold_of(type), lanes_of<Lane<T, R, allowed>, mode>.type, kRegisterBytes, dst, src, mask);
}

template <typename T = DefaultType, typename U = DefaultType, typename R>
void ReduceSum(R& dst, const R& src, const MaskReg& mask) {
    Reduce<ReduceType::SUM, T>(dst, src, mask);
}
template <typename T = DefaultType, typename R>
void ReduceMax(R& dst, const R& src, const MaskReg& mask) {
    Reduce<ReduceType::MAX, T>(dst, src, mask);
}
template <typename T = DefaultType, typename R>
void ReduceMin(R& dst, const R& src, const MaskReg& mask) {
    Reduce<ReduceType::MIN, T>(dst, src, mask);
}

template <ReduceType type = ReduceType::SUM, typename T = DefaultType, MaskMergeMode mode = MaskMergeMode::ZEROING,
          typename R>
void ReduceDataBlock(R& dst, const R& src, const MaskReg& mask) {
    using namespace emulator;
    reg_reduce(fold_of(type), lanes_of<Lane<T, R, kFloats | types<int32_t, uint32_t>>, mode>.type, 32, dst, src, mask);
}

template <PairReduce type = PairReduce::SUM, typename T = DefaultType, MaskMergeMode mode = MaskMergeMode::ZEROING,
          typename R>
void PairReduceElem(R& dst, const R& src, const MaskReg& mask) {
    using namespace emulator;
    reg_reduce(Binary::Add, lanes_of<Lane<T, R, kFloats>, mode>.type, 2 * sizeof(Lane<T, R>), dst, src, mask);
}

template <typename T = DefaultType, typename R>
void Interleave(R& dst0, R& dst1, R& src0, R& src1) {
    reg_interleave(sizeof(emulator::Lane<T, R>), false, dst0, dst1, src0, src1);
}
template <typename T = DefaultType, typename R>
void DeInterleave(R& dst0, R& dst1, R& src0, R& src1) {
    reg_interleave(sizeof(emulator::Lane<T, R>), true, dst0, dst1, src0, src1);
}

}  // namespace AscendC::Reg
