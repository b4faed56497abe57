// The accesses to one memory that a later access could still race with.
#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <tuple>
#include <vector>

#include "op.h"

namespace emulator {

// Bytes of a memory. Rows never touch each other: those that would are merged.
struct Region {
    uint64_t start = 0, length = 0, pitch = 0, count = 1;

    Region() = default;
    Region(uint64_t first, Shape shape);

    uint64_t end() const { return start + (count - 1) * pitch + length; }
    Shape shape() const { return {length, pitch, count}; }
    bool meets(uint64_t low, uint64_t high) const;
    bool meets(const Region& other) const;
    bool covers(const Region& other) const;
};

struct Record {
    Region region;
    uint32_t core;
    Pipe pipe;
    Access kind;
    mutable int32_t stamp;
    mutable const char* name;
    mutable Site site;

    auto key() const { return std::tie(region.start, region.length, region.pitch, region.count, core, pipe, kind); }
    bool operator<(const Record& other) const { return key() < other.key(); }
};

// Records of single elements, packed, in a list for each line of memory. A scatter leaves millions of them.
class ElementIndex {
public:
    static bool takes(const Region& region) {
        return region.count == 1 && region.length <= 8 && region.start % kLine + region.length <= kLine;
    }

    void add(const Record& record);

    template <typename Visit>
    void sweep(const Region& region, Visit visit) {
        const uint64_t first = region.start / kLine, last = (region.end() - 1) / kLine;
        for (auto at = pages.lower_bound(first / kLines); at != pages.end() && at->first <= last / kLines; ++at) {
            const uint64_t base = at->first * kLines;
            for (uint64_t line = std::max(first, base); line <= last && line < base + kLines; ++line) {
                std::vector<Element>& elements = at->second[line - base];
                const auto is_dropped = [&](const Element& element) {
                    const uint64_t start = line * kLine + element.offset;
                    return region.meets(start, start + element.length) && visit(unpacked(element, start));
                };
                elements.erase(std::remove_if(elements.begin(), elements.end(), is_dropped), elements.end());
            }
        }
    }

private:
    static constexpr uint64_t kLine = 64, kLines = 64;  // bytes in a line, and lines in a page

    struct Call {
        const char* name;
        Site site;
        Pipe pipe;
        Access kind;
    };

    struct Element {
        uint8_t offset, length;
        uint16_t core;
        int32_t stamp;
        uint32_t call;
    };

    uint32_t call_of(const Record& record);
    Record unpacked(const Element& element, uint64_t start) const;

    std::map<uint64_t, std::array<std::vector<Element>, kLines>> pages;
    std::vector<Call> calls;
};

// Records by address. Those of a like extent share a set, which bounds how far back a search must start.
class RecordIndex {
public:
    // A repeat of an access replaces the earlier one, so a loop over the same buffers adds nothing.
    void add(const Record& record);

    // Calls `visit` on each record that overlaps `region`, and drops those for which it returns true.
    template <typename Visit>
    void sweep(const Region& region, Visit visit) {
        elements.sweep(region, visit);
        for (auto& [extent, records] : by_extent) {
            Record first{};
            first.region.start = region.start > extent ? region.start - extent : 0;
            for (auto at = records.lower_bound(first); at != records.end() && at->region.start < region.end();) {
                at = at->region.meets(region) && visit(*at) ? records.erase(at) : std::next(at);
            }
        }
    }

private:
    ElementIndex elements;
    std::map<uint64_t, std::set<Record>> by_extent;
};

class History {
public:
    // Calls `conflict` with each earlier access that must be ordered before `record`, then remembers `record`.
    template <typename Conflict>
    void add(const Record& record, Conflict conflict) {
        const auto visit = [&](const Record& earlier) {
            if (record.kind != Access::Atomic || earlier.kind != Access::Atomic) conflict(earlier);
            return record.kind == Access::Write && record.region.covers(earlier.region);
        };
        writes.sweep(record.region, visit);
        if (record.kind != Access::Read) reads.sweep(record.region, visit);
        (record.kind == Access::Read ? reads : writes).add(record);
    }

    template <typename Visit>
    void each_read(const Region& region, Visit visit) {
        reads.sweep(region, [&](const Record& read) { return visit(read), false; });
    }

private:
    RecordIndex reads, writes;
};

}  // namespace emulator
