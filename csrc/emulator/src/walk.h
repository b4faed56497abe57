// Steps through the elements that a vector call on tensors covers.
#pragma once

#include <cstring>
#include <vector>

#include "emulator/vector_abi.h"
#include "lanes.h"
#include "op.h"

namespace emulator {

constexpr uint64_t kRepeatBytes = 256;

// Neighbouring lanes of a repeat.
struct Run {
    uint64_t repeat, first, count;
};

// A view whose accesses have been checked. Strides are in bytes.
struct Operand {
    uint8_t* bytes = nullptr;
    uint64_t address = 0, size = 0, block_stride = 0, repeat_stride = 0;

    bool dense() const { return block_stride == kBlock; }
    uint64_t offset(uint64_t repeat, uint64_t lane) const {
        return repeat * repeat_stride + lane * size / kBlock * block_stride + lane * size % kBlock;
    }

    // The elements of a run, side by side: in place if they are so, else copied to `buffer`.
    const uint8_t* load(Run run, uint8_t* buffer) const;
    void store(Run run, const uint8_t* values) const;
};

class Walk {
public:
    // `widest` is the size of the widest element, which sets the lanes of a repeat. In counter mode the mask
    // counts the elements of the whole call, or if the call `counts_each_repeat`, those of one repeat.
    Walk(const VectorCall& call, size_t widest, int64_t most_repeats = 255, bool counts_each_repeat = false);

    Operand reads(View view) { return open(Access::Read, view); }
    Operand writes(View view) { return open(Access::Write, view); }

    // A source may coincide with the destination, but not overlap it otherwise. If the call `accumulates`,
    // one repeat may also read what the last has written.
    void check_overlap(const Operand& dst, const Operand& src, bool accumulates = false) const;

    template <typename Body>
    void each_run(Body body) const {
        for (uint64_t repeat = 0; repeat < repeats; ++repeat) {
            for (const Span& span : spans) {
                if (repeat - span.first_repeat < span.repeats) body(Run{repeat, span.first, span.count});
            }
        }
    }

    // One past the last element, counting whole repeats before it.
    uint64_t end() const { return spans.empty() ? 0 : (repeats - 1) * lanes + spans.back().first + spans.back().count; }

    Op op;
    const uint64_t lanes;
    uint64_t repeats = 0;

private:
    // The same lanes of several repeats.
    struct Span {
        uint64_t first_repeat, repeats, first, count;
    };

    void cover_count(int64_t count);
    void cover_bits(uint64_t high, uint64_t low);
    Operand open(Access kind, View view);

    std::vector<Span> spans;
};

struct Buffer {
    alignas(8) uint8_t bytes[kRepeatBytes];
};

// A tensor or a number, read a run at a time.
class Input {
public:
    Input(Walk& walk, View view, const void* scalar = nullptr, size_t size = 0) {
        if (scalar) {
            splat(buffer.bytes, scalar, size, kRepeatBytes);
        } else {
            operand = walk.reads(view);
        }
    }

    const uint8_t* load(Run run) { return operand.bytes ? operand.load(run, buffer.bytes) : buffer.bytes; }

    const uint8_t* load_flushed(Run run, Type type) {
        std::memmove(buffer.bytes, load(run), run.count * size_of(type));
        flush_subnormals(type, buffer.bytes, run.count);
        return buffer.bytes;
    }

    Operand operand;

private:
    Buffer buffer;
};

inline bool is_vector_core(const VectorCall& call) { return runs_on(CoreKind::Vector, call.name, call.site); }

// Calls `body(result, run)` and stores each result.
template <typename Body>
void produce(const Walk& walk, const Operand& dst, Body body) {
    Buffer result;
    walk.each_run([&](Run run) {
        body(result.bytes, run);
        dst.store(run, result.bytes);
    });
}

}  // namespace emulator
