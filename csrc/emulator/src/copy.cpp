// Transfers that keep the layout.
#include "emulator/copy_abi.h"

#include <cinttypes>
#include <cstring>

#include "op.h"

namespace emulator {
namespace {

struct Route {
    Space from, to;
    CoreKind core;
    Pipe pipe;
    int arch;  // 0 for both
};

constexpr Route kRoutes[] = {
    {Space::GM, Space::UB, CoreKind::Vector, Pipe::MTE2, 0},
    {Space::UB, Space::GM, CoreKind::Vector, Pipe::MTE3, 0},
    {Space::UB, Space::UB, CoreKind::Vector, Pipe::V, 0},
    {Space::GM, Space::L1, CoreKind::Cube, Pipe::MTE2, 0},
    {Space::UB, Space::L1, CoreKind::Vector, Pipe::MTE3, 3510},
    {Space::L1, Space::GM, CoreKind::Cube, Pipe::MTE3, 2201},
    {Space::L1, Space::Bias, CoreKind::Cube, Pipe::MTE1, 0},
};

const Route& find_route(const char* call, Place dst, Place src, Site site) {
    if (dst.space == Space::None || src.space == Space::None)
        fail(Fault::Bounds, site, "a tensor of %s has not been given any memory", call);
    for (const Route& route : kRoutes) {
        if (route.from == src.space && route.to == dst.space && (route.arch == 0 || route.arch == identity().arch))
            return route;
    }
    fail(Fault::Unsupported, site, "%s has no path from %s to %s on NpuArch %d", call, name_of(src.space),
         name_of(dst.space), identity().arch);
}

uint64_t alignment_of(Place place) { return place.space == Space::GM ? 1 : place.space == Space::Bias ? 64 : kBlock; }

void move_rows(Op& op, Place dst, Place src, Shape from, Shape to) {
    const uint8_t* source = op.read(src, from, alignment_of(src));
    count_transfer(src.space, dst.space, to.length * to.count);
    if (dst.space == Space::GM) return op.store_global(dst, to, source, from.pitch);
    uint8_t* target = op.write(dst, to, alignment_of(dst));
    for (uint64_t row = 0; row < to.count; ++row)
        std::memmove(target + row * to.pitch, source + row * from.pitch, to.length);
}

void check_padded(const Op& op, const PaddedCopy& copy, bool inwards) {
    const bool wide = identity().arch == 3510;
    const int64_t gm_limit = wide ? (1ll << 40) - 1 : UINT32_MAX, chip_limit = wide ? 65535 : UINT32_MAX;
    op.field("blockCount", copy.rows, 0, 4095);
    op.field("blockLen", copy.length, 0, 2097151);
    op.field("srcStride", copy.src_gap, inwards && wide ? -copy.length : 0, inwards ? gm_limit : chip_limit);
    op.field("dstStride", copy.dst_gap, 0, inwards ? chip_limit : gm_limit);
    if (copy.length % copy.element != 0) {
        fail(Fault::Field, op.site, "blockLen of DataCopyPad is %" PRId64 ", not a whole number of %zu-byte elements",
             copy.length, copy.element);
    }
}

struct PadRegister {
    bool set;
    uint8_t value[8];
};

// Null means that the hardware writes anything.
const void* pad_value(const Op& op, const Padding& padding, size_t element) {
    constexpr uint8_t zeros[8] = {};
    op.field("leftPadding", padding.left, 0, kBlock / element);
    op.field("rightPadding", padding.right, 0, kBlock / element);
    if (padding.given && element == 8 && std::memcmp(padding.value, zeros, 8) != 0) {
        fail(Fault::Field, op.site, "DataCopyPad can pad 64-bit elements only with 0");
    }
    if (padding.given) return padding.value;
    const PadRegister& held = core_local<PadRegister>();
    return held.set ? held.value : nullptr;
}

void fill(uint8_t* from, uint8_t* to, const void* value, size_t element) {
    if (!value) std::memset(from, kPoison, to - from);
    for (; value && from < to; from += element) std::memcpy(from, value, element);
}

}  // namespace

void copy_blocks(Place dst, Place src, BlockCopy copy, Site site) {
    const Route& route = find_route("DataCopy", dst, src, site);
    if (!runs_on(route.core, "DataCopy", site)) return;
    Op op(route.pipe, "DataCopy", site);
    op.field("blockCount", copy.rows, 0, 4095);
    op.field("blockLen", copy.length, 0, 65535);
    if (copy.rows == 0 || copy.length == 0) return;
    const uint64_t unit = dst.space == Space::Bias && identity().arch == 2201 ? 64 : kBlock;
    const uint64_t length = copy.length * unit, rows = copy.rows;
    move_rows(op, dst, src, {length, length + copy.src_gap * kBlock, rows},
              {length, length + copy.dst_gap * unit, rows});
}

// As on the chip, a last block that is not whole is left out.
void copy_bytes(Place dst, Place src, uint64_t bytes, Site site) {
    const uint64_t unit = dst.space == Space::Bias && identity().arch == 2201 ? 64 : kBlock;
    copy_blocks(dst, src, {1, static_cast<int64_t>(bytes / unit), 0, 0}, site);
}

void copy_in_padded(Place dst, Place src, PaddedCopy copy, Padding padding, Site site) {
    const Route& route = find_route("DataCopyPad", dst, src, site);
    if (!runs_on(route.core, "DataCopyPad", site)) return;
    Op op(route.pipe, "DataCopyPad", site);
    check_padded(op, copy, true);
    const void* value = pad_value(op, padding, copy.element);
    if (copy.rows == 0 || copy.length == 0) return;

    const uint64_t length = copy.length, rows = copy.rows, pitch = length + copy.src_gap;
    const uint8_t* source = op.read(src, {length, pitch, rows}, 1);
    count_transfer(src.space, dst.space, length * rows);
    if (copy.compact) {
        uint8_t* target = op.write(dst, {round_up(length * rows, kBlock)}, kBlock);
        for (uint64_t row = 0; row < rows; ++row) std::memcpy(target + row * length, source + row * pitch, length);
        return fill(target + length * rows, target + round_up(length * rows, kBlock), value, copy.element);
    }
    const uint64_t left = padding.left * copy.element;
    const uint64_t padded = round_up(left + length + padding.right * copy.element, kBlock);
    const Shape shape{padded, padded + copy.dst_gap * kBlock, rows};
    uint8_t* target = op.write(dst, shape, kBlock);
    const bool repeats_first = padding.left == 0 && padding.right == 0;
    for (uint64_t row = 0; row < rows; ++row) {
        uint8_t* line = target + row * shape.pitch;
        fill(line, line + left, value, copy.element);
        std::memcpy(line + left, source + row * pitch, length);
        fill(line + left + length, line + padded, repeats_first ? line : value, copy.element);
    }
}

void copy_out_padded(Place dst, Place src, PaddedCopy copy, Site site) {
    const Route& route = find_route("DataCopyPad", dst, src, site);
    if (!runs_on(route.core, "DataCopyPad", site)) return;
    Op op(route.pipe, "DataCopyPad", site);
    check_padded(op, copy, false);
    if (copy.rows == 0 || copy.length == 0) return;
    const uint64_t length = copy.length, rows = copy.rows;
    const uint64_t pitch = copy.compact ? length : round_up(length, kBlock) + copy.src_gap * kBlock;
    move_rows(op, dst, src, {length, pitch, rows}, {length, length + copy.dst_gap, rows});
}

void set_pad_value(const void* value, size_t bytes) {
    PadRegister& held = core_local<PadRegister>();
    held.set = true;
    std::memcpy(held.value, value, bytes);
}

}  // namespace emulator
