// What the library does for the register calls of NpuArch 3510.
#pragma once

#include "operations.h"

namespace emulator {

constexpr size_t kRegisterBytes = 256;

// Where in UB a register's lanes were loaded from. A load has no mask, so the calls that use its value say which of
// the bytes matter.
struct Source {
    uint32_t load = 0;  // its number in the running vector function
    uint32_t offset = 0;
    uint32_t factor = 0;  // bytes of the register for each byte of UB; 0 if there is nothing to tell
};

// `origins` has a bit for each load of the running vector function that a value was computed from:
// a store of that value cannot overtake those loads.
struct Register {
    explicit Register(int declared_at);

    uint64_t words[kRegisterBytes / 8];
    uint64_t origins;
    int line;
    Source source;
};

// One bit for each byte of a register. A lane is enabled by the bit of its first byte.
struct Mask {
    uint64_t bits[4] = {0xa5a5a5a5a5a5a5a5, 0x5a5a5a5a5a5a5a5a, 0, ~0ull};  // garbage until assigned
    uint64_t origins = 0;
};

// The extent of one vector function: a single instruction to pipe V, whose accesses are checked at its end.
class VectorFunction {
public:
    explicit VectorFunction(Site site);
    VectorFunction(const VectorFunction&) = delete;
    ~VectorFunction() noexcept(false);

    bool runs;  // false on the cube core of a mixed kernel
};

// Enables every `step`th of the first `count` lanes of `size` bytes.
void mask_lanes(Mask& dst, size_t size, size_t count, size_t step);
void mask_update(Mask& dst, size_t size, uint32_t& remaining);
void mask_logic(Binary op, Mask& dst, const Mask& a, const Mask& b, const Mask& mask);
void mask_select(Mask& dst, const Mask& a, const Mask& b, const Mask& mask);
void mask_load(Mask& dst, const void* address, Site site);
void mask_store(void* address, const Mask& src, Site site);

struct Lanes {
    Type type;
    bool merges = false;   // disabled lanes keep their value, rather than becoming 0
    bool flushes = false;  // subnormal inputs and results become 0
};
void reg_unary(Unary op, Lanes lanes, Register& dst, const Register& src, const Mask& mask);
void reg_binary(Binary op, Lanes lanes, Register& dst, const Register& a, const Register& b, const Mask& mask);
void reg_scalar(Binary op, Lanes lanes, Register& dst, const Register& a, const void* scalar, const Mask& mask);
void reg_multiply_add(Type type, Register& dst, const Register& a, const Register& b, const Register& addend,
                      const Mask& mask);
void reg_compare(Comparison op, Type type, Mask& dst, const Register& a, const Register& b, const Mask& mask);
void reg_select(size_t size, Register& dst, const Register& a, const Register& b, const Mask& mask);
void reg_fill(size_t size, Register& dst, const void* scalar);
void reg_spread_first(size_t size, Register& dst, const Register& src);
void reg_arange(Type type, Register& dst, const void* start, bool descending);
void reg_round(Type type, Round round, Register& dst, const Register& src, const Mask& mask);

// Folds each group of `group_bytes` into one lane. Over a whole register, a maximum or minimum gives its index too.
void reg_reduce(Binary op, Type type, size_t group_bytes, Register& dst, const Register& src, const Mask& mask);

struct Conversion {
    Type to, from;
    int layout;  // which of the narrow lanes in each wide one is used
    Round round;
    bool saturates;  // by the trait, which counts only while CTRL bit 60 is 0
};
void reg_cast(Conversion conversion, Register& dst, const Register& src, const Mask& mask);
// From `int4x2_t` to a 16-bit float: byte `layout` of every four gives two lanes.
void reg_unpack(Type to, int layout, Register& dst, const Register& src, const Mask& mask);
// The reverse. The mask counts at the first lane of each pair.
void reg_pack(Conversion conversion, Register& dst, const Register& src, const Mask& mask);

// How elements of `size` bytes in UB map to lanes.
enum class Spread : uint8_t { Whole, One, Block, Unpack, Repeat, Skip };
struct Distribution {
    Spread spread;
    uint8_t size;
    uint8_t factor;
    uint8_t alignment;
};
void reg_load(Distribution distribution, Register& dst, const void* address, Site site);
void reg_store(Distribution distribution, void* address, const Register& src, const Mask& mask, Site site);
void reg_load_blocks(Register& dst, const void* address, uint32_t stride, const Mask& mask, Site site);
void reg_store_blocks(size_t size, void* address, const Register& src, uint32_t stride, const Mask& mask, Site site);

// Elements of `size` bytes, each in a lane as wide as its index.
void reg_gather(size_t size, size_t lane, Register& dst, const void* base, const Register& index, const Mask& mask,
                Site site);
void reg_scatter(size_t size, size_t lane, void* base, const Register& src, const Register& index, const Mask& mask,
                 Site site);
void reg_interleave(size_t size, bool apart, Register& dst0, Register& dst1, const Register& src0,
                    const Register& src1);

// With `counts`, the next `reg_store_squeezed` stores the lanes that were kept.
void reg_squeeze(size_t size, bool counts, Register& dst, const Register& src, const Mask& mask, Site site);
// Between lanes of twice `size` bytes, and elements of `size` bytes in one half of a register.
void reg_pack(size_t size, bool high, Register& dst, const Register& src);
void reg_unpack(size_t size, bool high, bool is_signed, Register& dst, const Register& src);

// The unaligned registers: which block of UB a load has at hand, and the bytes before `end` that a store still owes.
struct HeldLoad {
    uint64_t block = ~0ull;
};
struct HeldStore {
    uint8_t bytes[32];
    uint64_t count = 0, end = 0, origins = 0;
};
void hold_load(HeldLoad& held, const void* address, Site site);
void reg_load_unaligned(size_t size, Register& dst, HeldLoad& held, const void* address, uint64_t step, Site site);
void reg_store_unaligned(size_t size, void* address, const Register& src, HeldStore& held, uint64_t bytes, Site site);
void reg_store_squeezed(size_t size, void* base, const Register& src, HeldStore& held, Site site);
void flush_store(void* address, HeldStore& held, Site site);
void clear_squeezed();
uint64_t squeezed_bytes(Site site);

struct Accesses {
    bool loads, stores;
};
void reg_barrier(Accesses earlier, Accesses later, Site site);

}  // namespace emulator
