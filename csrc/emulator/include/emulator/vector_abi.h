// What the library does for the vector calls on tensors. A repeat covers 256 bytes of the widest operand.
#pragma once

#include "operations.h"

namespace emulator {

// An operand in UB. Strides count 32-byte blocks, from start to start.
struct View {
    static constexpr int64_t kPacked = -1;

    Place place{};
    Type type = Type::Other;
    int64_t block_stride = 1;
    int64_t repeat_stride = kPacked;
};

// Which elements a call covers.
struct Extent {
    enum Form { Count, Leading, Bits, Held };  // `Held` is what SetVectorMask left

    Form form;
    int64_t value = 0;  // the count, the leading lanes of each repeat, or the low half of the bits
    uint64_t high_bits = 0;
    int64_t repeats = 0;
};

struct VectorCall {
    const char* name;
    Extent extent;
    Site site;
};

void set_vector_mask(uint64_t high, uint64_t low);
void set_mask_counts(bool counts);

enum class Compound : uint8_t { None, ThenRelu, AddToDst, LeakyRelu };

void vector_unary(VectorCall call, Unary op, View dst, View src);
// `b` is in no space when the second operand is `scalar`.
void vector_binary(VectorCall call, Binary op, Compound compound, View dst, View a, View b, const void* scalar);
void vector_fill(VectorCall call, View dst, const void* scalar, bool counts_up);
void vector_cast(VectorCall call, Round round, View dst, View src);
// From `int4b_t`, whose view is of bytes, to half.
void vector_unpack(VectorCall call, View dst, View src);
// The reverse.
void vector_pack(VectorCall call, Round round, View dst, View src);
// With `bits` in no space, the result goes to the comparison register.
void vector_compare(VectorCall call, Comparison op, Place bits, View a, View b, const void* scalar);
void vector_select(VectorCall call, bool reuses_bits, View dst, Place bits, View a, View b, const void* scalar);
void vector_gather(VectorCall call, View dst, Place src, Place offsets, uint32_t base);
void store_comparison(Place bits, Site site);
void gather_blocks(VectorCall call, View dst, Place src, Place offsets);

// Which of each repeat's `lanes` elements are kept: by `bits` in UB if it is in a space, else by `pattern`.
struct Sieve {
    uint64_t repeats, lanes;
    int pattern;
    Place bits;
    uint64_t bits_stride;
};
uint64_t gather_masked(Place dst, View src, Sieve sieve, Site site);
void vector_spread(VectorCall call, View dst, Place src);

// The four sources of a merge, of which the low bits of `valid` say how many count.
struct Lists {
    const Place* places;
    const uint16_t* lengths;
    uint64_t valid, repeats;
    bool suspends;
};
void sort_runs(View dst, Place keys, Place tags, int64_t repeats, Site site);
void merge_runs(View dst, Lists lists, Site site);

// The order of ReduceOrder.
enum class Reported : uint8_t { ValueIndex, IndexValue, Value, Index };

// Folds each `group_bytes` of a repeat. `dst_stride` counts the results of one repeat.
void vector_reduce(VectorCall call, Binary op, size_t group_bytes, Reported reported, Place dst, int64_t dst_stride,
                   View src);
void vector_reduce_all(VectorCall call, Binary op, bool with_index, Place dst, View src, Place work);

}  // namespace emulator
