// How an instruction is written: open an `Op` on its pipe, then ask it for each operand's bytes.
// The `Op` checks alignment, bounds and races; the caller only computes.
#pragma once

#include "emulator/abi.h"

namespace emulator {

constexpr uint64_t kBlock = 32;
constexpr uint64_t kFractalRows = 16;
constexpr uint64_t kFractal = kFractalRows * kBlock;
constexpr uint8_t kPoison = 0xff;  // NaN in every floating-point type

constexpr uint64_t ceil_div(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit; }
constexpr uint64_t round_up(uint64_t value, uint64_t unit) { return ceil_div(value, unit) * unit; }

// `count` rows of `length` bytes, whose starts are `pitch` apart.
struct Shape {
    uint64_t length;
    uint64_t pitch = 0;
    uint64_t count = 1;

    constexpr bool empty() const { return length == 0 || count == 0; }
    constexpr uint64_t extent() const { return empty() ? 0 : (count - 1) * pitch + length; }
};

enum class Access : uint8_t { Read, Write, Atomic, Cached };

struct Core;

class Op {
public:
    Op(Pipe pipe, const char* name, Site site);

    // An `Op` may make any number of accesses; they never race with each other.
    const uint8_t* read(Place place, Shape shape, uint64_t alignment) {
        return access(Access::Read, place, shape, alignment);
    }
    uint8_t* write(Place place, Shape shape, uint64_t alignment) {
        return access(Access::Write, place, shape, alignment);
    }
    uint8_t* access(Access kind, Place place, Shape shape, uint64_t alignment);

    // Writes rows to GM, merging them with what is there if the core is in an atomic mode.
    void store_global(Place place, Shape shape, const uint8_t* rows, uint64_t rows_pitch);

    // Orders this after all that was issued on a pipe, where the hardware does so with no flag.
    void follow(Pipe other);

    void field(const char* field, int64_t value, int64_t low, int64_t high) const {
        check_field(name, field, value, low, high, site);
    }

    void multiple(const char* field, int64_t value, int64_t unit) const;
    void expect(Place place, Space space) const;

    const char* name;
    Site site;
    int sub_block = 0;  // whose UB a cube core means

private:
    Core& core;
    Pipe pipe;
    int32_t stamp;
};

// Whether the running core executes a call made for cores of `kind`. As on the chip, the other half of a mixed
// kernel skips it. It is a fault if the kernel has no such core.
bool runs_on(CoreKind kind, const char* name, Site site);

void count_transfer(Space from, Space to, uint64_t bytes);
void count_macs(uint64_t macs);
void count_mask_update();

inline bool control_bit(int bit) { return control_register() >> bit & 1; }

const char* name_of(Pipe pipe);
const char* name_of(Space space);

}  // namespace emulator
