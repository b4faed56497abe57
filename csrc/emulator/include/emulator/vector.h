// Elementwise vector calls on tensors, each in a count form and a repeat form.
#pragma once

#include "tensor.h"
#include "vector_abi.h"

namespace AscendC {

struct UnaryRepeatParams {
    UnaryRepeatParams() {}
    UnaryRepeatParams(uint16_t dst_block, uint16_t src_block, uint8_t dst_repeat, uint8_t src_repeat)
        : dstBlkStride(dst_block), srcBlkStride(src_block), dstRepStride(dst_repeat), srcRepStride(src_repeat) {}

    uint16_t dstBlkStride = 1, srcBlkStride = 1;
    uint8_t dstRepStride = 8, srcRepStride = 8;
};

struct BinaryRepeatParams {
    BinaryRepeatParams() {}
    BinaryRepeatParams(uint8_t dst_block, uint8_t a_block, uint8_t b_block, uint8_t dst_repeat, uint8_t a_repeat,
                       uint8_t b_repeat)
        : dstBlkStride(dst_block),
          src0BlkStride(a_block),
          src1BlkStride(b_block),
          dstRepStride(dst_repeat),
          src0RepStride(a_repeat),
          src1RepStride(b_repeat) {}

    uint8_t dstBlkStride = 1, src0BlkStride = 1, src1BlkStride = 1, dstRepStride = 8, src0RepStride = 8,
            src1RepStride = 8;
};

struct CopyRepeatParams {
    uint16_t dstStride = 1, srcStride = 1, dstRepeatSize = 8, srcRepeatSize = 8;
};

struct BrcbRepeatParams {
    uint16_t dstBlkStride = 1, dstRepStride = 8;
};

enum class MaskMode : uint8_t { NORMAL, COUNTER };
enum class SELMODE : uint8_t { VSEL_CMPMASK_SPR, VSEL_TENSOR_SCALAR_MODE, VSEL_TENSOR_TENSOR_MODE };
constexpr uint64_t MASK_PLACEHOLDER = 0;
constexpr int32_t ONE_REPEAT_BYTE_SIZE = 256;
constexpr int32_t DEFAULT_BLK_NUM = 8, DEFAULT_BLK_STRIDE = 1, DEFAULT_REPEAT_STRIDE = 8, MAX_REPEAT_TIMES = 255;

inline void SetMaskCount() { emulator::set_mask_counts(true); }
inline void SetMaskNorm() { emulator::set_mask_counts(false); }
inline void ResetMask() { emulator::set_vector_mask(~0ull, ~0ull); }

template <typename T, MaskMode mode = MaskMode::NORMAL>
void SetVectorMask(uint64_t high, uint64_t low) {
    emulator::set_vector_mask(high, low);
}

template <typename T, MaskMode mode = MaskMode::NORMAL>
void SetVectorMask(int32_t lanes) {
    const auto ones = [](int32_t count) { return count >= 64 ? ~0ull : count > 0 ? (1ull << count) - 1 : 0; };
    emulator::set_vector_mask(mode == MaskMode::COUNTER ? 0 : ones(lanes - 64),
                              mode == MaskMode::COUNTER ? lanes : ones(lanes));
}

}  // namespace AscendC

namespace emulator {

// The `mask` argument: a number of leading lanes, or two words of bits.
struct MaskArgument {
    template <typename T, typename = std::enable_if_t<std::is_integral_v<T>>>
    MaskArgument(T lanes) : extent{Extent::Leading, static_cast<int64_t>(lanes)} {}
    MaskArgument(const uint64_t* bits) : extent{Extent::Bits, static_cast<int64_t>(bits[0]), bits[1]} {}

    Extent over(int64_t repeats, bool sets_mask = true) const {
        return {sets_mask ? extent.form : Extent::Held, extent.value, extent.high_bits, repeats};
    }

    Extent extent;
};

// The types that a call takes: on 2201, and those that 3510 adds.
constexpr unsigned by_arch(unsigned both, unsigned newer) { return __NPU_ARCH__ == 3510 ? both | newer : both; }
constexpr unsigned kArithmetic = by_arch(kFloats | types<int16_t, int32_t>, kNumbers);
constexpr unsigned kBitwise = by_arch(types<int16_t, uint16_t>, kBytes | kWords);
constexpr unsigned kShiftable = by_arch(types<int16_t, uint16_t, int32_t, uint32_t>, kBytes | kWords);
constexpr unsigned kMovable = by_arch(kFloats | kBf16 | types<int16_t, uint16_t, int32_t, uint32_t>, kNumbers);

template <unsigned allowed = ~0u, typename T>
View view(const AscendC::LocalTensor<T>& tensor, int64_t block_stride = 1, int64_t repeat_stride = View::kPacked) {
    static_assert(types<T> & allowed, "this call does not take tensors of this type on this architecture");
    return {tensor.place, type_of<T>, block_stride, repeat_stride};
}

// The types that Cast turns `from` into.
constexpr unsigned tensor_casts(Type from) {
    switch (from) {
        case Type::I8: return by_arch(types<half>, types<int16_t, int32_t>);
        case Type::U8: return by_arch(types<half>, types<uint16_t, uint32_t>);
        case Type::E4M3:
        case Type::E5M2: return by_arch(0, types<float>);
        case Type::I16: return by_arch(kFloats, types<uint8_t, int32_t, uint32_t>);
        case Type::U16: return by_arch(0, types<uint8_t, uint32_t>);
        case Type::F16: return by_arch(kBytes | types<int16_t, int32_t, float>, kBf16);
        case Type::BF16: return by_arch(types<int32_t, float>, types<half>);
        case Type::I32: return by_arch(types<int16_t, float, int64_t>, types<uint8_t, uint16_t>);
        case Type::U32: return by_arch(0, types<uint8_t, int16_t, uint16_t>);
        case Type::F32:
            return by_arch(kFloats | kBf16 | types<int16_t, int32_t, int64_t>, types<fp8_e4m3fn_t, fp8_e5m2_t>);
        case Type::I64: return types<int32_t, float>;
        default: return 0;
    }
}

// A call between floats and integers must say how to round, except that half to a byte and an integer to a float may
// not.
template <typename To, typename From>
Round tensor_rounding(AscendC::RoundMode mode, Site site) {
    constexpr bool to_whole = (types<From> & (kFloats | kBf16)) && ((types<To> & kWords) || std::is_same_v<To, From>);
    if (mode == AscendC::RoundMode::CAST_NONE &&
        (to_whole || (std::is_same_v<From, float> && std::is_same_v<To, bfloat16_t>))) {
        fail(Fault::Unsupported, site, "Cast between these types does not take CAST_NONE");
    }
    return round_of(mode);
}

// Every form of Cast. The last four arguments are strides.
template <typename To, typename From>
void cast_tensor(VectorCall call, const AscendC::LocalTensor<To>& dst, const AscendC::LocalTensor<From>& src,
                 AscendC::RoundMode mode, int64_t dst_block, int64_t src_block, int64_t dst_repeat,
                 int64_t src_repeat) {
    if constexpr (std::is_same_v<To, half> && std::is_same_v<From, AscendC::int4b_t>) {
        check_field("Cast from int4b_t", "roundMode", static_cast<int>(mode), 0, 0, call.site);
        vector_unpack(call, view(dst, dst_block, dst_repeat),
                      view(src.template ReinterpretCast<uint8_t>(), src_block, src_repeat));
    } else if constexpr (std::is_same_v<To, AscendC::int4b_t> && std::is_same_v<From, half>) {
        vector_pack(call, tensor_rounding<int8_t, half>(mode, call.site),
                    view(dst.template ReinterpretCast<uint8_t>(), dst_block, dst_repeat),
                    view(src, src_block, src_repeat));
    } else {
        vector_cast(call, tensor_rounding<To, From>(mode, call.site),
                    view<tensor_casts(type_of<From>)>(dst, dst_block, dst_repeat), view(src, src_block, src_repeat));
    }
}

}  // namespace emulator

namespace AscendC {

#define EMULATOR_SITE emulator::Site site = emulator::here()
#define EMULATOR_REPEATS(Params) emulator::MaskArgument mask, int64_t repeats, const Params &p, EMULATOR_SITE

#define EMULATOR_UNARY(name, allowed)                                                                                \
    template <typename T>                                                                                            \
    void name(const LocalTensor<T>& dst, const LocalTensor<T>& src, int64_t count, EMULATOR_SITE) {                  \
        using namespace emulator;                                                                                    \
        vector_unary({#name, {Extent::Count, count}, site}, Unary::name, view<allowed>(dst), view(src));             \
    }                                                                                                                \
    template <typename T, bool isSetMask = true>                                                                     \
    void name(const LocalTensor<T>& dst, const LocalTensor<T>& src, EMULATOR_REPEATS(UnaryRepeatParams)) {           \
        using namespace emulator;                                                                                    \
        vector_unary({#name, mask.over(repeats, isSetMask), site}, Unary::name,                                      \
                     view<allowed>(dst, p.dstBlkStride, p.dstRepStride), view(src, p.srcBlkStride, p.srcRepStride)); \
    }
EMULATOR_UNARY(Exp, kFloats)
EMULATOR_UNARY(Ln, kFloats)
EMULATOR_UNARY(Sqrt, kFloats)
EMULATOR_UNARY(Rsqrt, kFloats)
EMULATOR_UNARY(Reciprocal, kFloats)
EMULATOR_UNARY(Abs, by_arch(kFloats, kSigned))
EMULATOR_UNARY(Relu, kFloats | types<int32_t>)
EMULATOR_UNARY(Not, kBitwise)
#undef EMULATOR_UNARY

// The last arguments are any further template parameters that the call has.
#define EMULATOR_BINARY(name, op, compound, allowed, ...)                                                            \
    template <typename T, __VA_ARGS__ bool isSetMask = true>                                                         \
    void name(const LocalTensor<T>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b, int64_t count,            \
              EMULATOR_SITE) {                                                                                       \
        using namespace emulator;                                                                                    \
        vector_binary({#name, {Extent::Count, count}, site}, Binary::op, Compound::compound, view<allowed>(dst),     \
                      view(a), view(b), nullptr);                                                                    \
    }                                                                                                                \
    template <typename T, __VA_ARGS__ bool isSetMask = true>                                                         \
    void name(const LocalTensor<T>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b,                           \
              EMULATOR_REPEATS(BinaryRepeatParams)) {                                                                \
        using namespace emulator;                                                                                    \
        vector_binary({#name, mask.over(repeats, isSetMask), site}, Binary::op, Compound::compound,                  \
                      view<allowed>(dst, p.dstBlkStride, p.dstRepStride), view(a, p.src0BlkStride, p.src0RepStride), \
                      view(b, p.src1BlkStride, p.src1RepStride), nullptr);                                           \
    }
EMULATOR_BINARY(Add, Add, None, kArithmetic)
EMULATOR_BINARY(Sub, Sub, None, kArithmetic)
EMULATOR_BINARY(Mul, Mul, None, kArithmetic)
EMULATOR_BINARY(Div, Div, None, by_arch(kFloats, kWords))
EMULATOR_BINARY(Max, Max, None, kArithmetic)
EMULATOR_BINARY(Min, Min, None, kArithmetic)
EMULATOR_BINARY(And, And, None, kBitwise)
EMULATOR_BINARY(Or, Or, None, kBitwise)
EMULATOR_BINARY(AddRelu, Add, ThenRelu, kFloats | types<int16_t>)
EMULATOR_BINARY(SubRelu, Sub, ThenRelu, kFloats | types<int16_t>)
EMULATOR_BINARY(MulAddDst, Mul, AddToDst, kFloats, typename Source = T, )
#undef EMULATOR_BINARY

#define EMULATOR_SCALAR(name, op, compound, allowed, ...)                                                            \
    template <typename T, __VA_ARGS__ bool isSetMask = true>                                                         \
    void name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const T& scalar, int64_t count, EMULATOR_SITE) { \
        using namespace emulator;                                                                                    \
        vector_binary({#name, {isSetMask ? Extent::Count : Extent::Held, count, 0, 1}, site}, Binary::op,            \
                      Compound::compound, view<allowed>(dst), view(src), {}, &scalar);                               \
    }                                                                                                                \
    template <typename T, __VA_ARGS__ bool isSetMask = true>                                                         \
    void name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const T& scalar,                                 \
              EMULATOR_REPEATS(UnaryRepeatParams)) {                                                                 \
        using namespace emulator;                                                                                    \
        vector_binary({#name, mask.over(repeats, isSetMask), site}, Binary::op, Compound::compound,                  \
                      view<allowed>(dst, p.dstBlkStride, p.dstRepStride), view(src, p.srcBlkStride, p.srcRepStride), \
                      {}, &scalar);                                                                                  \
    }
EMULATOR_SCALAR(Adds, Add, None, kArithmetic)
EMULATOR_SCALAR(Muls, Mul, None, kArithmetic)
EMULATOR_SCALAR(Maxs, Max, None, kArithmetic)
EMULATOR_SCALAR(Mins, Min, None, kArithmetic)
EMULATOR_SCALAR(ShiftLeft, ShiftLeft, None, kShiftable)
EMULATOR_SCALAR(ShiftRight, ShiftRight, None, kShiftable)
EMULATOR_SCALAR(LeakyRelu, Mul, LeakyRelu, kFloats)
EMULATOR_SCALAR(Axpy, Mul, AddToDst, kFloats, typename Source = T, )
#undef EMULATOR_SCALAR

#define EMULATOR_FILL(name, counts_up, allowed)                                                                    \
    template <typename T>                                                                                          \
    void name(const LocalTensor<T>& dst, const T& scalar, int64_t count, EMULATOR_SITE) {                          \
        using namespace emulator;                                                                                  \
        vector_fill({#name, {Extent::Count, count}, site}, view<allowed>(dst), &scalar, counts_up);                \
    }                                                                                                              \
    template <typename T, bool isSetMask = true>                                                                   \
    void name(const LocalTensor<T>& dst, const T& scalar, emulator::MaskArgument mask, int64_t repeats,            \
              int64_t block_stride, int64_t repeat_stride, EMULATOR_SITE) {                                        \
        using namespace emulator;                                                                                  \
        check_field(#name, "dstRepeatStride", repeat_stride, 0, 255, site);                                        \
        vector_fill({#name, mask.over(repeats, isSetMask), site}, view<allowed>(dst, block_stride, repeat_stride), \
                    &scalar, counts_up);                                                                           \
    }
EMULATOR_FILL(Duplicate, false, kMovable)
EMULATOR_FILL(CreateVecIndex, true, kArithmetic)
#undef EMULATOR_FILL

template <typename T, bool isSetMask = true>
void Copy(const LocalTensor<T>& dst, const LocalTensor<T>& src, EMULATOR_REPEATS(CopyRepeatParams)) {
    using namespace emulator;
    vector_unary({"Copy", mask.over(repeats, isSetMask), site}, Unary::Copy,
                 view<kMovable>(dst, p.dstStride, p.dstRepeatSize), view(src, p.srcStride, p.srcRepeatSize));
}

template <typename T, typename U>
void Cast(const LocalTensor<T>& dst, const LocalTensor<U>& src, RoundMode mode, int64_t count, EMULATOR_SITE) {
    using namespace emulator;
    cast_tensor({"Cast", {Extent::Count, count}, site}, dst, src, mode, 1, 1, View::kPacked, View::kPacked);
}

template <typename T, typename U, bool isSetMask = true>
void Cast(const LocalTensor<T>& dst, const LocalTensor<U>& src, RoundMode mode, EMULATOR_REPEATS(UnaryRepeatParams)) {
    emulator::cast_tensor({"Cast", mask.over(repeats, isSetMask), site}, dst, src, mode, p.dstBlkStride, p.srcBlkStride,
                          p.dstRepStride, p.srcRepStride);
}

template <typename T>
void Brcb(const LocalTensor<T>& dst, const LocalTensor<T>& src, int64_t repeats, const BrcbRepeatParams& p,
          EMULATOR_SITE) {
    using namespace emulator;
    vector_spread({"Brcb", {Extent::Leading, 256 / sizeof(T), 0, repeats}, site},
                  view<kMovable>(dst, p.dstBlkStride, p.dstRepStride), src.place);
}

template <typename T>
void Gather(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<uint32_t>& offsets, uint32_t base,
            int64_t count, EMULATOR_SITE) {
    using namespace emulator;
    if (__NPU_ARCH__ == 2201)
        check_field("Gather", "the number of whole repeats", count * sizeof(T) / 256, 0, 255, site);
    vector_gather({"Gather", {Extent::Count, count}, site}, view<kMovable>(dst), src.place, offsets.place, base);
}

template <typename T>
void Gather(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<uint32_t>& offsets, uint32_t base,
            emulator::MaskArgument mask, int64_t repeats, uint16_t repeat_stride, EMULATOR_SITE) {
    using namespace emulator;
    vector_gather({"Gather", mask.over(repeats), site}, view<kMovable>(dst, 1, repeat_stride), src.place, offsets.place,
                  base);
}

}  // namespace AscendC
