#include "history.h"

namespace emulator {

Region::Region(uint64_t first, Shape shape)
    : start(first), length(shape.length), pitch(shape.pitch), count(shape.count) {
    if (count == 1 || pitch <= length) {
        length = shape.extent();
        pitch = 0;
        count = 1;
    }
}

bool Region::meets(uint64_t low, uint64_t high) const {
    if (high <= start || low >= end()) return false;
    if (low < start + length) return true;
    const uint64_t row = (low - start - length) / pitch + 1;  // the first that ends after `low`
    return start + row * pitch < high;
}

bool Region::meets(const Region& other) const {
    if (other.end() <= start || other.start >= end()) return false;
    if (count == 1) return other.meets(start, end());
    if (other.count == 1) return meets(other.start, other.end());
    if (pitch == other.pitch) {  // the first row of the later one stands for all its rows
        return start < other.start ? meets(other.start, other.start + other.length)
                                   : other.meets(start, start + length);
    }
    if (other.count < count) return other.meets(*this);
    for (uint64_t row = start; row < end(); row += pitch) {
        if (other.meets(row, row + length)) return true;
    }
    return false;
}

bool Region::covers(const Region& other) const {
    if (other.start < start || other.end() > end()) return false;
    if (count == 1) return true;
    return (other.count == 1 || other.pitch == pitch) && (other.start - start) % pitch + other.length <= length;
}

uint32_t ElementIndex::call_of(const Record& record) {
    for (uint32_t at = calls.size(); at-- > 0;) {
        const Call& call = calls[at];
        if (std::tie(call.site.line, call.site.file, call.name, call.pipe, call.kind) ==
            std::tie(record.site.line, record.site.file, record.name, record.pipe, record.kind))
            return at;
    }
    calls.push_back({record.name, record.site, record.pipe, record.kind});
    return calls.size() - 1;
}

Record ElementIndex::unpacked(const Element& element, uint64_t start) const {
    const Call& call = calls[element.call];
    return {{start, {element.length}}, element.core, call.pipe, call.kind, element.stamp, call.name, call.site};
}

void ElementIndex::add(const Record& record) {
    const uint64_t line = record.region.start / kLine;
    const Element added{static_cast<uint8_t>(record.region.start % kLine), static_cast<uint8_t>(record.region.length),
                        static_cast<uint16_t>(record.core), record.stamp, call_of(record)};
    std::vector<Element>& elements = pages[line / kLines][line % kLines];
    for (Element& kept : elements) {
        if (kept.offset == added.offset && kept.length == added.length && kept.core == added.core &&
            calls[kept.call].pipe == record.pipe && calls[kept.call].kind == record.kind) {
            kept = added;
            return;
        }
    }
    elements.push_back(added);
}

void RecordIndex::add(const Record& record) {
    if (ElementIndex::takes(record.region)) return elements.add(record);
    const uint64_t size = record.region.end() - record.region.start;
    uint64_t extent = 256;
    while (extent < size) extent *= 4;
    const Record& kept = *by_extent[extent].insert(record).first;
    kept.stamp = record.stamp;
    kept.name = record.name;
    kept.site = record.site;
}

}  // namespace emulator
