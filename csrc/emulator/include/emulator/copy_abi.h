// What the library does for DataCopy and DataCopyPad.
#pragma once

#include "abi.h"

namespace emulator {

// Lengths and gaps count 32-byte blocks.
struct BlockCopy {
    int64_t rows, length, src_gap, dst_gap;
};
void copy_blocks(Place dst, Place src, BlockCopy copy, Site site);
void copy_bytes(Place dst, Place src, uint64_t bytes, Site site);

// The length counts bytes; a gap counts bytes in GM and 32-byte blocks on chip.
struct PaddedCopy {
    int64_t rows, length, src_gap, dst_gap;
    size_t element;
    bool compact;
};
struct Padding {
    bool given;
    int left, right;  // elements
    const void* value;
};
void copy_in_padded(Place dst, Place src, PaddedCopy copy, Padding padding, Site site);
void copy_out_padded(Place dst, Place src, PaddedCopy copy, Site site);
void set_pad_value(const void* value, size_t bytes);

}  // namespace emulator
