// Ordering inside a vector function. Its loads and stores may overtake each other unless they use one register,
// the stored value was computed from the load, or a LocalMemBar stands between them.
#include <algorithm>
#include <cinttypes>
#include <exception>
#include <optional>

#include "machine.h"
#include "registers.h"

namespace emulator {
namespace {

// All that one call has touched through one register. Neighbouring accesses join into runs, and evenly
// spaced runs into regions, so a loop nest leaves only a few.
struct Trail {
    const char* name;
    Access kind;
    const void* reg;
    int declared_at;
    Site site;

    uint64_t low = UINT64_MAX, high = 0;  // bounds on everything
    uint64_t run_start = 0, run_end = 0;  // the run that is still growing
    std::vector<Region> regions{};
    size_t fenced_for_loads = 0, fenced_for_stores = 0;  // how many regions a barrier has put in the past

    void add(uint64_t start, uint64_t end) {
        low = std::min(low, start);
        high = std::max(high, end);
        if (start > run_end || end < run_start || run_start == run_end) {
            close_run();
            run_start = start;
            run_end = end;
        }
        run_start = std::min(run_start, start);
        run_end = std::max(run_end, end);
    }

    void close_run() {
        const uint64_t start = run_start, length = run_end - run_start;
        run_start = run_end = 0;
        if (length == 0) return;
        if (regions.size() > std::max(fenced_for_loads, fenced_for_stores)) {
            Region& last = regions.back();
            if (last.covers({start, {length}})) return;
            if (last.length == length && start > last.end() &&
                (last.count == 1 || start == last.start + last.count * last.pitch)) {
                last.pitch = (start - last.start) / last.count++;
                return;
            }
        }
        regions.emplace_back(start, Shape{length});
    }

    bool is_pending(uint64_t start, uint64_t end, Access later) const {
        if (start < run_end && end > run_start) return true;
        const auto first = regions.begin() + (later == Access::Read ? fenced_for_loads : fenced_for_stores);
        return std::any_of(first, regions.end(), [&](const Region& region) { return region.meets(start, end); });
    }
};

}  // namespace

struct FunctionState {
    std::optional<Op> op;
    int depth = 0;
    uint8_t* ub = nullptr;
    uint64_t ub_bytes = 0;
    std::vector<Trail> trails;
    size_t expected = 0;  // loops repeat their calls in order
    uint64_t stores_low = UINT64_MAX, stores_high = 0;
};

namespace {

thread_local FunctionState* active = nullptr;

FunctionState& function_state(const char* name, Site site) {
    if (!active) fail(Fault::Unsupported, site, "%s is called outside a vector function", name);
    return *active;
}

[[noreturn]] void report_hazard(const Trail& earlier, const Trail& later, uint64_t start, uint64_t end) {
    const Core& core = running();
    const auto line = [&](const Trail& trail) {
        return describe(core.launch, {{start, {end - start}}, core.id, Pipe::V, trail.kind, 0, trail.name, trail.site});
    };
    const auto type = [](const Trail& trail) { return trail.kind == Access::Read ? "VEC_LOAD" : "VEC_STORE"; };
    stop(Fault::Race, format("two accesses to UB in one vector function overlap, and nothing orders them\n  %s\n  %s\n"
                             "fix: put LocalMemBar<MemType::%s, MemType::%s> between them",
                             line(earlier).c_str(), line(later).c_str(), type(earlier), type(later)));
}

}  // namespace

VectorFunction::VectorFunction(Site site) : runs(active || runs_on(CoreKind::Vector, "a vector function", site)) {
    if (!runs) return;
    if (!active) {
        auto state = std::make_unique<FunctionState>();
        state->op.emplace(Pipe::V, "a vector function", site);
        state->ub = memory_base(Space::UB, site);
        state->ub_bytes = memory_size(Space::UB);
        state->trails.reserve(16);
        active = state.release();
    }
    ++active->depth;
}

VectorFunction::~VectorFunction() noexcept(false) {
    if (!runs || --active->depth > 0) return;
    const std::unique_ptr<FunctionState> state(active);
    active = nullptr;
    if (std::uncaught_exceptions() > 0) return;
    for (Trail& trail : state->trails) {
        trail.close_run();
        state->op->name = trail.name;
        state->op->site = trail.site;
        for (const Region& region : trail.regions) {
            state->op->access(trail.kind, {Space::UB, region.start, state->ub_bytes}, region.shape(), 1);
        }
    }
}

Mover::Mover(const char* name, Access kind, const void* reg, int declared_at, Site site)
    : state(function_state(name, site)) {
    const auto is_this = [&](const Trail& trail) {
        return trail.site.line == site.line && trail.reg == reg && trail.declared_at == declared_at &&
               trail.kind == kind && trail.name == name && trail.site.file == site.file;
    };
    std::vector<Trail>& trails = state.trails;
    index = state.expected;
    if (index >= trails.size() || !is_this(trails[index])) {
        index = std::find_if(trails.begin(), trails.end(), is_this) - trails.begin();
        if (index == trails.size()) trails.push_back({name, kind, reg, declared_at, site});
    }
    state.expected = index + 1;
}

uint64_t Mover::offset_of(const void* address, uint64_t alignment) const {
    // On the chip a UB pointer is its offset, and kernels may make one from a number.
    const auto value = reinterpret_cast<uint64_t>(address);
    const uint64_t offset = value <= state.ub_bytes ? value : value - reinterpret_cast<uint64_t>(state.ub);
    if (offset & (alignment - 1)) {
        const Trail& trail = state.trails[index];
        fail(Fault::Alignment, trail.site, "%s needs a UB address that is a multiple of %" PRIu64 ", not %" PRId64,
             trail.name, alignment, static_cast<int64_t>(offset));
    }
    return offset;
}

uint8_t* Mover::touch(uint64_t start, uint64_t bytes, uint64_t origins) {
    Trail& own = state.trails[index];
    const uint64_t end = start + bytes;
    if (start > state.ub_bytes || end > state.ub_bytes) {
        fail(Fault::Bounds, own.site, "%s reaches UB bytes %" PRId64 "..%" PRId64 ", but UB has %" PRIu64, own.name,
             static_cast<int64_t>(start), static_cast<int64_t>(end), state.ub_bytes);
    }
    const bool stores = own.kind != Access::Read;
    if (stores || (start < state.stores_high && end > state.stores_low)) {
        for (const Trail& other : state.trails) {
            if (start >= other.high || end <= other.low ||
                (other.reg == own.reg && other.declared_at == own.declared_at))
                continue;
            if (other.kind == Access::Read && (!stores || origins >> (&other - state.trails.data()) % 64 & 1)) continue;
            if (other.is_pending(start, end, own.kind)) report_hazard(other, own, start, end);
        }
    }
    if (stores) {
        state.stores_low = std::min(state.stores_low, start);
        state.stores_high = std::max(state.stores_high, end);
    }
    own.add(start, end);
    return state.ub + start;
}

void reg_barrier(Accesses earlier, Accesses later, Site site) {
    for (Trail& trail : function_state("LocalMemBar", site).trails) {
        if (!(trail.kind == Access::Read ? earlier.loads : earlier.stores)) continue;
        trail.close_run();
        if (later.loads) trail.fenced_for_loads = trail.regions.size();
        if (later.stores) trail.fenced_for_stores = trail.regions.size();
    }
}

}  // namespace emulator
